"""Checks cases in this process, so that a benchmark can see each one's result."""

from __future__ import annotations

import math
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.harness import make_task
from cinn_diff.core.results import Fault
from cinn_diff.core.rows.case_row import CaseResult
from cinn_diff.core.search.blame import Blame
from cinn_diff.core.search.diagnosis import Diagnosis
from cinn_diff.report.row_text import case_words
from cinn_diff.runner.cases.batch import check_batch
from cinn_diff.runner.cases.shared_row import SharedRow
from cinn_diff.runner.planning.search_budget import SearchBudget
from cinn_diff.runner.planning.tasks import Task
from cinn_diff.runner.processes.devices import ReadWriteLock
from cinn_diff.runner.stages import diagnose
from cinn_diff.runner.stages.job import Job, RunPlan, open_job
from cinn_diff.wire.requests import ListRules


class LoggedRun(SharedRow):
    """Keeps every failing case, where the row keeps only the smallest of each fault."""

    def __init__(self, task: Task) -> None:
        super().__init__(task, task.cases)
        self.every_fault: list[Fault] = []

    def add(self, results: Sequence[CaseResult] = (), **more: Any) -> None:
        self.every_fault += [
            *(fault for result in results for fault in result.faults),
            *more.get("faults", ()),
        ]
        super().add(results, **more)

    def finish(self, job: Job) -> LoggedRun:
        while batch := self.next_batch():
            check_batch(self, job, batch)
            if len(batch) > 1:
                print(f"  so far, {case_words(self.row)}", file=sys.stderr)
        return self


@contextmanager
def new_job(out: Path | None = None, base_python: str | None = None) -> Iterator[Job]:
    with tempfile.TemporaryDirectory() as scratch:
        plan = RunPlan(out or Path(scratch), sys.executable, SearchBudget(math.inf), base_python)
        with open_job(plan, ReadWriteLock(), {}) as job:
            yield job


def skip_reproducers() -> AbstractContextManager[object]:
    """They change nothing in what is found."""
    return mock.patch.object(
        diagnose, "_with_reproducers", lambda _, blamed, __: Diagnosis(blamed or Blame())
    )


def ops_with_rules(job: Job) -> list[str]:
    setup = make_task(ops="all").setup
    return job.pool.ask("baseline", setup.baseline, "cpu", ListRules(), setup.deadlines)
