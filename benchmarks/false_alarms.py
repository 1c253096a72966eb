"""Runs healthy models, `static` against `prim`, and counts the rows that do not pass.

Usage: python -m benchmarks.false_alarms [MODEL ...] [--seeds SEED ...]
"""

from __future__ import annotations

import argparse
import itertools
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

from benchmarks.harness import check, describe, make_task
from cinn_diff.runner.processes.worker_pool import open_pool

# One member of each family of paddle.vision.
VISION = (
    *("lenet", "mobilenet_v2", "squeezenet1_1", "resnet18", "mobilenet_v1", "mobilenet_v3_small"),
    *("shufflenet_v2_x0_25", "alexnet", "vgg11", "googlenet", "inception_v3", "densenet121"),
)
DISCRETE = ("labels", "ranks")


def variants(name: str) -> Iterator[dict[str, Any]]:
    if name in DISCRETE:
        for host in ("vit", "llama", "mobilenet_v3_small"):
            yield {"file": "benchmarks/models/hidden.py", "options": {"kind": name, "host": host}}
    else:
        for mode, rescale in itertools.product(("eval", "train"), (False, True)):
            yield {"builtin": name, "mode": mode, "options": {"rescale": rescale}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=(*DISCRETE, "transformer", *VISION))
    # The rules were chosen on lower seeds, which therefore prove less.
    parser.add_argument("--seeds", type=int, nargs="+", default=[21, 22, 23])
    options = parser.parse_args()
    statuses: Counter[str] = Counter()
    with open_pool(sys.executable) as pool:
        # The seeds come last, so that they share their builds.
        for keys in (keys for name in options.models for keys in variants(name)):
            for seed in options.seeds:
                row = check(make_task(**keys, seed=seed), pool)
                statuses[row.status] += 1
                print(f"{keys} seed {seed}: {describe(row)}", flush=True)
    print(dict(statuses))


if __name__ == "__main__":
    main()
