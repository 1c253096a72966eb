"""Checks one task on one Paddle build: capture it, then judge each of its rows."""

from __future__ import annotations

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from ..core.obsolete_flags import flag_warnings
from ..core.results import Environment, ModelResult
from ..core.rows import Outcome, distinct_faults, fill_row
from ..core.runs import Failure
from ..wire.capture_files import Call, read_calls, read_graph
from ..wire.requests import CheckPipeline, Identify
from .call_check import CallCheck, FaultFolders
from .script_capture import capture_script
from .search_budget import SearchBudget
from .tasks import Task
from .worker_pool import WorkerPool


@dataclass
class Checked:
    row: ModelResult
    checks: list[CallCheck] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    # Every call that was captured for the row, examined or not.
    calls: list[Call] = field(default_factory=list)
    out_of_memory: bool = False

    @property
    def all_located(self) -> bool:
        failing = [outcome for outcome in self.outcomes if outcome.gravity > 1]
        return bool(failing) and all(outcome.findings.rest_passes for outcome in failing)

    def diagnose(self, budget: SearchBudget, folders: FaultFolders) -> None:
        start = time.monotonic()
        for located in distinct_faults(self.outcomes):
            pairs = zip(self.checks, self.outcomes, strict=True)
            check = next(e for e, outcome in pairs if any(located is f for f in outcome.findings.located))
            self.row.notes += [n for n in check.diagnose(located, budget, folders) if n not in self.row.notes]
        self.row.probes = sum(check.prober.count for check in self.checks)
        self.row.seconds += time.monotonic() - start


def identify(task: Task, pool: WorkerPool) -> Environment | None:
    """Also starts the task's workers, side by side."""
    setup = task.setup
    pool.worker("baseline", setup.baseline, setup.device).start()
    if task.kind != "script" and not task.captured:
        pool.worker("capture", task.capturing, setup.device).start()
    answer = pool.ask("candidate", task.candidate, setup.device, Identify(), setup.deadlines)
    return answer if isinstance(answer, Environment) else None


@contextmanager
def checking(task: Task, pool: WorkerPool, budget: SearchBudget) -> Iterator[list[Checked]]:
    """One entry for each row. The capture lasts until the block ends."""
    folder = pool.new_folder()
    try:
        start = time.monotonic()
        notes = flag_warnings(task.model.env | task.model.baseline_env | task.model.candidate_env)
        failure = unavailable(task, pool) or capture(task, pool, folder, notes)
        share = (time.monotonic() - start) / len(task.rows)
        checked = (
            [failed(task, name, failure) for name in task.rows]
            if failure
            else judge(task, pool, folder, budget)
        )
        for entry in checked:
            entry.row.seconds += share
            entry.row.notes += notes
        yield checked
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def unavailable(task: Task, pool: WorkerPool) -> Failure | None:
    setup = task.setup
    answer = pool.ask(
        "candidate", task.candidate, setup.device, CheckPipeline(task.candidate), setup.deadlines
    )
    return answer if isinstance(answer, Failure) else None


def capture(task: Task, pool: WorkerPool, folder: Path, notes: list[str]) -> Failure | None:
    if task.captured:
        return None
    if task.kind == "script":
        return capture_script(task, pool, folder, notes)
    setup = task.setup
    answer = pool.ask("capture", task.capturing, setup.device, task.capture_request(folder), setup.deadlines)
    if not isinstance(answer, Failure):
        return None
    if not answer.blames_pipeline:
        return answer
    return Failure(
        answer.kind, f"The model could not be captured, before any compiler ran: {answer.message}", answer.log
    )


def failed(task: Task, name: str, failure: Failure) -> Checked:
    row = task.row(name, "not_compiled" if failure.kind == "unavailable" else "error", failure.message)
    row.log_tail = failure.log or None
    return Checked(row, out_of_memory=failure.kind == "memory")


def judge(task: Task, pool: WorkerPool, folder: Path, budget: SearchBudget) -> list[Checked]:
    calls, graphs = read_calls(task.captured or folder), cache(read_graph)
    found = []
    for place, name in enumerate(task.rows):
        start = time.monotonic()
        checked = Checked(task.row(name, "error", "The model never ran a to_static program."))
        checked.calls = [call for call in calls if call.row == place]
        for call in checked.calls:
            call.training = call.training and task.may_train
            pairs = zip(checked.checks, checked.outcomes, strict=True)
            # A graph that failed at one step has nothing more to say at the next.
            if not any(e.call.folder == call.folder and outcome.gravity > 2 for e, outcome in pairs):
                check = CallCheck(task, pool, graphs(call.folder), call)
                checked.checks.append(check)
                checked.outcomes.append(check.examine(budget))
        if checked.outcomes:
            _fill(checked, task)
        checked.row.seconds = time.monotonic() - start
        found.append(checked)
    return found


def _fill(checked: Checked, task: Task) -> None:
    row, first = checked.row, checked.checks[0]
    row.mode = "train" if any(call.training for call in checked.calls) else "eval"
    row.input_shapes = [list(stored.shape) for stored in first.call.inputs(first.graph)]
    row.probes = sum(check.prober.count for check in checked.checks)
    fill_row(row, checked.outcomes, task.known)
    failures = (outcome.judgement.failure for outcome in checked.outcomes)
    checked.out_of_memory = any(failure and failure.kind == "memory" for failure in failures)
    if (
        task.model.amp
        and row.verdict == "pass"
        and not any(e.computes_in_half_precision for e in checked.checks)
    ):
        row.status, row.known = "error", False
        row.message = (
            "amp is set, but the program holds no half-precision op: AMP needs a GPU. Remove amp here."
        )
