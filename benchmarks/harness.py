"""What the engine's benchmarks share."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from sys import executable
from typing import Any

import yaml

from cinn_diff.core.results import ModelResult
from cinn_diff.formats.config_file import parse_config
from cinn_diff.runner.budget import Budget
from cinn_diff.runner.check import checking, identify
from cinn_diff.runner.lab import Lab
from cinn_diff.runner.tasks import Task, tasks_for

ROOT = Path(__file__).resolve().parent.parent


@contextmanager
def open_lab() -> Iterator[Lab]:
    with tempfile.TemporaryDirectory() as scratch, closing(Lab(executable, Path(scratch))) as lab:
        yield lab


def make_task(**model: Any) -> Task:
    """A task from one model's config keys; `static` against `prim` unless they say otherwise."""
    document = {"version": 1, "candidate": "prim", "models": [{"name": "model", **model}]}
    (configured,) = parse_config(yaml.safe_dump(document).encode(), "benchmark").models
    return tasks_for(configured, ROOT)[0]


def check(task: Task, lab: Lab) -> ModelResult:
    """Judges and locates, without the reproducer or the timings."""
    identify(task, lab)
    with checking(task, lab, Budget(3600)) as checked:
        return checked[0].row


def describe(row: ModelResult) -> str:
    faults = "; ".join(f"{fault.op} {fault.phase} {fault.slice[:6]} {fault.source}" for fault in row.faults)
    return f"{row.status} ({row.probes} probes, {row.seconds:.0f} s) {faults} {row.message or ''}".strip()
