"""Does a row cost the same in a large suite as in a small one? Runs globs of tiny models, on real Paddle.

python -m benchmarks.large_suite [--small 500] [--large 5000] [--resumed]

With --resumed, the large suite starts from results that lack only as many rows as the small one has. Those
rows then also bear all that the large suite costs once, so the ratio errs on the high side.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from cinn_diff.formats.results_file import read_results, write_results

MAX_RATIO = 1.5
MODEL = """import numpy as np
import paddle


def build():
    return paddle.nn.Silu(), [np.linspace(-2, 2, 8, dtype="float32")]
"""
CONFIG = "candidate: prim\nspeed: off\nsecond_set: off\nmodels: [{name: zoo, file: 'zoo/*.py'}]\n"


def seconds_per_row(folder: Path, count: int, due: int) -> float:
    """Runs the last `due` of `count` models. The others get copies of a row of the last run."""
    for number in range(count):
        (folder / f"zoo/{number:05}.py").write_text(MODEL)
    path = folder / "out/results.json"
    if due < count:
        earlier = read_results(path)
        rows = [replace(earlier.models[0], name=f"zoo[{number:05}.py]") for number in range(count - due)]
        write_results(replace(earlier, models=rows), path)
    command = [sys.executable, "-m", "cinn_diff", "run", "--jobs", "1", "--out", "out"]
    with (folder / "log").open("w") as log:
        run = subprocess.Popen(command + ["--resume"] * (due < count), cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(run.pid, 0)
    if status or len(read_results(path).models) != count:
        sys.exit((folder / "log").read_text()[-2000:])
    seconds_per_row = (usage.ru_utime + usage.ru_stime) / due
    print(
        f"{due} of {count} models: {seconds_per_row:.4f} CPU s a row, peak {usage.ru_maxrss >> 10} MiB",
        flush=True,
    )
    return seconds_per_row


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", type=int, default=500)
    parser.add_argument("--large", type=int, default=5000)
    parser.add_argument("--resumed", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "zoo").mkdir()
        (Path(name) / "cinn-diff.yml").write_text(CONFIG)
        small = seconds_per_row(Path(name), options.small, options.small)
        large = seconds_per_row(
            Path(name), options.large, options.small if options.resumed else options.large
        )
    print(f"A row costs {large / small:.2f} times as much; the target is at most {MAX_RATIO}.")
    return large / small <= MAX_RATIO


if __name__ == "__main__":
    sys.exit(not main())
