"""Compares the compiled code of cases with the base's: a few cases of each op, and under CINN each pack."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache

from ...cases.case import BuiltCase
from ...cases.generator import fusions_holding
from ...cases.plans import FusionPlan, Plan, SweepPlan
from ...cases.printing import case_lines
from ...cases.recipes import RECIPES
from ...core.code.diff import Compiled, ProgramDiff
from ...core.compare.pack_check import part_of
from ...core.compare.runs import Failure
from ...core.errors import CannotJudge
from ...core.pipelines import FRONTEND
from ...core.rows.coverage import bare_name
from ..planning.case_program import Entry, label_of
from ..planning.case_queue import BATCH
from ..planning.tasks import Task
from ..processes.locked_pool import open_locked_pool
from ..processes.worker_pool import WorkerPool, open_pool
from ..stages.capture import CapturedRow, capture, unavailable
from ..stages.code_diff import Compiler, base_cache, compare_programs, compiled, diff_program
from ..stages.job import Job
from .building import build_cases
from .packs import halves, outputs_by_case

CASES_EACH = 4
# Each failure may cost a new process, so compiling stops after this many failures in a row.
MAX_FAILURES = 32
MAX_FIRST_FAILURES = 4

# Is called with the name of the Paddle that is compiling, the number of cases done, and the total.
OnProgress = Callable[[str, int, int], None]


def diff_ops(
    task: Task, ops: Sequence[str], pythons: tuple[str, str], on_progress: OnProgress
) -> tuple[list[ProgramDiff], set[str]]:
    """Return the diffs, and the ops that could not be compared although they have cases.

    Raise CannotJudge when nothing can be compared.
    """
    # CINN takes seconds for each kernel, so its front end is compared in its place.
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
            plan.label: Entry(plan, case)
            for plan, case in zip(plans, built, strict=True)
            if isinstance(case, BuiltCase)
        }
        broken = _built_only_on_base([plan for plan in plans if plan.label not in entries], task, base)
        sides = (
            _Side(which, task, pool, entries, on_progress) for which, pool in (("head", head), ("base", base))
        )
        compilers: list[Compiler] = [side.compile for side in sides]
        programs = {label: _ops_of(entry, ops) for label, entry in entries.items()}
        diffs = compare_programs(programs, candidate, compilers[0], compilers[1], base_cache(task, base))
    if not diffs:
        raise CannotJudge("No case could run on both the base's Paddle and the head's.")
    compared = {op for diff in diffs for op in diff.ops}
    return diffs, broken | {op for held in programs.values() for op in held if op not in compared}


def _built_only_on_base(rejected: Sequence[Plan], task: Task, base: WorkerPool) -> set[str]:
    """Return the ops of the cases that the head rejects and the base builds."""
    if isinstance(built := build_cases(rejected, task, base), Failure):
        raise CannotJudge(built.message)
    pairs = zip(rejected, built, strict=True)
    return {plan.op for plan, case in pairs if isinstance(plan, SweepPlan) and isinstance(case, BuiltCase)}


def diff_packs(task: Task, packs: Sequence[Sequence[Entry]], job: Job) -> Iterator[ProgramDiff]:
    """Yield the code diffs of the packs between the base and the head.

    CINN fuses the cases of a pack with each other, so both Paddles compile the same packs. A kernel of a pack
    belongs to no single case, so cases of a changed pack are also compiled alone to give examples.
    """
    for pack in packs:
        for diff in _diff_cases(task, pack, job):
            yield diff
            if diff.code_changed and pack[1:]:
                by_size = sorted(pack, key=lambda entry: entry.size, reverse=True)
                for entry in {_swept_op(entry): entry for entry in by_size}.values():
                    yield from _diff_cases(task, [entry], job)


def _diff_cases(task: Task, entries: Sequence[Entry], job: Job) -> list[ProgramDiff]:
    """Return the code diff of these cases as one program, or nothing without a base or time."""
    base_pool = job.base_pool
    if not (base_pool and job.plan.diff_budget.has_time()):
        return []
    program = task.of_cases(entries)
    calls = [(entry.label, case_lines(entry.built.case, 0)) for entry in entries]
    with ExitStack() as captures:

        @cache
        def on_base() -> CapturedRow:
            """Capture the cases on the base's Paddle, on first use."""
            return captures.enter_context(capture(program, base_pool))[0]

        (head,) = captures.enter_context(capture(program, job.pool))
        diffs = diff_program(head, on_base, job, calls)
    ops = () if entries[1:] else _swept_op(entries[0])
    return [replace(diff, label=label_of(entries), ops=ops, cases=len(entries)) for diff in diffs]


def _swept_op(entry: Entry) -> tuple[str, ...]:
    """Return a tuple of the op that a sweep case tests, or an empty tuple for other cases."""
    return (entry.plan.op,) if isinstance(entry.plan, SweepPlan) else ()


def _ops_of(entry: Entry, ops: Sequence[str]) -> tuple[str, ...]:
    """Return the ops that a case's code diff counts for, preferring those in `ops`."""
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
        """Compile the labelled cases, and return their code. `again` starts a new worker first."""
        if again:
            self.pool.worker("candidate", self.task.candidate, self.task.setup.device).close()
        found: dict[str, Compiled] = {}
        chosen = [self.entries[label] for label in labels]
        failures = 0
        batches = (chosen[start : start + BATCH] for start in range(0, len(chosen), BATCH))
        for label, result in itertools.chain.from_iterable(map(self._compile_each, batches)):
            found[label] = result
            failures = failures + 1 if result.failed else 0
            self.on_progress(self.name + " again" * again, len(found), len(chosen))
            if not again and failures >= (MAX_FAILURES if failures < len(found) else MAX_FIRST_FAILURES):
                break
        return found

    def _compile_each(self, entries: Sequence[Entry]) -> Iterator[tuple[str, Compiled]]:
        """Trace the cases together, compile each case separately, and yield its label and its code."""
        with capture(self.task.of_cases(entries), self.pool) as (row,):
            for replay in row.replays:
                for entry, outputs in zip(entries, outputs_by_case(entries, replay.graph), strict=True):
                    subgraph = replay.extractor.cut(part_of(replay.extractor, outputs).nodes)
                    result = compiled(replay, subgraph, self.task.candidate) if subgraph.outputs else None
                    yield from [(entry.label, result)] if isinstance(result, Compiled) else []
        if (failure := row.result.failure) and failure.blames_pipeline:
            if len(entries) == 1:
                yield entries[0].label, Compiled("It cannot be traced.", failure.signature, failed=True)
            else:
                yield from itertools.chain.from_iterable(map(self._compile_each, halves(entries)))
