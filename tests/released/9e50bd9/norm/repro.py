#!/usr/bin/env python3
"""Runs one failing slice on both sides, with the Paddle of the Python that runs this file.

Exits with 1 while the fault is there, 0 once it is gone, and 125 when it cannot tell, so that
`git bisect run` can use it. It needs Paddle, NumPy and the folder repro_data beside it.
"""

import runpy
import sys
import traceback
from pathlib import Path

data = Path(__file__).resolve().parent / "repro_data"
try:
    load = runpy.run_path(str(data / "cinn_diff" / "worker" / "boot.py"))["load"]
    sys.exit(load("runner.artifacts.reproduce").reproduce(data))
except Exception:
    traceback.print_exc()
    sys.exit(125)
