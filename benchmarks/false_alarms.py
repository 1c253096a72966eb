"""Runs healthy models, `static` against `prim`, and shows how close their errors come to the noise limit.

Usage: python -m benchmarks.false_alarms [MODEL ...] [--seeds SEED ...]
"""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.harness import check, describe, make_task
from cinn_diff.core import probe
from cinn_diff.runner.worker_pool import open_pool

MODELS = (
    *("lenet", "alexnet", "vgg11", "squeezenet1_1", "resnet50", "resnext50_32x4d", "mobilenet_v1"),
    *("mobilenet_v2", "mobilenet_v3_small", "shufflenet_v2_x0_5", "googlenet", "transformer"),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    # The thresholds were chosen on seeds 0 to 2, which therefore prove less.
    parser.add_argument("--seeds", type=int, nargs="+", default=[3, 4, 5])
    options = parser.parse_args()
    ratios: dict[str, list[float]] = {"whole models": [], "windows": []}
    weigh = probe.Prober.weigh

    def weigh_and_note(prober: probe.Prober, *args: Any) -> probe.Weighing:
        """Notes how close each excused tensor came to the limit."""
        weighing = weigh(prober, *args)
        for found in weighing.excused:
            if args[-1].by_element:
                ratios["windows"].append(found.by_element)
            else:
                ratios["whole models"].append(found.ratio)
        return weighing

    statuses: Counter[str] = Counter()
    with open_pool(sys.executable) as pool, patch.object(probe.Prober, "weigh", weigh_and_note):
        for seed in options.seeds:
            for name in options.models:
                for mode in ("eval", "train"):
                    row = check(make_task(builtin=name, mode=mode, seed=seed), pool)
                    statuses[row.status] += 1
                    print(f"{name} {mode} seed {seed}: {describe(row)}", flush=True)
    print(dict(statuses))
    for where, found in ratios.items():
        if found:
            median, high = np.quantile(found, [0.5, 0.99])
            print(
                f"{where}: {len(found)} tensors; median {median:.2f}, 99% {high:.2f}, most {max(found):.2f}"
            )


if __name__ == "__main__":
    main()
