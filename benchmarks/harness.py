"""What the engine's benchmarks share."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from cinn_diff.core.results import ModelResult
from cinn_diff.runner.planning.search_budget import SearchBudget
from cinn_diff.runner.planning.tasks import Task
from cinn_diff.runner.processes.devices import ReadWriteLock
from cinn_diff.runner.processes.worker_pool import WorkerPool
from cinn_diff.runner.stages.capture import identify
from cinn_diff.runner.stages.job import Job, RunPlan
from cinn_diff.runner.stages.run_task import Depth, run_task
from cinn_diff.runner.suites.single_model import single_task

ROOT = Path(__file__).resolve().parent.parent


def make_task(**model: Any) -> Task:
    """Return a task from one model's config keys; `static` against `prim` unless they say otherwise."""
    return single_task("benchmark", {"name": "model", "candidate": "prim", **model}, ROOT)


def job_on(pool: WorkerPool) -> Job:
    return Job(RunPlan(pool.scratch, pool.python, SearchBudget(3600)), pool, None, ReadWriteLock())


def check(task: Task, pool: WorkerPool) -> ModelResult:
    """Compare and locate, without the reproducer or the timings."""
    identify(task, pool)
    with run_task(task, job_on(pool), Depth.CLASSIFY) as runs:
        return runs[0].result


def cpu_seconds() -> float:
    """Return the CPU time of this process and of the workers that have ended."""
    return sum(os.times()[:4])


def run_parts(usage: str, parts: Sequence[Callable[[int], None]]) -> None:
    """Run the parts of a benchmark that the command line names, or all of them, with its seed."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=usage)
    parser.add_argument("parts", nargs="*", default=list(by_name))
    parser.add_argument("--seed", type=int, default=1000)
    options = parser.parse_args()
    for name in options.parts:
        by_name[name](options.seed)


def describe(row: ModelResult) -> str:
    faults = "; ".join(f"{fault.op} {fault.phase} {fault.slice[:6]} {fault.source}" for fault in row.faults)
    return f"{row.status} ({row.probes} probes, {row.seconds:.0f} s) {faults} {row.message or ''}".strip()
