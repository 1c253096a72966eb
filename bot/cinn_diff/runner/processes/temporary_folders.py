"""Makes the temporary folders of a run, and removes those that killed runs have left.

Beside each folder is a lock file, which its run holds. The kernel releases the lock however the run ends.
"""

from __future__ import annotations

import fcntl
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PREFIX = "cinn-diff-"
LOCK_SUFFIX = ".in-use"


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Yield a private folder under TMPDIR, and remove it afterwards.

    If the run is killed, the next run does.
    """
    _remove_abandoned()
    descriptor, name = tempfile.mkstemp(LOCK_SUFFIX, PREFIX)
    with open(descriptor, "rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        folder = Path(name).with_suffix("")
        folder.mkdir(0o700)
        try:
            yield folder
        finally:
            _remove(folder)


def _remove_abandoned() -> None:
    """Remove this user's temporary folders whose lock no run holds any more."""
    for path in Path(tempfile.gettempdir()).glob(f"{PREFIX}*{LOCK_SUFFIX}"):
        folder = path.with_suffix("")
        with suppress(OSError):
            # A run makes its folder only once it holds the lock, so a lock with no folder may be a new one.
            if path.lstat().st_uid == os.getuid() and folder.is_dir() and not folder.is_symlink():
                with path.open("r+b") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _remove(folder)


def _remove(folder: Path) -> None:
    """Remove the folder, and then its lock file.

    If the folder remains, its lock file stays for the next run.
    """
    # A script may have made folders read-only, as some package caches are.
    for parent, names, _ in os.walk(folder):
        for inner in (Path(parent, name) for name in names):
            with suppress(OSError):
                if not inner.is_symlink():
                    inner.chmod(stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)
    if not folder.exists():
        folder.with_suffix(LOCK_SUFFIX).unlink(missing_ok=True)
