"""Compares with the base's the kernels of the cases that a run compiles.

CINN fuses the cases of a pack with each other, so both Paddles compile the same packs. A kernel of a pack
belongs to no one case, so a case is compiled alone to give an example.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache

from ...cases.plans import SweepPlan
from ...cases.printing import case_lines
from ...core.code.diff import ProgramDiff
from ..planning.tasks import Task
from ..processes.worker_pool import WorkerPool
from ..stages.code_check import compare_rows, model_cache
from ..stages.model_check import capturing
from .packs import Entry, as_model, label_of


def diff_kernels(
    task: Task, packs: Sequence[Sequence[Entry]], head: WorkerPool, base: WorkerPool
) -> Iterator[ProgramDiff]:
    for pack in packs:
        for diff in _diff(task, pack, head, base):
            yield diff
            if diff.code_changed and pack[1:]:
                smallest = {_ops(it): it for it in sorted(pack, key=lambda it: it.size, reverse=True)}
                for entry in smallest.values():
                    yield from _diff(task, [entry], head, base)


def _diff(task: Task, entries: Sequence[Entry], head: WorkerPool, base: WorkerPool) -> list[ProgramDiff]:
    calls = [(entry.label, case_lines(entry.built.case, 0)) for entry in entries]
    kept, model = model_cache(task, base, calls), as_model(task, entries)
    with ExitStack() as captures:
        rows = captures.enter_context(capturing(model, head))
        diffs = compare_rows(model, rows, cache(lambda: captures.enter_context(capturing(model, base))), kept)
    ops = () if entries[1:] else _ops(entries[0])
    return [replace(diff, label=label_of(entries), ops=ops, cases=len(entries)) for diff in diffs]


def _ops(entry: Entry) -> tuple[str, ...]:
    return (entry.plan.op,) if isinstance(entry.plan, SweepPlan) else ()
