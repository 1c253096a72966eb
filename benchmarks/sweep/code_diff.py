"""What `cinn-diff diff` names and costs, on a new runner and with the base's code kept.

python -m benchmarks.sweep.code_diff BASE_PYTHON [OPTION ...]
"""

import os
import subprocess
import sys
import tempfile

from benchmarks.harness import cpu_seconds


def main(base_python, *options):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "cinn_diff", "diff", "--base-python", base_python, "--out", folder]
        for state in ("new", "kept"):
            start, env = cpu_seconds(), os.environ | {"CINN_DIFF_CACHE_DIR": folder}
            done = subprocess.run([*command, *options], env=env, capture_output=True, text=True, check=True)
            print(f"{state}: {cpu_seconds() - start:.0f} CPU s. {done.stderr.splitlines()[-1]}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
