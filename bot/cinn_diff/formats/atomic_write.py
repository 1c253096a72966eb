"""Writes a file atomically, so that a reader never sees half of it, even after a crash."""

from __future__ import annotations

import fcntl
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def write_atomically(path: Path, data: bytes | str) -> None:
    """Write a file, and create its folder if needed. On any failure, the old file stays as it was."""
    content = data.encode(errors="replace") if isinstance(data, str) else data
    path.parent.mkdir(parents=True, exist_ok=True)
    # tempfile is not used because only the owner can read its files, and an upload step may run as another
    # user.
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if path.is_file():
            shutil.copymode(path, draft)
        draft.replace(path)
    except OSError as problem:
        raise OSError(problem.errno, problem.strerror, str(path)) from problem
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def locked_folder(folder: Path, wait: bool = True) -> Iterator[None]:
    """Hold an exclusive lock on a folder, without a lock file.

    If `wait` is False and another process holds the lock, raise BlockingIOError.
    """
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)
