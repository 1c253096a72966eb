"""What the engine's benchmarks share."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from cinn_diff.core.results import ModelResult
from cinn_diff.core.rows.row_result import build_rows
from cinn_diff.runner.planning.search_budget import SearchBudget
from cinn_diff.runner.planning.tasks import Task
from cinn_diff.runner.processes.worker_pool import WorkerPool
from cinn_diff.runner.stages.model_check import checking, identify
from cinn_diff.runner.suites.single_model import single_task

ROOT = Path(__file__).resolve().parent.parent


def make_task(**model: Any) -> Task:
    """A task from one model's config keys; `static` against `prim` unless they say otherwise."""
    return single_task("benchmark", {"name": "model", "candidate": "prim", **model}, ROOT)


def check(task: Task, pool: WorkerPool) -> ModelResult:
    """Judges and locates, without the reproducer or the timings."""
    identify(task, pool)
    with checking(task, pool, SearchBudget(3600)) as checked:
        return build_rows([checked[0].evidence])[0]


def describe(row: ModelResult) -> str:
    faults = "; ".join(f"{fault.op} {fault.phase} {fault.slice[:6]} {fault.source}" for fault in row.faults)
    return f"{row.status} ({row.probes} probes, {row.seconds:.0f} s) {faults} {row.message or ''}".strip()
