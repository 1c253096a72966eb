"""A *job* takes tasks in turn, on workers of its own, and gives each its finished rows.

A run has one for each GPU, or for each two cores. Job.do is the whole story of a model.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from ..core.coverage import exercised_ops
from ..core.results import CANDIDATE_WRONG, Environment, ModelResult
from ..core.rows import RowEvidence, build_rows, can_be_timed, decide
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
        with ExitStack() as captures:
            with self.turns.together():
                environment = identify(task, self.pool)
                head = captures.enter_context(checking(task, self.pool, plan.budget))
                for row, folder in zip(head, folders, strict=True):
                    row.diagnose(plan.budget, FaultFolders(plan.out, folder))
                base: list[RowCheck | None] = [None] * len(head)
                if self.base_pool and any(self._needs_base(task, row.evidence) for row in head):
                    self.base_pool.log = self.pool.log
                    base_environment = identify(task, self.base_pool)
                    base = list(captures.enter_context(checking(task, self.base_pool, plan.budget)))
            for row, on_base in zip(head, base, strict=True):
                row.evidence.base = on_base.evidence if on_base else None
                if task.model.speed.enabled and can_be_timed(row.evidence):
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

    def _needs_base(self, task: Task, evidence: RowEvidence) -> bool:
        timed = task.model.speed.enabled and can_be_timed(evidence)
        return self.plan.base_for_all or timed or decide(evidence).judgement.status in CANDIDATE_WRONG


@contextmanager
def open_job(plan: RunPlan, turns: Turns, pinned: Mapping[str, str]) -> Iterator[Job]:
    base = open_pool(plan.base_python, pinned) if plan.base_python else nullcontext()
    with open_pool(plan.python, pinned) as pool, base as base_pool:
        yield Job(plan, pool, base_pool, turns)
