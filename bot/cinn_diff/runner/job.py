"""One job: it takes tasks in turn, on its own workers, and gives each its finished rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from ..core.results import CANDIDATE_WRONG, Environment, ModelResult
from ..core.rows import mark_against_base
from ..formats.atomic_write import write_atomically
from .call_check import FaultFolders
from .devices import Turns
from .model_check import Checked, checking, identify
from .output_folder import LOG, clear_row_folder, row_folder
from .search_budget import SearchBudget
from .tasks import Task
from .timing import add_speed, can_be_timed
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


class Job:
    def __init__(self, plan: RunPlan, pool: WorkerPool, base_pool: WorkerPool | None, turns: Turns) -> None:
        self.plan = plan
        self.pool = pool
        self.base_pool = base_pool
        self.turns = turns

    def do(self, task: Task) -> Done:
        plan = self.plan
        folders = [row_folder(plan.out, name) for name in task.rows]
        for folder in folders:
            clear_row_folder(folder)
        self.pool.log = Log()
        with ExitStack() as captures:
            with self.turns.together():
                done = Done([], identify(task, self.pool))
                head = captures.enter_context(checking(task, self.pool, plan.budget))
                done.rows = [checked.row for checked in head]
                done.out_of_memory = any(checked.out_of_memory for checked in head)
                for checked, folder in zip(head, folders, strict=True):
                    checked.diagnose(plan.budget, FaultFolders(plan.out, folder))
                base: list[Checked | None] = [None] * len(head)
                if self.base_pool and any(self._needs_base(task, checked) for checked in head):
                    self.base_pool.log = self.pool.log
                    done.base_environment = identify(task, self.base_pool)
                    base = list(captures.enter_context(checking(task, self.base_pool, plan.budget)))
            for checked, on_base in zip(head, base, strict=True):
                if on_base:
                    mark_against_base(checked.row, on_base.row, on_base.all_located)
                if task.model.speed.enabled and can_be_timed(checked):
                    with self.turns.alone():
                        add_speed(checked, on_base, task.model.speed)
        _keep_fixed_only_where_all_agree(done.rows)
        folders[0].mkdir(exist_ok=True)
        write_atomically(folders[0] / LOG, self.pool.log.contents())
        return done

    def _needs_base(self, task: Task, checked: Checked) -> bool:
        timed = task.model.speed.enabled and can_be_timed(checked)
        return self.plan.base_for_all or timed or checked.row.status in CANDIDATE_WRONG


@contextmanager
def open_job(plan: RunPlan, turns: Turns, pinned: Mapping[str, str]) -> Iterator[Job]:
    base = open_pool(plan.base_python, pinned) if plan.base_python else nullcontext()
    with open_pool(plan.python, pinned) as pool, base as base_pool:
        yield Job(plan, pool, base_pool, turns)


def _keep_fixed_only_where_all_agree(rows: list[ModelResult]) -> None:
    """A known failure that shows at one input size is not fixed, whatever the other sizes do."""
    everywhere = [
        op for op in rows[0].fixed_known_failures if all(op in row.fixed_known_failures for row in rows)
    ]
    for row in rows:
        row.fixed_known_failures = list(everywhere)
