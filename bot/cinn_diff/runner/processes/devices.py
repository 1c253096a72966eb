"""Shares out the machine: a GPU for each job, locked across runs, and turns at being alone."""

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
    try:
        command = ["nvidia-smi", "--query-gpu=index,uuid", "--format=csv,noheader"]
        listed = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    except (OSError, subprocess.SubprocessError):
        return {}
    return dict(line.replace(" ", "").split(",") for line in listed.splitlines() if line.count(",") == 1)


def pinned_by_index(gpus: Sequence[str]) -> dict[str, str]:
    """For a script, because Paddle's launcher cannot read UUIDs. nvidia-smi counts in the bus's order."""
    index = {uuid: index for index, uuid in _uuids_by_index().items()}
    return {
        "CUDA_VISIBLE_DEVICES": ",".join(index.get(gpu, gpu) for gpu in gpus),
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    }


def visible_gpus() -> list[str]:
    """By UUID, which names a GPU alike for every run and every container."""
    if not (uuids := _uuids_by_index()):
        return []
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return list(uuids.values())
    names = (name.strip() for name in chosen.split(","))
    return [uuids.get(name, name) for name in names if name in uuids or name.startswith(("GPU-", "MIG-"))]


def job_count(asked: int | None, gpus: list[str], tasks: int) -> int:
    # Paddle's executor keeps more than one core busy.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    most = min(asked or len(gpus), len(gpus)) if gpus else asked or min(MAX_CPU_JOBS, cores // 2)
    return max(1, min(most, tasks))


@contextmanager
def claim_gpu(gpus: list[str], still_wanted: Callable[[], bool]) -> Iterator[str | None]:
    """Waits for any of them to be free. Gives None once there is nothing left to use one for."""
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
    """Waits for `count` in all, the job's own first. It holds none meanwhile, so two such jobs cannot jam."""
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
    """Only those that this job holds: one that was stopped while it waited holds none."""
    for gpu in gpus:
        if gpu in _held and _held[gpu].is_locked:
            _held.pop(gpu).release()


class ReadWriteLock:
    """The jobs on one device work side by side, until one needs it alone for timing."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        # The threads that are at work.
        self._working: set[int] = set()
        self._waiting = 0

    @contextmanager
    def together(self) -> Iterator[None]:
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
        """A caller that is at work steps back while it waits, so that two callers cannot deadlock."""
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
