"""A *job* takes tasks in turn, on workers of its own, and gives each its finished rows.

A run has one for each GPU, or for each two cores. Job.do is the whole story of a model.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from ..core.coverage import exercised_ops
from ..core.results import CANDIDATE_WRONG, Environment, ModelResult
from ..core.rows import build_rows, can_be_timed, decide
from ..formats.atomic_write import write_atomically
from .call_check import FaultFolders
from .devices import Turns
from .model_check import RowCheck, checking, identify
from .output_folder import LOG, clear_row_folder, row_folder
from .search_budget import SearchBudget
from .tasks import Task
from .timing import time_row
from .worker_log import Log
from .worker_pool import WorkerPool, open_pool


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

    def do(self, task: Task) -> Done:
        """Gathers all the evidence, and only then builds the rows."""
        plan, base_environment = self.plan, None
        folders = [row_folder(plan.out, name) for name in task.rows]
        for folder in folders:
            clear_row_folder(folder)
        self.pool.log = Log()
        compiles = itertools.count(1)
        self.pool.on_compile = lambda: plan.on_compile(task, next(compiles))
        with ExitStack() as captures:
            captures.callback(setattr, self.pool, "on_compile", lambda: None)
            with self.turns.together():
                environment = identify(task, self.pool)
                head = captures.enter_context(checking(task, self.pool, plan.budget))
                for row, folder in zip(head, folders, strict=True):
                    row.diagnose(plan.budget, FaultFolders(plan.out, folder))
                base: list[RowCheck | None] = [None] * len(head)
                failing = any(decide(row.evidence).judgement.status in CANDIDATE_WRONG for row in head)
                judge_base = plan.base_for_all or failing
                timed = [task.model.speed.enabled and can_be_timed(row.evidence) for row in head]
                if self.base_pool and (judge_base or any(timed)):
                    self.base_pool.log = self.pool.log
                    base_environment = identify(task, self.base_pool)
                    base = list(
                        captures.enter_context(checking(task, self.base_pool, plan.budget, judge_base))
                    )
            for row, on_base, is_timed in zip(head, base, timed, strict=True):
                row.evidence.has_base = self.base_pool is not None
                row.evidence.base = on_base.evidence if on_base and judge_base else None
                if is_timed:
                    with self.turns.alone():
                        row.evidence.timing = time_row(row, on_base, task.model.speed)
        write_atomically(folders[0] / LOG, self.pool.log.contents())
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


@contextmanager
def open_job(plan: RunPlan, turns: Turns, pinned: Mapping[str, str]) -> Iterator[Job]:
    base = open_pool(plan.base_python, pinned) if plan.base_python else nullcontext()
    with open_pool(plan.python, pinned) as pool, base as base_pool:
        yield Job(plan, pool, base_pool, turns)
