"""Shows a run's progress: a live bar on a terminal, and a line for each finished row anywhere."""

from __future__ import annotations

import math
import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from ..core.results import ModelResult
from ..core.rows.case_row import dedup_key
from ..report.row_text import case_words
from ..report.safe_text import one_line
from ..runner.planning.tasks import Task

SECONDS_BETWEEN_COUNTS = 10


class RunProgress:
    def __init__(self, bar: Progress, total: int) -> None:
        self._bar = bar
        self._total = total
        self._id = bar.add_task("starting", total=total)
        self._finished: set[str] = set()
        self._shown: set[Hashable] = set()
        self._started: set[Task] = set()
        self._last_count = -math.inf
        self._last_line = time.monotonic()

    def start(self, task: Task) -> None:
        # A model that is made of cases starts once for each batch.
        if task not in self._started:
            self._started.add(task)
            self._bar.update(self._id, description=one_line(task.rows[0]))

    def compiled(self, task: Task, count: int) -> None:
        """Show that a compile has finished.

        A row may take minutes under CINN, and a job whose log is silent for so long looks hung.
        """
        if task.cases:
            return
        line = f"{one_line(task.rows[0])}: compile {count} done"
        self._bar.update(self._id, description=line)
        if not self._bar.console.is_terminal and time.monotonic() - self._last_line >= SECONDS_BETWEEN_COUNTS:
            self._print(f"- {line}")

    def diffing(self, side: str, done: int, total: int) -> None:
        line = f"comparing code: {done:,} of {total:,} cases compiled by the {side}"
        self._bar.update(self._id, description=line, completed=done, total=total)
        is_due = done == total or time.monotonic() - self._last_line >= SECONDS_BETWEEN_COUNTS
        if not self._bar.console.is_terminal and is_due:
            self._print(f"- {line}")

    def finish(self, task: Task, rows: Sequence[ModelResult]) -> None:
        """Print a line for each finished row, and move the progress bar."""
        # A unittest file was counted as one row.
        self._total += len(rows) - len(task.rows)
        for row in rows:
            if row.cases:
                self._show_cases(row)
                if row.name in self._finished or row.cases.finished < row.cases.planned:
                    continue
            self._finished.add(row.name)
            status = f"{row.status}, known" if row.known else row.status
            self._print(
                f"[{len(self._finished)}/{self._total}] {one_line(row.name)}: {status} ({row.seconds:.1f} s)"
            )
        self._bar.update(self._id, completed=len(self._finished), total=self._total)

    def _show_cases(self, row: ModelResult) -> None:
        """Print each fault when it is first found, and the counts of cases at intervals."""
        name = one_line(row.name)
        for fault in row.faults:
            if (key := (name, dedup_key(fault))) not in self._shown:
                self._shown.add(key)
                what = (
                    f"{fault.op or 'an op'} ({fault.phase or 'not located'}, {fault.symptom or 'unstable'})"
                )
                self._print(one_line(f"- {name}: found {what} in {fault.case_label}"))
        line = f"{name}: {case_words(row)}"
        self._bar.update(self._id, description=line)
        if (
            not self._bar.console.is_terminal
            and time.monotonic() - self._last_count >= SECONDS_BETWEEN_COUNTS
        ):
            self._last_count = time.monotonic()
            self._print(f"- {line}")

    def _print(self, line: str) -> None:
        self._last_line = time.monotonic()
        self._bar.console.print(line, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def show_progress(tasks: Sequence[Task]) -> Iterator[RunProgress]:
    console = Console(stderr=True)
    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        yield RunProgress(bar, sum(len(task.rows) for task in tasks))
