"""Gathers the evidence on one task from one Paddle: captures the model, then checks each call of each row."""

from __future__ import annotations

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from ..core.obsolete_flags import flag_warnings
from ..core.results import Environment, Results
from ..core.rows import RowEvidence, Standing
from ..core.runs import Failure
from ..wire.capture_files import Call, read_calls, read_graph
from ..wire.requests import CheckPipeline, Identify
from .call_check import CallCheck, FaultFolders
from .script_capture import capture_script
from .search_budget import SearchBudget
from .stopping import Stopped
from .tasks import Task
from .worker_pool import WorkerPool, open_pool


@dataclass
class RowCheck:
    """A row's evidence so far, and the means to gather more while its capture lasts."""

    evidence: RowEvidence
    # One for each of the evidence's calls.
    checks: list[CallCheck] = field(default_factory=list)
    # Every call that was captured for the row, checked or not.
    calls: list[Call] = field(default_factory=list)

    def add(self, check: CallCheck, budget: SearchBudget) -> None:
        with self._counting():
            self.checks.append(check)
            self.evidence.calls.append(check.check(budget))

    def has_given_up_on(self, call: Call) -> bool:
        """A graph that failed at one step has nothing more to say at the next."""
        return any(
            check.call.folder == call.folder and result.standing >= Standing.UNJUDGED
            for check, result in zip(self.checks, self.evidence.calls, strict=True)
        )

    def diagnose(self, budget: SearchBudget, folders: FaultFolders) -> None:
        pairs = zip(self.checks, self.evidence.calls, strict=True)
        found_by = {id(located): check for check, result in pairs for located in result.findings.located}
        with self._counting():
            self.evidence.diagnoses = [
                found_by[id(located)].diagnose(located, budget, folders) for located in self.evidence.located
            ]

    @contextmanager
    def _counting(self) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.evidence.seconds += time.monotonic() - start
        self.evidence.probes = sum(check.prober.count for check in self.checks)


def identify(task: Task, pool: WorkerPool) -> Environment | None:
    """Also starts the task's workers, side by side."""
    setup = task.setup
    pool.worker("baseline", setup.baseline, setup.device).start()
    if task.source.loader and not task.captured:
        pool.worker("capture", task.capturing, setup.device).start()
    answer = pool.ask("candidate", task.candidate, setup.device, Identify(), setup.deadlines)
    return None if isinstance(answer, Failure) else answer


def missing_paddle(python: str, results: Results, tasks: Sequence[Task]) -> str | None:
    """Why the base's interpreter is of no use, if it is. A run in which nothing fails never asks it."""
    if results.base_environment or not tasks:
        return None
    setup = tasks[0].setup
    with suppress(Stopped), open_pool(python) as pool:
        answer = pool.ask("baseline", setup.baseline, "cpu", Identify(), setup.deadlines)
        return answer.message if isinstance(answer, Failure) else None
    return None


@contextmanager
def checking(task: Task, pool: WorkerPool, budget: SearchBudget) -> Iterator[list[RowCheck]]:
    """One entry for each row. The capture lasts until the block ends."""
    folder = pool.new_folder()
    try:
        start = time.monotonic()
        notes = flag_warnings(task.model.env | task.model.baseline_env | task.model.candidate_env)
        failure = unavailable(task, pool) or capture(task, pool, folder, notes)
        share = (time.monotonic() - start) / len(task.rows)
        rows = [
            RowCheck(RowEvidence(task.spec(name), failure, notes=list(notes), seconds=share))
            for name in task.rows
        ]
        graphs = cache(read_graph)
        for call in [] if failure else read_calls(task.captured or folder):
            row = rows[call.row]
            call.training = call.training and task.may_train
            row.calls.append(call)
            if not row.has_given_up_on(call):
                row.add(CallCheck(task, pool, graphs(call.folder), call), budget)
        yield rows
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def unavailable(task: Task, pool: WorkerPool) -> Failure | None:
    setup = task.setup
    return pool.ask("candidate", task.candidate, setup.device, CheckPipeline(task.candidate), setup.deadlines)


def capture(task: Task, pool: WorkerPool, folder: Path, notes: list[str]) -> Failure | None:
    if task.captured:
        return None
    if not task.source.loader:
        return capture_script(task, pool, folder, notes)
    setup = task.setup
    failure = pool.ask("capture", task.capturing, setup.device, task.capture_request(folder), setup.deadlines)
    if failure and failure.blames_pipeline:
        message = f"The model could not be captured, before any compiler ran: {failure.message}"
        return Failure(failure.kind, message, failure.log)
    return failure
