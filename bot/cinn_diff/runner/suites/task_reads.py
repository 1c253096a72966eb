"""Keeps what each task of a run has read, for a later --failed, --resume or merge."""

from __future__ import annotations

import threading
from collections import defaultdict
from pathlib import Path

from ...wire.read_journal import Read
from ..artifacts.output_folder import row_folder
from ..planning.read_digests import ReadDigester
from ..planning.reads_file import save_reads
from ..planning.tasks import Task
from ..stages.job import RunPlan


class TaskReads:
    def __init__(self, plan: RunPlan) -> None:
        self._plan = plan
        self._lock = threading.Lock()
        self._digesters: dict[Path, ReadDigester] = {}
        # The reads of each row of cases. Each batch adds its reads when it ends.
        self._of_cases: defaultdict[Task, set[Read]] = defaultdict(set)
        self._saved: dict[Task, str | None] = {}

    def add(self, task: Task, reads: set[Read]) -> None:
        """Digest the reads now, before a later edit, and save them in the folder of the task's first row."""
        plan = self._plan
        with self._lock:
            if task.cases:
                self._of_cases[task] |= reads
                reads = self._of_cases[task]
            if task.root not in self._digesters:
                self._digesters[task.root] = ReadDigester(task.root, (plan.python, plan.base_python))
            digests = self._digesters[task.root].digest(reads)
            self._saved[task] = save_reads(digests, row_folder(plan.out, task.rows[0]))

    def digest_of(self, task: Task) -> str | None:
        """Return the value of `reads` for the task's rows."""
        return self._saved.get(task)
