"""A *job* runs one task after another on its own workers. A run has one job per GPU, or per two cores."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from ...core.results import Environment, ModelResult
from ..artifacts.fault_files import SharedFiles
from ..planning.search_budget import SearchBudget
from ..planning.tasks import Task
from ..processes.devices import ReadWriteLock
from ..processes.worker_log import Log
from ..processes.worker_pool import WorkerPool, open_pool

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
    changed_ops: frozenset[str] = frozenset()
    # The time for comparing the code of rows and packs with the base's. That comparison decides no verdict.
    diff_budget: SearchBudget = field(default_factory=lambda: SearchBudget(float("inf")))
    # Is called after each compile of the candidate, with the task's number of compiles so far.
    on_compile: Callable[[Task, int], None] = lambda task, count: None
    shared: SharedFiles = field(default_factory=SharedFiles)


@dataclass(frozen=True)
class Done:
    """The result that a job returns for a model, or for a batch of cases."""

    rows: list[ModelResult]
    environment: Environment | None = None
    base_environment: Environment | None = None
    out_of_memory: bool = False
    # The ops that were in a compared graph, by their bare names.
    exercised: frozenset[str] = frozenset()


class Job:
    def __init__(
        self, plan: RunPlan, pool: WorkerPool, base_pool: WorkerPool | None, device_lock: ReadWriteLock
    ) -> None:
        self.plan = plan
        self.pool = pool
        self.base_pool = base_pool
        self.device_lock = device_lock
        self._tasks_done = 0

    def on_base(self) -> Job | None:
        """Return the job that runs tasks on the base's Paddle."""
        return Job(self.plan, self.base_pool, None, self.device_lock) if self.base_pool else None

    @contextmanager
    def working_on(self, task: Task, weight: int = 1) -> Iterator[None]:
        """Prepare for a task: open a new log, share the device, and replace old or large workers."""
        pools = [pool for pool in (self.pool, self.base_pool) if pool]
        if self._tasks_done >= TASKS_PER_WORKER:
            self._tasks_done = 0
            for pool in pools:
                pool.close()
        self._tasks_done += weight
        log = Log()
        for pool in pools:
            pool.close_grown_workers()
            pool.log = log
        compiles = itertools.count(1)
        with (
            self.device_lock.together(),
            self.pool.reporting(lambda: self.plan.on_compile(task, next(compiles))),
        ):
            yield


@contextmanager
def open_job(plan: RunPlan, device_lock: ReadWriteLock, pinned: Mapping[str, str]) -> Iterator[Job]:
    """Yield a job with new worker pools for the head and any base, and close them afterwards."""
    base = open_pool(plan.base_python, pinned) if plan.base_python else nullcontext()
    with open_pool(plan.python, pinned) as pool, base as base_pool:
        yield Job(plan, pool, base_pool, device_lock)
