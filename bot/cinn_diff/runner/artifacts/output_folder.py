"""Manages the output folder: one run uses it at a time, stale files are removed, and no write leaves it."""

from __future__ import annotations

import errno
import hashlib
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ...core.code.diff import FILE
from ...core.errors import CannotJudge
from ...core.results import Fault, Results
from ...core.rows.case_row import dedup_key
from ...core.rows.coverage import bare_name
from ...formats.atomic_write import locked_folder, write_atomically
from ...formats.results_file import read_results, write_results
from ...report.report_files import REPORT_FILES, write_report_folder
from ...wire.read_journal import READS
from ..processes.worker_log import Log
from .fault_files import IR, REPRO, REPRO_DATA
from .one_file_test import TEST_FILES

REPORTS = (*REPORT_FILES, FILE)
FULL_RESULTS = "results.full.json"
LOG = "worker.log"
CASE_FILE = "case.py"
MAX_FOLDER_NAME_LENGTH = 48
DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def claim_output(out: Path, keep: bool = False) -> Iterator[None]:
    """Lock the output folder and remove the reports in it. With `keep`, the caller removes the reports."""
    with ExitStack() as stack:
        try:
            stack.enter_context(locked_folder(out, wait=False))
        except BlockingIOError:
            raise CannotJudge(f"Another run is writing to {out}. Give this one its own --out.") from None
        for name in () if keep else REPORTS:
            (out / name).unlink(missing_ok=True)
        yield


def clear_reports(out: Path, keeps_full_results: bool, builds_on: bool) -> list[str]:
    """Remove the last run's reports, so that they are never taken for this run's. Return any notes.

    A partial run keeps the last full results under another name. A run that builds on them replaces them.
    """
    if not keeps_full_results:
        (out / FULL_RESULTS).unlink(missing_ok=True)
    elif not builds_on:
        with suppress(CannotJudge):
            if not read_results(out / "results.json").partial:
                (out / "results.json").replace(out / FULL_RESULTS)
    for name in REPORTS:
        if not (builds_on and name == "results.json"):
            (out / name).unlink(missing_ok=True)
    if builds_on or not (out / FULL_RESULTS).exists():
        return []
    return [f"This run is partial. The results of the last full one are kept as {FULL_RESULTS}."]


def write_reports(
    results: Results, out: Path, templates: Mapping[str, str] | None, config: Path | None
) -> None:
    """Write the reports.

    On a full disk, remove the rows' files and other reports so that results.json fits.
    """
    try:
        write_report_folder(results, out, templates, config)
    except OSError as problem:
        if problem.errno not in DISK_FULL:
            raise
        _write_on_a_full_disk(results, out, templates, config)


def _write_on_a_full_disk(
    results: Results, out: Path, templates: Mapping[str, str] | None, config: Path | None
) -> None:
    """Delete the rows' files to free space, then write results.json and any reports that fit."""
    for row in results.models:
        clear_row_folder(row_folder(out, row.name))
        row.first_failing_op = row.first_failing_op and row.first_failing_op.without_files()
        row.other_faults = [fault.without_files() for fault in row.other_faults]
    for name in REPORTS:
        (out / name).unlink(missing_ok=True)
    results.notes.append("The disk was full, so the reproducers and logs were removed to keep the results.")
    write_results(results, out / "results.json")
    with suppress(OSError):
        write_report_folder(results, out, templates, config)


def row_folder(out: Path, name: str) -> Path:
    """Return the folder of a row. An unsafe name gets a hash, so that two rows never share a folder."""
    safe = re.sub(r"[^\w.-]+", "_", name).strip("._-")[:MAX_FOLDER_NAME_LENGTH]
    if safe != name or name in REPORTS:
        safe = f"{safe or 'model'}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"
    return out / safe


def fault_folder(row: Path, fault: Fault) -> Path:
    """Return the folder of a fault in a row of cases.

    The name depends on the fault's case too, so that two shards never use the same folder.
    """
    key = repr((dedup_key(fault), fault.case_label)).encode()
    return (
        row
        / f"fault-{int(hashlib.sha256(key).hexdigest(), 16) % 10**6:06}-{bare_name(fault.op or 'unknown')}"
    )


def keep_log(folder: Path, log: Log) -> None:
    """Write the log to the folder.

    Errors are ignored, so that a full disk does not lose the row's verdict.
    """
    with suppress(OSError):
        write_atomically(folder / LOG, log.contents())


def clear_row_folder(folder: Path) -> None:
    """Remove the files that a run writes for a row, and no others: --out may hold the user's own files."""
    if (folder / LOG).exists() or (folder / REPRO_DATA).exists():
        for stale in (folder / REPRO_DATA, folder / IR, *folder.glob("fault-[0-9]*")):
            shutil.rmtree(stale, ignore_errors=True)
        for file in (folder / REPRO, folder / LOG, folder / FILE, folder / READS, *folder.glob(TEST_FILES)):
            file.unlink(missing_ok=True)
