"""Runs tasks over the machine's GPUs or cores, keeping the results whole at every moment."""

from __future__ import annotations

import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress

from ..core.results import Results
from ..core.rows import unjudged_row
from .devices import Turns, claim_gpu, job_count, visible_gpus
from .job import Done, Job, RunPlan, open_job
from .stopping import Stopped, raise_if_stopped
from .tasks import Task

UNFINISHED = "The run ended before this model was finished."


class Suite:
    """Every row starts as `missing`, and is replaced when its task is done."""

    def __init__(
        self,
        tasks: Sequence[Task],
        plan: RunPlan,
        results: Results,
        on_start: Callable[[Task], None],
        on_done: Callable[[Task, Done], None],
    ) -> None:
        self.plan = plan
        self.results = results
        self._tasks = tasks
        self._on_start = on_start
        self._on_done = on_done
        self._lock = threading.Lock()
        self._started = time.monotonic()
        self._out_of_memory: list[Task] = []
        results.models = [
            unjudged_row(task.spec(name), "missing", UNFINISHED) for task in tasks for name in task.rows
        ]
        self._place = {row.name: place for place, row in enumerate(results.models)}

    def run(self, jobs: int | None) -> None:
        gpus = visible_gpus() if any(task.setup.device != "cpu" for task in self._tasks) else []
        count = job_count(jobs, gpus, len(self._tasks))
        # The longest go first, so that no job is left with one at the end.
        queue = deque(
            sorted(self._tasks, key=lambda task: -task.model.expected_seconds) if count > 1 else self._tasks
        )
        shared = Turns()
        with suppress(Stopped):
            with ThreadPoolExecutor(count) as pool:
                started = [
                    pool.submit(self._work, queue, gpus, Turns() if gpus else shared) for _ in range(count)
                ]
            for job in started:
                job.result()
            # Fresh workers, and nothing else running: the memory may have been taken by another model.
            for task in list(self._out_of_memory):
                self._work(deque([task]), gpus, shared)

    def _work(self, queue: deque[Task], gpus: list[str], turns: Turns) -> None:
        with claim_gpu(gpus, lambda: bool(queue)) if gpus else nullcontext() as gpu:
            pinned = {"CUDA_VISIBLE_DEVICES": gpu} if gpu else {}
            with open_job(self.plan, turns, pinned) as job:
                while task := self._next(queue):
                    self._on_start(task)
                    self._record(task, _do(job, task))

    def _next(self, queue: deque[Task]) -> Task | None:
        raise_if_stopped()
        with self._lock:
            return queue.popleft() if queue else None

    def _record(self, task: Task, done: Done) -> None:
        with self._lock:
            results = self.results
            if task in self._out_of_memory:
                for row in done.rows:
                    row.notes.append("It ran out of memory at first, and was run again alone.")
            elif done.out_of_memory:
                self._out_of_memory.append(task)
            for row in done.rows:
                results.models[self._place[row.name]] = row
            # A suite may mix devices; the GPU is the one to name.
            if done.environment and results.environment.device != "gpu":
                results.environment = done.environment
            results.base_environment = results.base_environment or done.base_environment
            results.seconds = time.monotonic() - self._started
            self._on_done(task, done)


def _do(job: Job, task: Task) -> Done:
    """Whatever goes wrong with one model, the others still run."""
    try:
        return job.do(task)
    except OSError as problem:
        message, log = f"The runner had trouble, which is not the model's fault: {problem}", None
    except Exception as problem:
        message, log = f"cinn-diff itself failed on this model: {problem!r}", traceback.format_exc()
    rows = [unjudged_row(task.spec(name), "error", message) for name in task.rows]
    rows[0].log_tail = log
    return Done(rows)
