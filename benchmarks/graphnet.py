"""Tries the GraphNet loader on a seeded choice of real samples.

Usage: python -m benchmarks.graphnet PATH/TO/paddle_samples [--count N] [--candidate PIPELINE]
       [--mode eval|train] [--seed S]
"""

from __future__ import annotations

import argparse
import ast
import math
import random
import re
import sys
from collections import Counter
from pathlib import Path

from benchmarks.harness import check, describe, make_task
from cinn_diff.runner.processes.worker_pool import open_pool

# What two CPU cores get through in seconds.
MAX_WEIGHTS = 30_000_000
MAX_INPUT_ELEMENTS = 1_000_000


def elements(meta: Path) -> int:
    shapes = re.findall(r"shape = (\[.*?\])", meta.read_text())
    return sum(math.prod(size or 1 for size in ast.literal_eval(shape)) for shape in shapes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=60)
    parser.add_argument("--candidate", default="prim")
    parser.add_argument("--mode", default="eval")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    samples = [
        sample
        for sample in sorted(path.parent for path in options.folder.resolve().rglob("input_meta.py"))
        if (sample / "model.py").exists()
        and elements(sample / "weight_meta.py") <= MAX_WEIGHTS
        and elements(sample / "input_meta.py") <= MAX_INPUT_ELEMENTS
    ]
    print(f"{len(samples)} samples are small enough")
    statuses: Counter[str] = Counter()
    with open_pool(sys.executable) as pool:
        for sample in random.Random(options.seed).sample(samples, options.count):
            row = check(make_task(graphnet=str(sample), candidate=options.candidate, mode=options.mode), pool)
            statuses[row.status] += 1
            print(f"{sample.relative_to(options.folder.resolve())}: {describe(row)}", flush=True)
    print(dict(statuses))


if __name__ == "__main__":
    main()
