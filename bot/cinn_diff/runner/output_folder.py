"""The output folder: one run at a time, nothing stale in it, and nothing written outside it."""

from __future__ import annotations

import fcntl
import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..core.case_rows import fault_identity
from ..core.coverage import bare_name
from ..core.errors import CannotJudge
from ..core.results import Fault
from .fault_files import IR, REPRO, REPRO_DATA

REPORTS = ("results.json", "report.md", "junit.xml")
LOG = "worker.log"
CASE_FILE = "case.py"
LONGEST_FOLDER_NAME = 48


@contextmanager
def claim_output(out: Path) -> Iterator[None]:
    """Comes before anything that can fail, so that old results are never taken for new ones."""
    out.mkdir(parents=True, exist_ok=True)
    # The folder itself is locked, so that no lock file is left in it.
    descriptor = os.open(out, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CannotJudge(f"Another run is writing to {out}. Give this one its own --out.") from None
        for name in REPORTS:
            (out / name).unlink(missing_ok=True)
        yield
    finally:
        os.close(descriptor)


def row_folder(out: Path, name: str) -> Path:
    """A name that is not safe as it is gets a hash, so that two rows never share a folder."""
    safe = re.sub(r"[^\w.-]+", "_", name).strip("._-")[:LONGEST_FOLDER_NAME]
    if safe != name or name in REPORTS:
        safe = f"{safe or 'model'}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"
    return out / safe


def fault_folder(row: Path, fault: Fault) -> Path:
    """For a fault of a row of cases. It is named by its case too, so that no two shards use one folder."""
    key = repr((fault_identity(fault), fault.case_label)).encode()
    return (
        row
        / f"fault-{int(hashlib.sha256(key).hexdigest(), 16) % 10**6:06}-{bare_name(fault.op or 'unknown')}"
    )


def clear_row_folder(folder: Path) -> None:
    """Removes only what a run writes, because --out may name a folder that holds other things."""
    if (folder / LOG).exists() or (folder / REPRO_DATA).exists():
        for stale in (folder / REPRO_DATA, folder / IR, *folder.glob("fault-[0-9]*")):
            shutil.rmtree(stale, ignore_errors=True)
        for name in (REPRO, LOG):
            (folder / name).unlink(missing_ok=True)
