"""Compiles a few cases of each op under the head and the base, to find the ops that a change reaches."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from ...cases.case import BuiltCase
from ...cases.generator import fusions_holding
from ...cases.plans import FusionPlan, Plan, SweepPlan
from ...cases.recipes import RECIPES
from ...core.code.diff import Compiled, ProgramDiff
from ...core.errors import CannotJudge
from ...core.judge.pack_check import part_of
from ...core.judge.runs import Failure
from ...core.pipelines import FRONTEND
from ...core.rows.coverage import bare_name
from ..planning.case_supply import BATCH
from ..planning.tasks import Task
from ..processes.locked_pool import open_locked_pool
from ..processes.worker_pool import WorkerPool, open_pool
from ..stages.code_check import Compiler, base_cache, compare_programs, compiled
from ..stages.model_check import capturing, unavailable
from .building import build_cases
from .packs import Entry, as_model, halves, outputs_by_case

CASES_EACH = 4
# Each failure may cost a process. A Paddle that gives this many in a row has shown enough.
MOST_FAILURES = 32
MOST_FIRST_FAILURES = 4

# Told which Paddle is at work, and how many of how many cases it has compiled.
OnProgress = Callable[[str, int, int], None]


def diff_ops(
    task: Task, ops: Sequence[str], pythons: tuple[str, str], on_progress: OnProgress
) -> list[ProgramDiff]:
    """Raises CannotJudge when nothing can be compared."""
    # CINN takes seconds for a kernel, so its front end stands for it.
    candidate = FRONTEND.name if task.candidate.kind.caches_kernels else task.model.candidate
    task = replace(task, model=task.model.model_copy(update={"candidate": candidate, "second_set": False}))
    plans: list[Plan] = [SweepPlan(op, task.model.seed, index) for op in ops for index in range(CASES_EACH)]
    if task.candidate.kind.exports:
        names = dict.fromkeys(name for op in ops for name in fusions_holding(op))
        plans += [FusionPlan(name, task.model.seed, index) for name in names for index in range(CASES_EACH)]
    with (
        open_locked_pool(pythons[0]) as head,
        open_pool(pythons[1], {"CUDA_VISIBLE_DEVICES": head.gpu} if head.gpu else {}) as base,
    ):
        for which, pool in (("base", base), ("head", head)):
            pool.one_role = True
            if failure := unavailable(task, pool):
                raise CannotJudge(f"The {which} Paddle cannot compile. {failure.message}")
        if isinstance(built := build_cases(plans, task, head), Failure):
            raise CannotJudge(built.message)
        entries = {
            plan.label: Entry(plan, it)
            for plan, it in zip(plans, built, strict=True)
            if isinstance(it, BuiltCase)
        }
        sides = (
            _Side(which, task, pool, entries, on_progress) for which, pool in (("head", head), ("base", base))
        )
        compilers: list[Compiler] = [side.compile for side in sides]
        programs = {label: _ops_of(entry, ops) for label, entry in entries.items()}
        diffs = compare_programs(programs, candidate, compilers[0], compilers[1], base_cache(task, base))
    if not diffs:
        raise CannotJudge("The base Paddle could run none of the cases, or the head none of those.")
    return diffs


def _ops_of(entry: Entry, ops: Sequence[str]) -> tuple[str, ...]:
    if isinstance(entry.plan, SweepPlan):
        return (entry.plan.op,)
    held = dict.fromkeys(map(bare_name, entry.built.ops))
    return tuple(op for op in held if op in ops) or tuple(op for op in held if op in RECIPES)


@dataclass
class _Side:
    name: str
    task: Task
    pool: WorkerPool
    entries: dict[str, Entry]
    on_progress: OnProgress

    def compile(self, labels: Sequence[str], again: bool) -> dict[str, Compiled]:
        if again:
            self.pool.worker("candidate", self.task.candidate, self.task.setup.device).close()
        found: dict[str, Compiled] = {}
        chosen, failures = [self.entries[label] for label in labels], 0
        batches = (chosen[start : start + BATCH] for start in range(0, len(chosen), BATCH))
        for label, result in itertools.chain.from_iterable(map(self._compile_each, batches)):
            found[label], failures = result, failures + 1 if result.failed else 0
            self.on_progress(self.name + " again" * again, len(found), len(chosen))
            if not again and failures >= (MOST_FAILURES if failures < len(found) else MOST_FIRST_FAILURES):
                break
        return found

    def _compile_each(self, entries: Sequence[Entry]) -> Iterator[tuple[str, Compiled]]:
        """They are traced together, and compiled apart."""
        with capturing(as_model(self.task, entries), self.pool) as (row,):
            for check in row.captured:
                for entry, outputs in zip(entries, outputs_by_case(entries, check.graph), strict=True):
                    piece = check.cutter.cut(part_of(check.cutter, outputs).nodes)
                    result = compiled(check, piece, self.task.candidate) if piece.outputs else None
                    yield from [(entry.label, result)] if isinstance(result, Compiled) else []
        if (failure := row.evidence.failure) and failure.blames_pipeline:
            if len(entries) == 1:
                yield entries[0].label, Compiled("It cannot be traced.", failure.signature, failed=True)
            else:
                yield from itertools.chain.from_iterable(map(self._compile_each, halves(entries)))
