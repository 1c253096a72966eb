"""Writes a file so that a reader, or a crash, never meets half of it."""

from __future__ import annotations

import os
import uuid
from pathlib import Path


def write_atomically(path: Path, data: bytes | str) -> None:
    """Makes the folder if needed. On any failure the old file stays as it was."""
    content = data.encode(errors="replace") if isinstance(data, str) else data
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not tempfile: its files are private, and an upload step may run as another user.
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as problem:
        raise OSError(problem.errno, problem.strerror, str(path)) from problem
    finally:
        draft.unlink(missing_ok=True)
