"""Runs a task through all the stages. Models, scripts and cases use this path, on both head and base."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from enum import IntEnum

from ...core.checks import Check
from ...core.code.diff import ProgramDiff
from ...core.compare.probe import Prober
from ...core.results import ModelResult
from ...core.rows.coverage import exercised_ops
from ...core.rows.model_row import ledger
from ...core.rows.plotted_errors import subgraph_errors
from ...core.rows.row_result import build_row, with_fixed_known_failures
from ..artifacts.output_folder import clear_row_folder, keep_log, row_folder
from ..planning.tasks import Task
from .capture import CapturedRow, capture, identify
from .classify import Classification, classify
from .code_diff import diff_row, keep_diffs
from .compare import GraphChecks, compare
from .diagnose import Diagnosed, SeenFaults, diagnose
from .job import Done, Job, RunPlan
from .reduce import reduce
from .timing import UNTIMED, time_row
from .train import train, with_first_wrong_step
from .validate import Checked, validate


class Depth(IntEnum):
    """How far `run_task` follows a row."""

    # Every check is made, and no fault is searched for. The base's Paddle needs no more.
    COMPARE = 1
    # The row gets its verdict from the numerical checks, and its faults are located and classified.
    CLASSIFY = 2
    # Each fault is diagnosed too, the compiled code is compared with the base's, and the row is timed.
    FULL = 3


@dataclass(frozen=True)
class RowRun:
    """A finished row. Its replays can be run again until the `with` block of `run_task` ends."""

    captured: CapturedRow
    calls: Sequence[Checked]
    classified: Classification
    diagnosed: Diagnosed
    checks: Sequence[Check]
    result: ModelResult
    diffs: Sequence[ProgramDiff]


@contextmanager
def run_task(
    task: Task, job: Job, depth: Depth = Depth.FULL, seen: SeenFaults | None = None
) -> Iterator[list[RowRun]]:
    """Take each row of a task through the stages. `seen` is shared by the cases of one row."""
    plan = job.plan
    seen = seen or SeenFaults()
    searches = depth >= Depth.CLASSIFY
    is_full = depth == Depth.FULL
    rows = []
    with capture(task, job.pool, seen.blames) as captured_rows, _Base(task, job.on_base(), seen) as base:
        for captured in captured_rows:
            start = time.monotonic()
            spec = captured.result.spec

            validations = validate(captured)
            comparisons = compare(validations, past_failures=not searches)
            training = train(captured, _checks_in(comparisons), plan.budget)
            comparisons += training.comparisons
            calls = _checks_in(comparisons)
            diffs = diff_row(captured, calls, base.captured, job) if is_full else []

            needs_base = plan.base_for_all or _may_differ_from_base(calls, diffs)
            base_row = base.row(spec.name) if needs_base and searches else None
            base_calls = base_row.calls if base_row else []
            if searches:
                calls = reduce(comparisons, base_calls, plan.budget, seen.blames)
            classified = classify(spec, calls, base_calls, plan.budget)

            diagnosed = Diagnosed(classified.faults)
            if is_full:
                if task.test_prefix:
                    _clear_folder(plan, spec.name)
                diagnosed = diagnose(captured, classified.findings, base_calls, plan, seen)
            seconds = captured.seconds + time.monotonic() - start
            timing = time_row(captured, calls, base.captured, job) if is_full else UNTIMED

            base_result = base_row.result if base_row else None
            probers = _probers(captured, calls)
            checks = ledger(captured.result, calls, timing.check)
            result = build_row(captured.result, calls, checks, diagnosed.faults, base_result)
            result = replace(
                result,
                mended=list(classified.fixed),
                speed=timing.speed,
                loss_curve=with_first_wrong_step(training.curve, calls),
                notes=list(dict.fromkeys([*result.notes, *diagnosed.notes, *timing.notes])),
                probes=sum(prober.count for prober in probers),
                subgraph_errors=subgraph_errors(error for prober in probers for error in prober.measured),
                seconds=seconds,
            )
            rows.append(RowRun(captured, calls, classified, diagnosed, checks, result, diffs))
        yield rows


def run_model(task: Task, job: Job, depth: Depth = Depth.FULL) -> Done:
    """Run a model that is not made of cases, and keep its log and its code diffs in the output folder."""
    plan = job.plan
    for name in task.rows:
        _clear_folder(plan, name)
    with job.working_on(task):
        environment = identify(task, job.pool)
        with run_task(task, job, depth) as rows:
            results = [
                replace(row.result, base_diff=keep_diffs(row.diffs, row_folder(plan.out, row.result.name)))
                for row in rows
            ]
            calls = [checked for row in rows for checked in row.calls]
            exercised = {op for checked in calls for op in exercised_ops(checked.replay.extractor, checked)}
            failures = [check.failure for row in rows for check in row.checks if check.failure]
        base_environment = identify(task, job.base_pool) if job.base_pool else None
    keep_log(row_folder(plan.out, task.rows[0]), job.pool.log)
    return Done(
        with_fixed_known_failures(results, [task.spec(row.name) for row in results]),
        environment,
        base_environment,
        any(failure.kind == "memory" for failure in failures),
        frozenset(exercised),
    )


def _clear_folder(plan: RunPlan, row: str) -> None:
    """Delete a row's earlier files, and stop sharing them with other rows."""
    folder = row_folder(plan.out, row)
    clear_row_folder(folder)
    plan.shared.forget(folder)


def _checks_in(comparisons: Sequence[GraphChecks]) -> list[Checked]:
    """Return the finished checks of all the graphs as one list."""
    return [checked for graph_checks in comparisons for checked in graph_checks.done]


def _may_differ_from_base(calls: Sequence[Checked], diffs: Sequence[ProgramDiff]) -> bool:
    """Return whether the row should also run on the base.

    A failing row may have failed there too. A row with changed code and results may have been fixed.
    """
    has_changed = any(diff.code_changed and diff.results_changed for diff in diffs)
    return has_changed or any(checked.is_wrong for checked in calls)


def _probers(captured: CapturedRow, calls: Sequence[Checked]) -> list[Prober]:
    """Return the probers of the checked replays and of the second input sets."""
    replays = {*(checked.replay for checked in calls), *(replay.second for replay in captured.replays)}
    return [replay.prober for replay in replays if replay]


class _Base(ExitStack):
    """Runs the same task on the base's Paddle, but only when a stage needs its capture or its result."""

    def __init__(self, task: Task, job: Job | None, seen: SeenFaults) -> None:
        super().__init__()
        self._task = task
        self._job = job
        self._seen = seen
        self._captured: list[CapturedRow] | None = None
        self._rows: list[RowRun] | None = None

    def captured(self, name: str) -> CapturedRow | None:
        """Return the base's capture of the named row, or None if there is none."""
        return next((row for row in self._capture() if row.name == name), None)

    def row(self, name: str) -> RowRun | None:
        """Return the base's run of the named row, or None. The task runs on first use."""
        if self._rows is None and self._job:
            first = self._capture()[0]
            task = self._task if first.result.failure else replace(self._task, captured=first.folder)
            self._rows = self.enter_context(run_task(task, self._job, Depth.COMPARE, self._seen))
        return next((row for row in self._rows or () if row.result.name == name), None)

    def _capture(self) -> list[CapturedRow]:
        """Capture the task on the base once, and return its rows. With no base, return no rows."""
        if self._captured is None and self._job:
            self._captured = self.enter_context(capture(self._task, self._job.pool))
        return self._captured or []
