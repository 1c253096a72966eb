"""The bot's own cost, each figure beside its yardstick.

Usage: python -m benchmarks.cost [suite] [noisy] [memory]
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.harness import ROOT, check, cpu_seconds, make_task
from cinn_diff.runner.processes.worker_pool import open_pool

SUITE = (
    *(f"{name}:eval" for name in ("resnet18", "resnet50", "mobilenet_v2", "squeezenet1_1", "vit", "swin")),
    *(f"{name}:train" for name in ("lenet", "bert", "llama", "unet")),
)
BARE = [sys.executable, str(ROOT / "benchmarks" / "bare.py")]
REPEATS = 3


def measure(command: list[str]) -> tuple[float, float]:
    """Seconds, and the peak memory in MB of the largest process."""
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, command
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def measure_ours(models: list[dict[str, Any]]) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.yml")
        config.write_text(json.dumps({"version": 1, "candidate": "prim", "speed": False, "models": models}))
        found = measure(
            [
                sys.executable,
                "-m",
                "cinn_diff",
                "run",
                "--config",
                str(config),
                "--out",
                folder,
                "--jobs",
                "1",
            ]
        )
        statuses = {row["status"] for row in json.loads(Path(folder, "results.json").read_text())["models"]}
    assert statuses == {"pass"}, statuses
    return found


def suite() -> None:
    pairs = [model.split(":") for model in SUITE]
    models = [{"name": name, "builtin": name, "mode": mode} for name, mode in pairs]
    rounds = [
        (measure_ours(models)[0], measure([*BARE, "eager,static,prim", *SUITE])[0]) for _ in range(REPEATS)
    ]
    ours, bare = map(statistics.median, zip(*rounds, strict=True))
    fresh = sum(measure([*BARE, side, model])[0] for model in SUITE for side in ("static", "prim"))
    print(f"suite: {ours:.1f} s; one bare process {bare:.1f} s ({ours / bare:.2f} times its time)")
    print(f"a fresh process for each side: {fresh:.1f} s ({fresh / ours:.2f} times faster)")


def noisy() -> None:
    """Time a healthy row that needs its windows, and the same row again when its proof can be reused."""
    start = cpu_seconds()
    measure([*BARE, "static,prim", "resnet50:train"])
    bare = cpu_seconds() - start
    task = replace(make_task(builtin="resnet50", mode="train"), reuse_proofs=True)
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, CINN_DIFF_CACHE_DIR=cache):
        for run in ("first", "second"):
            start = cpu_seconds()
            with open_pool(sys.executable) as pool:
                row = check(task, pool)
            seconds = cpu_seconds() - start
            print(
                f"resnet50 in training, {run} run: {row.status}, {1 + row.probes} compiles of the candidate"
            )
            print(f"{seconds:.0f} CPU s; bare {bare:.0f} s ({seconds / bare:.2f} times)")


def memory() -> None:
    heavy = str(ROOT / "benchmarks" / "models" / "heavy.py")
    ours, bare = (
        measure_ours([{"name": "heavy", "file": heavy}])[1],
        measure([*BARE, "eager,static,prim", heavy])[1],
    )
    print(f"memory: {ours:.0f} MB in the largest process; bare {bare:.0f} MB ({ours / bare:.2f} times)")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (suite, noisy, memory)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
