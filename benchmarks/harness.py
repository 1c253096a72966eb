"""What the engine's benchmarks share."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from cinn_diff.core.results import ModelResult
from cinn_diff.runner.budget import Budget
from cinn_diff.runner.check import checking, identify
from cinn_diff.runner.lab import Lab
from cinn_diff.runner.single import single_task
from cinn_diff.runner.tasks import Task

ROOT = Path(__file__).resolve().parent.parent


def make_task(**model: Any) -> Task:
    """A task from one model's config keys; `static` against `prim` unless they say otherwise."""
    return single_task("benchmark", {"name": "model", "candidate": "prim", **model}, ROOT)


def check(task: Task, lab: Lab) -> ModelResult:
    """Judges and locates, without the reproducer or the timings."""
    identify(task, lab)
    with checking(task, lab, Budget(3600)) as checked:
        return checked[0].row


def describe(row: ModelResult) -> str:
    faults = "; ".join(f"{fault.op} {fault.phase} {fault.slice[:6]} {fault.source}" for fault in row.faults)
    return f"{row.status} ({row.probes} probes, {row.seconds:.0f} s) {faults} {row.message or ''}".strip()
