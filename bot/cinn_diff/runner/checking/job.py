"""A *job* takes tasks in turn, on workers of its own, and gives each its finished rows.

A run has one for each GPU, or for each two cores. Job.do is the whole story of a model.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...core.faults.known_failures import ANY_FAULT
from ...core.results import CANDIDATE_WRONG, Environment, ModelResult
from ...core.rows.coverage import exercised_ops
from ...core.rows.model_row import (
    RowEvidence,
    Standing,
    base_faults_as_known,
    build_rows,
    can_be_timed,
    decide,
)
from ..artifacts.fault_files import FaultFolders, SharedFiles
from ..artifacts.output_folder import clear_row_folder, keep_log, row_folder
from ..planning.search_budget import SearchBudget
from ..planning.tasks import Task
from ..processes.devices import Turns
from ..processes.worker_log import Log
from ..processes.worker_pool import WorkerPool, open_pool
from .model_check import RowCheck, checking, identify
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


class Job:
    def __init__(self, plan: RunPlan, pool: WorkerPool, base_pool: WorkerPool | None, turns: Turns) -> None:
        self.plan = plan
        self.pool = pool
        self.base_pool = base_pool
        self.turns = turns
        self._tasks_done = 0

    def do(self, task: Task) -> Done:
        """Gathers all the evidence, and only then builds the rows."""
        plan, base_environment = self.plan, None
        folders = [row_folder(plan.out, name) for name in task.rows]
        for folder in folders:
            clear_row_folder(folder)
            plan.shared.forget(folder)
        self.pool.log = Log()
        compiles = itertools.count(1)
        self.pool.on_compile = lambda: plan.on_compile(task, next(compiles))
        if self._tasks_done and self._tasks_done % TASKS_PER_WORKER == 0:
            for pool in filter(None, (self.pool, self.base_pool)):
                pool.close()
        self._tasks_done += 1
        with ExitStack() as captures:
            captures.callback(setattr, self.pool, "on_compile", lambda: None)
            with self.turns.together():
                environment = identify(task, self.pool)
                head = captures.enter_context(checking(task, self.pool, plan.budget))
                base: list[RowCheck | None] = [None] * len(head)
                failing = any(decide(row.evidence).judgement.status in CANDIDATE_WRONG for row in head)
                judge_base = plan.base_for_all or failing
                timed = [task.model.speed.enabled and can_be_timed(row.evidence) for row in head]
                if self.base_pool and (judge_base or any(timed)):
                    self.base_pool.log = self.pool.log
                    base_environment = identify(task, self.base_pool)
                    excusing = self.may_excuse(task, [row.evidence for row in head])
                    # With every fault excused, the search on the base does not stop before it has them all.
                    asked = replace(task, excused=(ANY_FAULT,)) if excusing else task
                    base = list(
                        captures.enter_context(checking(asked, self.base_pool, plan.budget, judge_base))
                    )
                    old = [
                        it for row in base if row and excusing for it in base_faults_as_known(row.evidence)
                    ]
                    if old:
                        again = checking(replace(task, excused=tuple(old)), self.pool, plan.budget)
                        head = captures.enter_context(again)
                for row, folder in zip(head, folders, strict=True):
                    row.diagnose(plan.budget, FaultFolders(plan.out, folder, plan.shared))
            for row, on_base in zip(head, base, strict=True):
                row.evidence.has_base = self.base_pool is not None
                row.evidence.base = on_base.evidence if on_base and judge_base else None
                if task.model.speed.enabled and can_be_timed(row.evidence):
                    with self.turns.alone():
                        row.evidence.timing = time_row(row, on_base, task.model.speed)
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
        )

    def may_excuse(self, task: Task, rows: Sequence[RowEvidence]) -> bool:
        """Whether there are new faults that the base branch's Paddle could excuse by having them too."""
        failing = any(decide(row).standing == Standing.FAILED and row.located for row in rows)
        return bool(task.model.excuse_base_faults and self.base_pool and failing)


@contextmanager
def open_job(plan: RunPlan, turns: Turns, pinned: Mapping[str, str]) -> Iterator[Job]:
    base = open_pool(plan.base_python, pinned) if plan.base_python else nullcontext()
    with open_pool(plan.python, pinned) as pool, base as base_pool:
        yield Job(plan, pool, base_pool, turns)
