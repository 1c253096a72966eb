"""Checks one task on one Paddle build: capture it, then judge each of its rows."""

from __future__ import annotations

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from ..core.flags import flag_warnings
from ..core.results import Environment, ModelResult
from ..core.rows import Outcome, distinct_faults, fill_row
from ..core.runs import Failure
from ..wire.capture import Call, read_calls, read_graph
from ..wire.messages import CheckPipeline, Identify
from .budget import Budget
from .examine import EvidenceFolders, Examination
from .lab import Lab
from .script import capture_script
from .tasks import Task


@dataclass
class Checked:
    row: ModelResult
    examinations: list[Examination] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    # Every call that was captured for the row, examined or not.
    calls: list[Call] = field(default_factory=list)
    out_of_memory: bool = False

    @property
    def all_located(self) -> bool:
        failing = [outcome for outcome in self.outcomes if outcome.gravity > 1]
        return bool(failing) and all(outcome.findings.rest_passes for outcome in failing)

    def diagnose(self, budget: Budget, folders: EvidenceFolders) -> None:
        start = time.monotonic()
        for located in distinct_faults(self.outcomes):
            pairs = zip(self.examinations, self.outcomes, strict=True)
            examination = next(
                e for e, outcome in pairs if any(located is f for f in outcome.findings.located)
            )
            self.row.notes += [
                n for n in examination.diagnose(located, budget, folders) if n not in self.row.notes
            ]
        self.row.probes = sum(examination.prober.count for examination in self.examinations)
        self.row.seconds += time.monotonic() - start


def identify(task: Task, lab: Lab) -> Environment | None:
    """Also starts the task's workers, side by side."""
    setup = task.setup
    lab.worker("baseline", setup.baseline, setup.device).start()
    if task.kind != "script" and not task.captured:
        lab.worker("capture", task.capturing, setup.device).start()
    answer = lab.ask("candidate", task.candidate, setup.device, Identify(), setup.deadlines)
    return answer if isinstance(answer, Environment) else None


@contextmanager
def checking(task: Task, lab: Lab, budget: Budget) -> Iterator[list[Checked]]:
    """One entry for each row. The capture lasts until the block ends."""
    folder = lab.new_folder()
    try:
        start = time.monotonic()
        notes = flag_warnings(task.model.env | task.model.baseline_env | task.model.candidate_env)
        failure = unavailable(task, lab) or capture(task, lab, folder, notes)
        share = (time.monotonic() - start) / len(task.rows)
        checked = (
            [failed(task, name, failure) for name in task.rows]
            if failure
            else judge(task, lab, folder, budget)
        )
        for entry in checked:
            entry.row.seconds += share
            entry.row.notes += notes
        yield checked
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def unavailable(task: Task, lab: Lab) -> Failure | None:
    setup = task.setup
    answer = lab.ask(
        "candidate", task.candidate, setup.device, CheckPipeline(task.candidate), setup.deadlines
    )
    return answer if isinstance(answer, Failure) else None


def capture(task: Task, lab: Lab, folder: Path, notes: list[str]) -> Failure | None:
    if task.captured:
        return None
    if task.kind == "script":
        return capture_script(task, lab, folder, notes)
    setup = task.setup
    answer = lab.ask("capture", task.capturing, setup.device, task.capture_request(folder), setup.deadlines)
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


def judge(task: Task, lab: Lab, folder: Path, budget: Budget) -> list[Checked]:
    calls, graphs = read_calls(task.captured or folder), cache(read_graph)
    found = []
    for place, name in enumerate(task.rows):
        start = time.monotonic()
        checked = Checked(task.row(name, "error", "The model never ran a to_static program."))
        checked.calls = [call for call in calls if call.row == place]
        for call in checked.calls:
            call.training = call.training and task.may_train
            pairs = zip(checked.examinations, checked.outcomes, strict=True)
            # A graph that failed at one step has nothing more to say at the next.
            if not any(e.call.folder == call.folder and outcome.gravity > 2 for e, outcome in pairs):
                examination = Examination(task, lab, graphs(call.folder), call)
                checked.examinations.append(examination)
                checked.outcomes.append(examination.examine(budget))
        if checked.outcomes:
            _fill(checked, task)
        checked.row.seconds = time.monotonic() - start
        found.append(checked)
    return found


def _fill(checked: Checked, task: Task) -> None:
    row, first = checked.row, checked.examinations[0]
    row.mode = "train" if any(call.training for call in checked.calls) else "eval"
    row.input_shapes = [list(stored.shape) for stored in first.call.inputs(first.graph)]
    row.probes = sum(examination.prober.count for examination in checked.examinations)
    fill_row(row, checked.outcomes, task.known)
    failures = (outcome.judgement.failure for outcome in checked.outcomes)
    checked.out_of_memory = any(failure and failure.kind == "memory" for failure in failures)
    if (
        task.model.amp
        and row.verdict == "pass"
        and not any(e.computes_in_half_precision for e in checked.examinations)
    ):
        row.status, row.known = "error", False
        row.message = (
            "amp is set, but the program holds no half-precision op: AMP needs a GPU. Remove amp here."
        )
