"""Counts false alarms and caught faults in half precision, on emulated kernels and the stand-in for CINN.

Usage: python -m benchmarks.half [healthy] [planted] [cost] [--seed SEED]
"""

from __future__ import annotations

import itertools
import sys
from collections import Counter
from typing import Any

from benchmarks.harness import ROOT, check, cpu_seconds, describe, job_on, make_task, run_parts
from cinn_diff.core.arrays import has_number
from cinn_diff.core.compare.half import precision_ratio
from cinn_diff.core.search.locate import Reducer, Search
from cinn_diff.runner.planning.tasks import Task
from cinn_diff.runner.processes.worker_pool import open_pool
from cinn_diff.runner.stages.capture import identify
from cinn_diff.runner.stages.replay import Replay
from cinn_diff.runner.stages.run_task import Depth, run_task

# The rule was chosen on tests/half/models.py. These are small, because the emulated kernels are slow.
TRANSFORMERS = {name: {"layers": 1} for name in ("bert", "llama", "vit", "transformer")}
SMALL_IMAGES = {"input_shape": [3, 32, 32], "num_classes": 10}
HOSTS: dict[str, dict[str, Any]] = {
    **TRANSFORMERS,
    "swin": {"batch_size": 1},
    "unet": {"batch_size": 1},
    "lenet": {},
    "squeezenet1_1": SMALL_IMAGES,
    "resnet18": {"input_shape": [3, 48, 48], "num_classes": 10},
    "mobilenet_v1": {"input_shape": [3, 48, 48], "num_classes": 10},
}
AMP_SETTINGS = [
    {"level": level, "dtype": dtype} for level in ("O1", "O2") for dtype in ("float16", "bfloat16")
]
NORMS = ("layer_norm", "group_norm", "batch_norm", "batch_norm_")
SUMS = (*NORMS, "softmax", "mean", "sum", "pool2d")
# For each fault of the stand-in, the ops that decompose into the pattern in which the fault is planted.
FAULTY_OPS = {"half_sum": SUMS, "tail": SUMS, "no_eps": (*NORMS, "scale")}
# A fault costs accuracy when an output is this many times as far from float32 as the baseline's output.
COSTS_ACCURACY = 2.0


def stand_in_task(host: str, fusion: str, **keys: Any) -> Task:
    env = {"PYTHONPATH": str(ROOT / "tests" / "standins"), "STAND_IN_FUSION": fusion}
    return make_task(builtin=host, options=HOSTS[host], candidate="cinn", env=env, **keys)


def healthy(seed: int) -> None:
    statuses: Counter[str] = Counter()
    rows = itertools.product(HOSTS, ("wide", "narrow"), ("eval", "train"), AMP_SETTINGS)
    with open_pool(sys.executable) as pool:
        for number, (host, fusion, mode, amp) in enumerate(rows):
            row = check(stand_in_task(host, fusion, mode=mode, amp=amp, seed=seed + number), pool)
            statuses[row.status] += 1
            print(f"{host} {fusion} {mode} {amp} seed {seed + number}: {describe(row)}", flush=True)
    print(dict(statuses))


def costs_accuracy(replay: Replay, dtype: str) -> bool:
    """Measure the model's outputs against float32, apart from the verdict."""
    baseline = replay.prober.whole.baseline().tensors
    candidate = replay.prober.whole.candidate().tensors
    reference = replay.prober.noise_check.reference(replay.extractor.whole())
    return any(
        not has_number(candidate[name])
        or precision_ratio(baseline[name], candidate[name], reference[name], dtype) > COSTS_ACCURACY
        for name in baseline
    )


def planted(seed: int) -> None:
    counts: dict[str, Counter[str]] = {fault: Counter() for fault in FAULTY_OPS}
    rows = itertools.product(FAULTY_OPS, (*TRANSFORMERS, "swin", "unet"), AMP_SETTINGS)
    with open_pool(sys.executable) as pool:
        for number, (fault, host, amp) in enumerate(rows):
            planting = {"STAND_IN_FAULT": fault}
            task = stand_in_task(host, "wide", amp=amp, seed=seed + number, candidate_env=planting)
            identify(task, pool)
            with run_task(task, job_on(pool), Depth.COMPARE) as (run,):
                is_costly = costs_accuracy(run.captured.replays[0], amp["dtype"])
                wrong = next((checked for checked in run.calls if checked.is_wrong), None)
                op = None
                if is_costly and wrong and wrong.comparison.probe:
                    reducer = Reducer(wrong.replay.prober, Search())
                    op = reducer.locate(wrong.comparison.suspects, wrong.comparison.probe).fault.op
            is_located = bool(op) and op.removeprefix("pd_op.") in FAULTY_OPS[fault]
            counts[fault].update(
                planted=1,
                caught=bool(wrong),
                costly=is_costly,
                costly_caught=is_costly and bool(wrong),
                costly_located=is_located,
            )
            print(f"{fault} {host} {amp}: costly {is_costly}, caught {bool(wrong)}, at {op}", flush=True)
    for fault, count in counts.items():
        print(fault, dict(count))


def cost(seed: int) -> None:
    """Time the same healthy rows under AMP and in float32, without the start of the workers."""
    for mode in ("eval", "train"):
        seconds = {}
        for label, amp in (("start", None), ("float32", None), ("AMP", {"level": "O1", "dtype": "float16"})):
            start = cpu_seconds()
            with open_pool(sys.executable) as pool:
                check(stand_in_task("lenet", "narrow", seed=seed), pool)
                for host in TRANSFORMERS if label != "start" else ():
                    check(stand_in_task(host, "narrow", mode=mode, amp=amp, seed=seed), pool)
            seconds[label] = cpu_seconds() - start
        plain = seconds["float32"] - seconds["start"]
        under_amp = seconds["AMP"] - seconds["start"]
        print(
            f"{mode}: {under_amp:.1f} CPU s under AMP, {plain:.1f} in float32 ({under_amp / plain:.2f} times)"
        )


if __name__ == "__main__":
    run_parts(__doc__, [healthy, planted, cost])
