"""Runs tasks on the machine's GPUs or cores, and keeps the results valid at every moment."""

from __future__ import annotations

import itertools
import threading
import time
import traceback
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial

from ...cases.plans import Plan
from ...cases.schedule_plans import schedule_coverage
from ...core.compare.runs import Failure
from ...core.results import ModelResult, Results
from ...core.rows.coverage import coverage_of, join_coverage
from ...core.rows.row_result import unresolved_row
from ...wire.requests import ListRules
from ..artifacts.output_folder import clear_row_folder, row_folder
from ..cases.batch import check_batch
from ..cases.shared_row import SharedRow
from ..planning.tasks import OpSelection, Task, rows_by_task
from ..processes.devices import ReadWriteLock, claim_gpu, job_count, visible_gpus
from ..processes.stopping import Stopped, raise_if_stopped
from ..stages.job import Done, Job, RunPlan, open_job
from ..stages.run_task import run_model
from .task_reads import TaskReads

RUN_AGAIN = "It ran out of memory at first, and was run again alone."
UNFINISHED = "The run ended before this model was finished. Run again with --resume to finish it."


class Suite:
    """Runs the tasks of a suite. Every row starts as `missing`, and is replaced when its task is done.

    A model that is made of cases stays in the queue until its last batch is taken, so that all jobs share it.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        plan: RunPlan,
        results: Results,
        on_start: Callable[[Task], None],
        on_done: Callable[[Task, Done], None],
        selection: OpSelection | None = None,
    ) -> None:
        """Set up the run. The rows that `results` already holds are kept, and their tasks are not run."""
        kept = rows_by_task(tasks, results.models)
        self._earlier_coverage = results.coverage
        self.plan = plan
        self.results = results
        self._tasks = due_tasks(tasks, results)
        self._on_start = on_start
        self._on_done = on_done
        self._lock = threading.Lock()
        self._started = time.monotonic() - results.seconds
        self._out_of_memory: list[Task] = []
        self._rows = {task: kept[task] or _rows_before_running(task) for task in tasks}
        self._case_runs = {
            task: SharedRow(task, task.cases, partial(self._record, task, Done([])))
            for task in self._tasks
            if task.cases
        }
        self._reads = TaskReads(plan)
        self._selection = selection or OpSelection()
        self._exercised: set[str] = set()
        self._with_rules: list[str] | None = None
        for task in self._case_runs:
            clear_row_folder(row_folder(plan.out, task.rows[0]))
        self._refresh()

    def run(self, jobs: int | None) -> None:
        """Run the due tasks in parallel jobs, then rerun alone those that ran out of memory."""
        gpus = visible_gpus() if any(task.setup.device != "cpu" for task in self._tasks) else []
        count = job_count(jobs, gpus, sum(task.cases.max_jobs if task.cases else 1 for task in self._tasks))
        # The longest tasks go first, so that no job starts a long task at the end.
        queue = deque(
            sorted(self._tasks, key=lambda task: -task.model.expected_seconds) if count > 1 else self._tasks
        )
        shared = ReadWriteLock()
        with suppress(Stopped):
            with ThreadPoolExecutor(count) as pool:
                started = [
                    pool.submit(self._work, queue, gpus, ReadWriteLock() if gpus else shared)
                    for _ in range(count)
                ]
            for job in started:
                job.result()
            # Rerun these tasks alone on new workers, since another model may have taken the memory.
            for task in list(self._out_of_memory):
                self._work(deque([task]), gpus, shared)
        # An interrupted batch has findings too.
        self._refresh()

    def _work(self, queue: deque[Task], gpus: list[str], device_lock: ReadWriteLock) -> None:
        """Run one job: take a GPU if there are any, and run tasks until the queue is empty."""
        with claim_gpu(gpus, lambda: bool(queue)) if gpus else nullcontext() as gpu:
            pinned = {"CUDA_VISIBLE_DEVICES": gpu} if gpu else {}
            with open_job(self.plan, device_lock, pinned) as job:
                while work := self._next(queue):
                    task, batch = work
                    self._on_start(task)
                    done = _do(job, task, self._case_runs.get(task), batch)
                    if done.environment and self._with_rules is None:
                        self._with_rules = _ops_with_rules(job, task)
                    self._reads.add(task, job.pool.take_reads())
                    self._record(
                        task, replace(done, rows=[self._finished(row, task, job) for row in done.rows])
                    )

    def _finished(self, row: ModelResult, task: Task, job: Job) -> ModelResult:
        """Return the row with the digest of its reads, and with secrets masked in its texts."""
        mask = job.pool.log.secrets.mask
        return replace(
            row,
            reads=self._reads.digest_of(task),
            message=row.message and mask(row.message),
            log_tail=row.log_tail and mask(row.log_tail),
            notes=list(map(mask, row.notes)),
        )

    def _next(self, queue: deque[Task]) -> tuple[Task, Sequence[Plan]] | None:
        """Take the next task and its batch of cases, if any. Return None when the queue is empty."""
        raise_if_stopped()
        with self._lock:
            while queue:
                run = self._case_runs.get(queue[0])
                if run and (batch := run.next_batch()):
                    return run.task, batch
                task = queue.popleft()
                if not run:
                    return task, ()
            return None

    def _refresh(self) -> None:
        """Update the rows, the coverage and the elapsed time in `results`."""
        for task, run in self._case_runs.items():
            self._rows[task] = [replace(run.row, reads=self._reads.digest_of(task))]
            self._exercised |= run.exercised
        self.results.models = list(itertools.chain.from_iterable(self._rows.values()))
        rows = self._case_runs.values()
        selection = self._selection
        has_schedules = any(row.queue.has_schedules for row in rows)
        coverage = coverage_of(
            self._exercised,
            self._with_rules,
            selection.ops,
            None if selection.named is None else selection.areas,
            schedule_coverage(label for row in rows for label in row.compared) if has_schedules else None,
            dict(sum((Counter(row.queue.added) for row in rows), Counter[str]())),
            selection.found,
        )
        earlier = self._earlier_coverage
        self.results.coverage = join_coverage([earlier, coverage]) if earlier else coverage
        self.results.seconds = time.monotonic() - self._started

    def _record(self, task: Task, done: Done) -> None:
        """Add a finished task or batch to the results, and call `on_done`."""
        with self._lock:
            results = self.results
            if task in self._out_of_memory:
                done = replace(done, rows=[replace(row, notes=[*row.notes, RUN_AGAIN]) for row in done.rows])
            elif done.out_of_memory:
                self._out_of_memory.append(task)
            self._rows[task] = done.rows or self._rows[task]
            # A suite may use both CPU and GPU. The results then name the GPU.
            if done.environment and results.environment.device != "gpu":
                results.environment = done.environment
            results.base_environment = results.base_environment or done.base_environment
            self._exercised |= done.exercised
            self._refresh()
            self._on_done(task, replace(done, rows=self._rows[task]))


def due_tasks(tasks: Sequence[Task], results: Results) -> list[Task]:
    """Return the tasks that are not skipped and have no rows in `results` yet."""
    kept = rows_by_task(tasks, results.models)
    return [task for task in tasks if not (task.skip or kept[task])]


def _rows_before_running(task: Task) -> list[ModelResult]:
    """Return the task's placeholder rows, which are `skipped` or `missing`."""
    if task.skip:
        return [unresolved_row(task.spec(name), "skipped", task.skip) for name in task.rows]
    return [unresolved_row(task.spec(name), "missing", UNFINISHED) for name in task.rows]


def _ops_with_rules(job: Job, task: Task) -> list[str] | None:
    """Ask a worker which ops have decomposition rules. Return None if the worker fails."""
    setup = task.setup
    answer = job.pool.ask("baseline", setup.baseline, setup.device, ListRules(), setup.deadlines)
    return None if isinstance(answer, Failure) else answer


def _do(job: Job, task: Task, run: SharedRow | None, batch: Sequence[Plan]) -> Done:
    """Run a model or a batch of cases.

    An exception becomes an `error` row, so that other models still run.
    """
    try:
        return check_batch(run, job, batch) if run else run_model(task, job)
    except OSError as problem:
        message = f"The runner's machine had a problem, which is not the model's fault: {problem}"
        log = None
    except Exception as problem:
        message = f"cinn-diff itself failed on this model: {problem!r}"
        log = traceback.format_exc()
    if run:
        run.halt("error", message, log)
        return Done([])
    rows = [unresolved_row(task.spec(name), "error", message) for name in task.rows]
    rows[0].log_tail = log
    return Done(rows)
