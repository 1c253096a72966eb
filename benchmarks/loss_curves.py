"""Measures the rows that train: false alarms, faults that begin late, growth with the steps, and cost.

Usage: python -m benchmarks.loss_curves [healthy] [planted] [growth] [cost] [--seed SEED]
"""

from __future__ import annotations

import itertools
import json
import os
import random
import resource
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import paddle

from benchmarks.harness import ROOT, check, cpu_seconds, describe, make_task, run_parts
from cinn_diff.runner.processes.worker_pool import open_pool
from cinn_diff.worker.models.builtin import build_builtin

HOSTS = ("lenet", "bert", "llama", "vit", "unet")
STEPS = 20


def healthy(seed: int) -> None:
    statuses: Counter[str] = Counter()
    with open_pool(sys.executable) as pool:
        for host, optimizer, offset in itertools.product(HOSTS, ("sgd", "adamw"), range(4)):
            curve = {"steps": STEPS, "optimizer": optimizer}
            row = check(make_task(builtin=host, mode="train", loss_curve=curve, seed=seed + offset), pool)
            statuses[row.status] += 1
            steps = len(row.loss_curve.candidate) if row.loss_curve else 0
            print(f"{host} {optimizer} seed {seed + offset}, {steps} steps: {describe(row)}", flush=True)
    print(dict(statuses))


def planted(seed: int) -> None:
    choose = random.Random(seed)
    counts: Counter[str] = Counter()
    with open_pool(sys.executable) as pool:
        for op, kind in itertools.product(("sin", "cos", "sqrt", "log"), ("scale", "gradient", "nan")):
            step = choose.randrange(2, STEPS)
            # The mean of the op's input is the number of the step, plus 1 to 1.3.
            fault = {"kind": "late", "then": kind, "op": f"pd_op.{op}", "input_above": step + 0.6}
            env = {"PYTHONPATH": str(ROOT / "tests" / "standins"), "PLANTED_FAULT": json.dumps(fault)}
            task = make_task(
                script="benchmarks/models/late_fault.py", args=[op], candidate_env=env, seed=seed
            )
            row = check(task, pool)
            found = row.first_failing_op
            counts.update(
                planted=1,
                caught=row.verdict == "fail",
                located=bool(found) and found.op == fault["op"],
                right_step=bool(found) and found.step == step,
            )
            print(
                f"{kind} in {op} from step {step}: step {found and found.step}, {describe(row)}", flush=True
            )
    print(dict(counts))


def folder_bytes(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            # The workers delete files meanwhile.
            with suppress(OSError):
                total += Path(parent, name).stat().st_size
    return total


def growth(seed: int) -> None:
    """The peak memory is that of all the runs so far, so the shorter run comes first."""
    for steps in (STEPS, 10 * STEPS):
        task = make_task(builtin="bert", mode="train", loss_curve={"steps": steps}, seed=seed)
        disk = 0
        with open_pool(sys.executable) as pool, ThreadPoolExecutor(1) as threads:
            running = threads.submit(check, task, pool)
            while not running.done():
                disk = max(disk, folder_bytes(pool.scratch))
                time.sleep(0.05)
        memory = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10
        print(f"{steps} steps: {running.result().status}, {disk >> 20} MiB of disk, {memory} MiB of memory")


def bare_seconds(host: str, seed: int) -> float:
    """Return the CPU time of one side's training steps, after the step that compiles."""
    layer, arrays = build_builtin(host, seed)
    net = paddle.jit.to_static(layer, backend=None, full_graph=True)
    optimizer = paddle.optimizer.AdamW(1e-3, parameters=layer.parameters())
    ends = []
    for _ in range(STEPS + 1):
        outputs = paddle.utils.flatten(net(*map(paddle.to_tensor, arrays)))
        sum((output**2).mean() for output in outputs).backward()
        optimizer.step()
        optimizer.clear_grad()
        ends.append(time.process_time())
    return ends[-1] - ends[0]


def cost(seed: int) -> None:
    """A row with one step has all the compiles, so the difference from that row is the cost of the steps."""
    host = "resnet18"
    seconds = []
    for steps in (1, STEPS + 1):
        start = cpu_seconds()
        with open_pool(sys.executable) as pool:
            row = check(make_task(builtin=host, mode="train", loss_curve={"steps": steps}, seed=seed), pool)
        seconds.append(cpu_seconds() - start)
        print(f"{steps} steps: {describe(row)}, {seconds[-1]:.1f} CPU s")
    ours = seconds[1] - seconds[0]
    bare = bare_seconds(host, seed)
    print(f"{STEPS} steps of {host}: {ours:.1f} CPU s; one bare side {bare:.1f} ({ours / bare:.2f} times)")


if __name__ == "__main__":
    run_parts(__doc__, [growth, healthy, planted, cost])
