"""Runs one case, or a few that fail only together, through `run_task`, and returns the result."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from ...cases.case import BuiltCase
from ...cases.edges import find_edge
from ...cases.plans import Plan
from ...cases.schedule_plans import SchedulePlan
from ...core.checks import Check, decide
from ...core.compare.comparison import LOST_IN_NOISE, NOTHING_COMPARED
from ...core.compare.runs import CompileStats
from ...core.compare.shrink import OutOfTime
from ...core.faults.classify import expected_because
from ...core.faults.key import key_of
from ...core.faults.known_failures import first_match
from ...core.names import without_numbers
from ...core.results import Fault, Status, status_of
from ...core.rows.case_row import CaseResult, dedup_key, outcome_of, unlocated_faults
from ...core.rows.coverage import bare_name
from ..planning.case_program import Entry, in_cases
from ..planning.tasks import Task
from ..stages.job import Job
from ..stages.run_task import Depth, run_task
from .building import build_cases
from .shared_row import SharedRow

REASONS = {
    NOTHING_COMPARED: "its results are empty, zero or all NaN, so they agree whatever the compiler does",
    LOST_IN_NOISE: "its results are lost in rounding noise",
}
REDUCTIONS = {"all", "any", "argmax", "argmin", "max", "mean", "min", "prod", "sum", "variance"}
# A case is rerun this often, so that a chance failure of plain kernels is not blamed on the change.
REPEATS = 3


@dataclass(frozen=True)
class CaseRun:
    """What `run_task` found in one program of cases."""

    result: CaseResult
    # The check that decided the program's status.
    deciding: Check
    statuses: Collection[Status]
    compile_stats: CompileStats
    fixed: Sequence[Fault]
    notes: Sequence[str]
    probes: int
    # Whether either side crashed or hung on the program.
    stopped: bool
    used_base: bool


def run_cases(row: SharedRow, job: Job, entries: Sequence[Entry], depth: Depth) -> CaseRun:
    """Run the cases as one program, and return the result. This does not change `row`."""
    task = row.task.of_cases(entries)
    with run_task(task, job, depth, row.seen) as (run,):
        calls = run.calls
        outcome = outcome_of(calls, run.checks)
        deciding = decide(run.checks)
        comparisons = [checked.comparison for checked in calls]
        compile_stats = next(
            (comparison.compile_stats for comparison in comparisons if comparison.compile_stats.switched_on),
            CompileStats(),
        )
        result = CaseResult(entries[0].names, outcome)
        if outcome == "passed" and (reason := _missed_schedule(row.task, entries[0], compile_stats)):
            result = replace(result, outcome="unsupported", reason=reason)
        elif outcome in ("passed", "failed"):
            unlocated = unlocated_faults(calls, run.result) if depth > Depth.COMPARE else ()
            faults = [*run.result.faults, *(_of_whole_program(task, fault) for fault in unlocated)]
            culprits = {bare_name(fault.op) for fault in faults if fault.op}
            result = replace(
                result,
                faults=faults,
                comparisons=[found for comparison in comparisons for found in comparison.tensors],
                checks=run.result.checks,
                exercised=culprits if faults else exercised(entries, compile_stats),
            )
        else:
            differs = any(checked.difference for checked in calls)
            reason = REASONS.get(str(deciding.reason)) or without_numbers(str(deciding.reason))
            result = replace(
                result,
                reason=f"{row.task.model.baseline} disagrees with eager mode, and with itself"
                if differs
                else reason,
                breaks_baseline=outcome == "unsupported" and (differs or deciding.failure is not None),
            )
        return CaseRun(
            result,
            deciding,
            {comparison.status for comparison in comparisons},
            compile_stats,
            run.result.mended,
            [*compile_stats.notes, *run.diagnosed.notes],
            run.result.probes,
            stopped=any(comparison.failure for comparison in comparisons),
            used_base=run.result.base_status is not None,
        )


def _of_whole_program(task: Task, fault: Fault) -> Fault:
    """Return a fault that was not located, with all the ops of its cases, and with why it is expected."""
    ops = [op for entry in task.program for op in entry.built.ops]
    known_reason = expected_because(fault, first_match(task.known, fault), excuse_base_faults=False)
    return replace(in_cases(fault, task.program), slice=ops, known_reason=known_reason)


def faults_together(
    row: SharedRow, run: CaseRun, entries: Sequence[Entry], own: Collection[Fault], seen: str
) -> list[Fault]:
    """Return the faults of cases that fail in one program. `own` are the faults that they have alone."""
    found = run.result.faults
    faults = [fault for fault in found if not any(key_of(fault).matches(key_of(other)) for other in own)]
    if found and not faults:
        # One case's own fault corrupts another case. Only a known failure that lists cases can match that.
        listed = [entry for entry in row.task.of_cases(entries).known if entry.cases]
        allows_pre_existing = row.task.model.excuse_base_faults
        return [
            replace(
                fault, known_reason=expected_because(fault, first_match(listed, fault), allows_pre_existing)
            )
            for fault in found
        ]
    # The reference may also fail on the cases together, or rounding may explain the difference.
    if faults or run.result.outcome == "unsupported" or "noise" in run.statuses:
        return faults
    return [in_cases(Fault(None, None, [], message=seen, minimal=False), entries)]


def with_edge(row: SharedRow, job: Job, entry: Entry, fault: Fault, depth: Depth) -> Fault | None:
    """Return a new fault of a schedule case with the size at which it starts, and the case at that size."""
    budget = job.plan.budget
    has_edge = any(other.edge and dedup_key(other) == dedup_key(fault) for other in row.row.faults)
    if not isinstance(entry.plan, SchedulePlan) or not fault.op or fault.known_reason or has_edge:
        return None

    def fails(plan: Plan) -> bool:
        """Return whether the plan's case fails with the fault's status. Raise OutOfTime if late."""
        if not budget.has_time():
            raise OutOfTime
        run = _compare_plan(row, job, plan)
        return bool(run and run.deciding.status == status_of(fault.symptom))

    with suppress(OutOfTime):
        with budget.spending():
            plan, edge = find_edge(entry.plan, entry.built.case, fails)
        smallest = _built(row.task, job, plan) if plan != entry.plan else None
        there = run_cases(row, job, [smallest], depth).result.faults if smallest else ()
        shown = next((other for other in there if dedup_key(other) == dedup_key(fault)), fault)
        # This case is not one of the row's planned cases, so it adds to no count.
        return replace(shown, edge=edge, occurrences=0, case_labels=[], sizes={})
    return None


def broken_by_change(row: SharedRow, job: Job, plan: Plan, unsupported: CaseResult) -> CaseResult | None:
    """Return an unsupported case as failed if it passes on the base, since the change broke its reference."""
    if not (base := job.on_base()):
        return None
    for _ in range(REPEATS):
        before = _compare_plan(row, base, plan)
        if not before or before.result.outcome != "passed":
            return None
        now = _compare_plan(row, job, plan)
        if now and now.result.outcome != "unsupported":
            return None
    if not (entry := _built(row.task, base, plan)):
        return None
    fault = Fault(
        entry.built.ops[-1],
        None,
        [],
        symptom="crash" if not now or now.stopped or now.deciding.failure else "values",
        on_base="pass",
        message=f"It passes on the base's Paddle, and with this one {unsupported.reason}",
        wrong_side="baseline",
    )
    known = first_match(row.task.of_cases([entry]).known, fault)
    fault = replace(in_cases(fault, [entry]), known_reason=expected_because(fault, known, False))
    return CaseResult(entry.names, "failed", [fault], checks={"eager": "failed"})


def exercised(entries: Sequence[Entry], compile_stats: CompileStats) -> set[str]:
    """Return the ops of the cases that tested the compiler, without those left to plain kernels."""
    ops = {bare_name(op) for entry in entries for op in entry.built.ops}
    return ops.difference(op.rpartition(".")[2].rstrip("_") for op in compile_stats.plain_ops)


def _missed_schedule(task: Task, entry: Entry, compile_stats: CompileStats) -> str | None:
    """Return why a schedule case did not get the kernel that it is meant to test, or None if it did."""
    if not (isinstance(entry.plan, SchedulePlan) and task.candidate.kind.caches_kernels):
        return None
    if left := REDUCTIONS.intersection(map(bare_name, compile_stats.plain_ops)):
        return f"{task.candidate.name} left its {min(left)} to a plain kernel"
    return None if compile_stats.cinn_kernels else f"{task.candidate.name} made no kernel for it"


def _compare_plan(row: SharedRow, job: Job, plan: Plan) -> CaseRun | None:
    """Build a case and compare it on both sides. Return None if this Paddle cannot build the case."""
    entry = _built(row.task, job, plan)
    return run_cases(row, job, [entry], Depth.COMPARE) if entry else None


def _built(task: Task, job: Job, plan: Plan) -> Entry | None:
    """Build the plan's case, or return None if this Paddle cannot build the case."""
    built = build_cases([plan], task, job.pool)
    return Entry(plan, built[0]) if isinstance(built, list) and isinstance(built[0], BuiltCase) else None
