"""Shows a run's progress: a live bar on a terminal, and a line for each finished row anywhere."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from ..core.results import ModelResult
from ..report.safe_text import one_line
from ..runner.tasks import Task


class RunProgress:
    def __init__(self, bar: Progress, total: int) -> None:
        self._bar = bar
        self._total = total
        self._id = bar.add_task("starting", total=total)
        self._finished: set[str] = set()

    def start(self, task: Task) -> None:
        self._bar.update(self._id, description=one_line(task.rows[0]))

    def finish(self, task: Task, rows: Sequence[ModelResult]) -> None:
        for row in rows:
            self._finished.add(row.name)
            status = f"{row.status}, known" if row.known else row.status
            line = (
                f"[{len(self._finished)}/{self._total}] {one_line(row.name)}: {status} ({row.seconds:.1f} s)"
            )
            self._bar.console.print(line, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._bar.update(self._id, completed=len(self._finished))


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
