"""Does a row cost the same in a large suite as in a small one? Runs globs of tiny models, on real Paddle.

python -m benchmarks.large_suite 500 5000
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

MOST_RATIO = 1.5
MODEL = """import numpy as np
import paddle


def build():
    return paddle.nn.Silu(), [np.linspace(-2, 2, 8, dtype="float32")]
"""
CONFIG = "candidate: prim\nspeed: off\nsecond_set: off\nmodels: [{name: zoo, file: 'zoo/*.py'}]\n"


def seconds_per_row(count: int) -> float:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "zoo").mkdir()
        for number in range(count):
            (folder / f"zoo/m{number}.py").write_text(MODEL)
        (folder / "cinn-diff.yml").write_text(CONFIG)
        command = [sys.executable, "-m", "cinn_diff", "run", "--jobs", "1", "--out", "out"]
        with (folder / "log").open("w") as log:
            run = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
            _, status, usage = os.wait4(run.pid, 0)
        rows = json.loads((folder / "out/results.json").read_text())["models"]
        if status or len(rows) != count:
            sys.exit((folder / "log").read_text()[-2000:])
    each = (usage.ru_utime + usage.ru_stime) / count
    print(f"{count} models: {each:.4f} CPU s a row, largest process {usage.ru_maxrss >> 10} MiB", flush=True)
    return each


if __name__ == "__main__":
    small, large = map(seconds_per_row, map(int, sys.argv[1:] or (500, 5000)))
    print(f"A row costs {large / small:.2f} times as much; the target is at most {MOST_RATIO}.")
    sys.exit(large / small > MOST_RATIO)
