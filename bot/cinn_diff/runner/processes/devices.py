"""Shares the machine between jobs: a locked GPU for each job, and a lock for timing without other load."""

from __future__ import annotations

import itertools
import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from .stopping import POLL_SECONDS, raise_if_stopped

# Not under TMPDIR, which each runner on one machine may set for itself.
DEFAULT_LOCK_FOLDER = "/tmp/cinn-diff-locks"
MAX_CPU_JOBS = 8


# The locks that this process holds, by GPU.
_held: dict[str, BaseFileLock] = {}


def _uuids_by_index() -> dict[str, str]:
    """Return each GPU's UUID by its index, or an empty dict if nvidia-smi fails."""
    try:
        command = ["nvidia-smi", "--query-gpu=index,uuid", "--format=csv,noheader"]
        listed = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    except (OSError, subprocess.SubprocessError):
        return {}
    return dict(line.replace(" ", "").split(",") for line in listed.splitlines() if line.count(",") == 1)


def pinned_by_index(gpus: Sequence[str]) -> dict[str, str]:
    """Return the variables that limit a script to these GPUs.

    They use indexes, because Paddle's launcher cannot read UUIDs. nvidia-smi numbers GPUs in PCI bus order.
    """
    index = {uuid: index for index, uuid in _uuids_by_index().items()}
    return {
        "CUDA_VISIBLE_DEVICES": ",".join(index.get(gpu, gpu) for gpu in gpus),
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    }


def visible_gpus() -> list[str]:
    """Return the UUIDs of the GPUs that this run may use. A UUID is the same in every run and container."""
    if not (uuids := _uuids_by_index()):
        return []
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return list(uuids.values())
    names = (name.strip() for name in chosen.split(","))
    return [uuids.get(name, name) for name in names if name in uuids or name.startswith(("GPU-", "MIG-"))]


def job_count(asked: int | None, gpus: list[str], tasks: int) -> int:
    """Return how many jobs to run at once, given the request, the GPUs or cores, and the tasks."""
    # Paddle's executor keeps more than one core busy.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    max_jobs = min(asked or len(gpus), len(gpus)) if gpus else asked or min(MAX_CPU_JOBS, cores // 2)
    return max(1, min(max_jobs, tasks))


@contextmanager
def claim_gpu(gpus: list[str], still_wanted: Callable[[], bool]) -> Iterator[str | None]:
    """Wait until one of the GPUs is free, lock it and yield it.

    Yield None if `still_wanted` becomes false.
    """
    while still_wanted():
        if gpu := next(filter(_try_to_lock, gpus), None):
            try:
                yield gpu
            finally:
                _unlock([gpu])
            return
        raise_if_stopped()
        time.sleep(POLL_SECONDS)
    yield None


@contextmanager
def claim_more_gpus(own: str, count: int) -> Iterator[list[str]]:
    """Wait until `count` GPUs are free, lock them and yield them, with the job's own GPU first.

    No GPU is held during the wait, so that two such jobs cannot deadlock.
    """
    others = [gpu for gpu in visible_gpus() if gpu != own]
    _unlock([own])
    while True:
        taken = [own] if _try_to_lock(own) else []
        taken += itertools.islice(filter(_try_to_lock, others), count - 1 if taken else 0)
        if len(taken) == count:
            break
        _unlock(taken)
        raise_if_stopped()
        time.sleep(POLL_SECONDS)
    try:
        yield taken
    finally:
        _unlock(taken[1:])


def _try_to_lock(gpu: str) -> bool:
    """Take the GPU's lock file without waiting, and return whether that succeeded."""
    folder = Path(os.environ.get("CINN_DIFF_LOCK_DIR", DEFAULT_LOCK_FOLDER))
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    lock = FileLock(folder / f"{gpu.replace('/', '_')}.lock", mode=0o666)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return False
    _held[gpu] = lock
    return True


def _unlock(gpus: Sequence[str]) -> None:
    """Release those of the GPUs that this job has locked.

    A job that was stopped while it waited holds none.
    """
    for gpu in gpus:
        if gpu in _held and _held[gpu].is_locked:
            _held.pop(gpu).release()


class ReadWriteLock:
    """Lets the jobs on one device work in parallel, until a job needs the device to itself for timing."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        # The threads that hold the shared lock.
        self._working: set[int] = set()
        self._waiting = 0

    @contextmanager
    def together(self) -> Iterator[None]:
        """Hold the lock in shared mode, beside other jobs."""
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting)
            self._working.add(threading.get_ident())
        try:
            yield
        finally:
            with self._changed:
                self._working.discard(threading.get_ident())
                self._changed.notify_all()

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Hold the lock exclusively. The caller gives up its shared lock meanwhile, to avoid a deadlock."""
        with self._changed:
            own = self._working & {threading.get_ident()}
            self._working -= own
            self._waiting += 1
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._working)
            try:
                yield
            finally:
                self._waiting -= 1
                self._working |= own
                self._changed.notify_all()
