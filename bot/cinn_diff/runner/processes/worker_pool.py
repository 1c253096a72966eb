"""The worker processes of one Paddle on one device.

A *worker* is a child process that has imported Paddle and serves requests. Nothing that one pool computes is
shared with another, so the base branch's Paddle has a pool of its own.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal

from ...core.compare.runs import Failure
from ...core.pipelines import Pipeline
from ...wire.read_journal import Read, append_reads, clear_journal, read_journal
from ...wire.requests import Answer, Replayed, Request
from .temporary_folders import temporary_folder
from .worker_client import Deadlines, WorkerClient
from .worker_environment import JOURNAL, paddle_environment
from .worker_log import Log

# Each role has its own process, so that neither a model file nor a compiler can damage the baseline.
Role = Literal["capture", "baseline", "candidate"]
# Above these limits, the worker that has been idle longest is closed. On a GPU, each holds a CUDA context.
MAX_WORKERS = 5
MAX_WORKERS_ON_A_GPU = 3
# A worker that has grown by more than this is replaced before the next task.
MAX_GROWN_BYTES = 768 << 20


class WorkerPool:
    def __init__(self, python: str, scratch: Path, pinned: Mapping[str, str] | None = None) -> None:
        self.python = python
        self.scratch = scratch
        self.log = Log()
        self.gpu = (pinned or {}).get("CUDA_VISIBLE_DEVICES")
        self._on_compile: Callable[[], None] = lambda: None
        # If no verdict is decided, as in the code diff, one process may both capture and compile.
        self.one_role = False
        self._shell = {**os.environ, **(pinned or {})}
        self._workers: dict[object, WorkerClient] = {}
        self._journal = str(scratch / JOURNAL)
        os.mkdir(self._journal)

    @property
    def has_workers(self) -> bool:
        return bool(self._workers)

    def environment(self, pipeline: Pipeline) -> dict[str, str]:
        """Return the environment variables of a process that runs this pipeline."""
        return paddle_environment(self._shell, pipeline, self.scratch)

    @contextmanager
    def reporting(self, on_compile: Callable[[], None]) -> Iterator[None]:
        """Call `on_compile` after each compile of the candidate, until the block ends."""
        earlier = self._on_compile
        self._on_compile = on_compile
        try:
            yield
        finally:
            self._on_compile = earlier

    def reads(self) -> set[Read]:
        """Return what the pool's processes have read for the current task."""
        return read_journal(self._journal)

    def take_reads(self) -> set[Read]:
        """Return the reads of the current task, and clear them for the next task."""
        reads = self.reads()
        clear_journal(self._journal)
        return reads

    def note_unknown_read(self, reader: str) -> None:
        """Note that a process has run whose reads cannot be watched."""
        append_reads(self._journal, [Read("unknown", reader)])

    def new_folder(self) -> Path:
        """Create and return an empty folder inside the pool's scratch folder."""
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def worker(self, role: Role, pipeline: Pipeline, device: str) -> WorkerClient:
        """Return the worker for these settings, and close the longest idle if there are too many."""
        env = self.environment(pipeline)
        key = ("candidate" if self.one_role else role, device, frozenset(env.items()))
        worker = self._workers.pop(key, None) or WorkerClient(self.python, device, env, self.scratch)
        self._workers[key] = worker
        if len(self._workers) > (MAX_WORKERS_ON_A_GPU if self.gpu else MAX_WORKERS):
            self._workers.pop(next(iter(self._workers))).close()
        return worker

    def ask(
        self, role: Role, pipeline: Pipeline, device: str, request: Request[Answer], deadlines: Deadlines
    ) -> Answer | Failure:
        """Return a worker's answer to a request. Close the worker after a memory or CUDA error."""
        worker = self.worker(role, pipeline, device)
        answer = worker.ask(request, deadlines, self.log)
        if role == "candidate" and isinstance(answer, Replayed) and answer.compiled:
            self._on_compile()
        # After a CUDA error, the process cannot use the GPU again.
        if isinstance(answer, Failure) and (answer.kind == "memory" or _is_cuda_error(answer)):
            worker.close()
        return answer

    def close_grown_workers(self) -> None:
        """Close the workers whose memory has grown too much.

        Paddle keeps the memory that it has freed, which would otherwise add to the peak of every later row.
        """
        for worker in self._workers.values():
            if worker.grown_bytes > MAX_GROWN_BYTES:
                worker.close()

    def close(self) -> None:
        """End all the workers. The pool starts new workers when they are needed again."""
        while self._workers:
            self._workers.popitem()[1].close()


@contextmanager
def open_pool(python: str, pinned: Mapping[str, str] | None = None) -> Iterator[WorkerPool]:
    """Yield a new worker pool. Afterwards, end its processes and remove its temporary files."""
    with (
        temporary_folder() as scratch,
        closing(WorkerPool(python, scratch, pinned)) as pool,
    ):
        yield pool


def _is_cuda_error(failure: Failure) -> bool:
    return any(word in failure.message.lower() for word in ("cuda", "cudnn", "cublas"))
