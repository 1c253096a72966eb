"""A *job* takes tasks in turn, on workers of its own, and gives each its finished rows.

A run has one for each GPU, or for each two cores. Job.do is the whole story of a model.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from ...core.code.diff import ProgramDiff
from ...core.results import Environment, ModelResult
from ...core.rows.coverage import exercised_ops
from ...core.rows.model_row import can_be_timed
from ...core.rows.row_result import base_faults_as_known, build_rows, fails_alike, located_faults
from ..artifacts.fault_files import FaultFolders, SharedFiles
from ..artifacts.output_folder import clear_row_folder, keep_log, row_folder
from ..planning.file_digests import digest_of_files
from ..planning.search_budget import SearchBudget
from ..planning.tasks import Task
from ..processes.devices import Turns
from ..processes.worker_log import Log
from ..processes.worker_pool import WorkerPool, open_pool
from .call_check import Search
from .code_check import compare_rows, model_cache, slice_diff
from .model_check import capturing, identify
from .row_check import RowCheck
from .timing import time_row

# Paddle keeps something of every program that it has traced, so a worker gets slower and larger as it goes.
TASKS_PER_WORKER = 250


@dataclass(frozen=True)
class RunPlan:
    """What all the jobs of a run share."""

    out: Path
    python: str
    budget: SearchBudget
    base_python: str | None = None
    # Also rerun the rows that pass on the base, to find what was fixed since.
    base_for_all: bool = False
    # The ops whose compiled code or results are not the base's.
    moved_ops: frozenset[str] = frozenset()
    # Told of each compile of the candidate, with how many the task has had.
    on_compile: Callable[[Task, int], None] = lambda task, count: None
    shared: SharedFiles = field(default_factory=SharedFiles)


@dataclass
class Done:
    rows: list[ModelResult]
    environment: Environment | None = None
    base_environment: Environment | None = None
    out_of_memory: bool = False
    # The ops that were in a compared graph, by their bare names.
    exercised: set[str] = field(default_factory=set)
    diffs: list[ProgramDiff] = field(default_factory=list)


class Job:
    def __init__(self, plan: RunPlan, pool: WorkerPool, base_pool: WorkerPool | None, turns: Turns) -> None:
        self.plan = plan
        self.pool = pool
        self.base_pool = base_pool
        self.turns = turns
        self._tasks_done = 0

    def do(self, task: Task) -> Done:
        """Gathers all the evidence, and only then builds the rows."""
        plan = self.plan
        folders = [row_folder(plan.out, name) for name in task.rows]
        for folder in folders:
            clear_row_folder(folder)
            plan.shared.forget(folder)
        self.start()
        compiles = itertools.count(1)
        self.pool.on_compile = lambda: plan.on_compile(task, next(compiles))
        with ExitStack() as captures:
            captures.callback(setattr, self.pool, "on_compile", lambda: None)
            with self.turns.together():
                environment = identify(task, self.pool)
                head, base = captures.enter_context(
                    self.examining(task, Search(plan.budget), plan.base_for_all)
                )
                for row, folder in zip(head, folders, strict=True):
                    self._diagnose(row, FaultFolders(plan.out, folder, plan.shared))
                base_pool = self.base_pool
                on_base = cache(
                    lambda: base or (captures.enter_context(capturing(task, base_pool)) if base_pool else [])
                )
                diffs = self._compare_code(task, head, on_base)
                timed = [task.model.speed.enabled and can_be_timed(row.evidence) for row in head]
                base = on_base() if any(timed) else []
                base_environment = identify(task, base_pool) if base_pool else None
            for place in itertools.compress(itertools.count(), timed):
                with self.turns.alone():
                    head[place].evidence.timing = time_row(
                        head[place], base[place] if base else None, task.model.speed
                    )
        keep_log(folders[0], self.pool.log)
        evidence = [row.evidence for row in head]
        calls = (pair for row in head for pair in zip(row.checks, row.evidence.calls, strict=True))
        exercised = {op for check, result in calls for op in exercised_ops(check.cutter, result)}
        return Done(
            build_rows(evidence),
            environment,
            base_environment,
            any(e.out_of_memory for e in evidence),
            exercised,
            diffs,
        )

    @contextmanager
    def examining(
        self, task: Task, search: Search, base_for_all: bool = False
    ) -> Iterator[tuple[list[RowCheck], list[RowCheck]]]:
        """Judges and searches a model's rows. Gives them, and the base's if those were needed."""
        with ExitStack() as captures:
            head, base = captures.enter_context(capturing(task, self.pool)), []
            only_judge = replace(search, budget=None, exhaustive=True)
            for row in head:
                row.evidence.has_base = self.base_pool is not None
                row.gather(only_judge if self.base_pool else search)
            if self.base_pool and (base_for_all or any(row.evidence.is_wrong for row in head)):
                base = captures.enter_context(capturing(task, self.base_pool))
                for row, on_base in zip(head, base, strict=True):
                    on_base.gather(only_judge)
                    row.base, row.evidence.base = on_base, on_base.evidence
                    row.evidence.is_as_on_base = fails_alike(row.evidence, on_base.evidence)
                    if row.evidence.is_wrong and not row.evidence.is_excused_whole:
                        _search_both(row, on_base, search)
                    elif on_base.evidence.is_wrong and not row.evidence.is_wrong:
                        on_base.gather(search)
            yield head, base

    def _diagnose(self, row: RowCheck, folders: FaultFolders) -> None:
        evidence = row.evidence
        pairs = (
            [] if evidence.is_excused_whole else zip(evidence.located, located_faults(evidence), strict=True)
        )
        evidence.diagnoses = [
            replace(
                row.diagnose(located, row.blame(located, self.plan.budget), folders),
                code_diff=slice_diff(row, located) if fault.on_base == "pass" else None,
            )
            for located, fault in pairs
        ]

    def _compare_code(
        self, task: Task, head: list[RowCheck], base: Callable[[], list[RowCheck]]
    ) -> list[ProgramDiff]:
        """A row that passes with other code and other results than the base's may have been mended."""
        compared = [row for row in head if row.evidence.was_compared]
        if not (self.base_pool and compared):
            return []
        diffs = compare_rows(task, compared, base, model_cache(task, self.base_pool, digest_of_files(task)))
        moved = {it.label for it in diffs if it.code_changed and it.results_changed}
        for place, row in enumerate(head):
            if row.evidence.spec.name in moved and not row.base:
                base()[place].gather(Search(self.plan.budget))
                row.evidence.base = base()[place].evidence
        return diffs

    def start(self, weight: int = 1) -> None:
        """Comes before each task. It opens a new log, and now and then replaces the workers."""
        log, pools = Log(), list(filter(None, (self.pool, self.base_pool)))
        if self._tasks_done >= TASKS_PER_WORKER:
            self._tasks_done = 0
            for pool in pools:
                pool.close()
        self._tasks_done += weight
        for pool in pools:
            pool.log = log


def _search_both(row: RowCheck, on_base: RowCheck, search: Search) -> None:
    excusing = row.evidence.spec.excuse_base_faults
    if not row.evidence.is_as_on_base:
        # What is excused must not depend on the budget.
        budget = SearchBudget(math.inf) if excusing else search.budget
        on_base.gather(replace(search, budget=budget, exhaustive=True))
    row.gather(replace(search, excused=base_faults_as_known(on_base.evidence)) if excusing else search)


@contextmanager
def open_job(plan: RunPlan, turns: Turns, pinned: Mapping[str, str]) -> Iterator[Job]:
    base = open_pool(plan.base_python, pinned) if plan.base_python else nullcontext()
    with open_pool(plan.python, pinned) as pool, base as base_pool:
        yield Job(plan, pool, base_pool, turns)
