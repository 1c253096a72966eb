"""Sends one case, or a few that fail only together, through `run_task`, and gives their row the result."""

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
# Plain kernels that fail by chance must not look like a change that broke them.
REPEATS = 3


@dataclass(frozen=True)
class CaseRun:
    """What `run_task` found in one program of cases."""

    result: CaseResult
    # The check that decided its status.
    deciding: Check
    statuses: Collection[Status]
    compile_stats: CompileStats
    fixed: Sequence[Fault]
    notes: Sequence[str]
    probes: int
    # Either side crashed or hung on it.
    stopped: bool
    used_base: bool


def run_cases(row: SharedRow, job: Job, entries: Sequence[Entry], depth: Depth) -> CaseRun:
    """Run the cases as one program. The row itself is left as it is."""
    with run_task(row.task.of_cases(entries), job, depth, row.seen) as (run,):
        calls = run.calls
        outcome = outcome_of(calls, run.checks)
        deciding = decide(run.checks)
        comparisons_of_calls = [checked.comparison for checked in calls]
        compile_stats = next(
            (
                comparisons_of_call.compile_stats
                for comparisons_of_call in comparisons_of_calls
                if comparisons_of_call.compile_stats.switched_on
            ),
            CompileStats(),
        )
        result = CaseResult(entries[0].names, outcome)
        if outcome == "passed" and (reason := _missed_schedule(row.task, entries[0], compile_stats)):
            result = replace(result, outcome="unsupported", reason=reason)
        elif outcome in ("passed", "failed"):
            unlocated = unlocated_faults(calls, run.result) if depth > Depth.COMPARE else ()
            faults = [*run.result.faults, *(in_cases(fault, entries) for fault in unlocated)]
            culprits = {bare_name(fault.op) for fault in faults if fault.op}
            result = replace(
                result,
                faults=faults,
                comparisons=[
                    found
                    for comparisons_of_call in comparisons_of_calls
                    for found in comparisons_of_call.tensors
                ],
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
            {comparisons_of_call.status for comparisons_of_call in comparisons_of_calls},
            compile_stats,
            run.result.mended,
            [*compile_stats.notes, *run.diagnosed.notes],
            run.result.probes,
            stopped=any(comparisons_of_call.failure for comparisons_of_call in comparisons_of_calls),
            used_base=run.result.base_status is not None,
        )


def faults_together(
    row: SharedRow, run: CaseRun, entries: Sequence[Entry], own: Collection[Fault], seen: str
) -> list[Fault]:
    """Return the faults of cases that fail in one program. `own` are the faults that they have alone."""
    found = run.result.faults
    faults = [fault for fault in found if not any(key_of(fault).matches(key_of(other)) for other in own)]
    if found and not faults:
        # One case's own fault spoils another. Only an entry that lists cases can hold for that.
        listed = [entry for entry in row.task.of_cases(entries).known if entry.cases]
        excusing = row.task.model.excuse_base_faults
        return [
            replace(fault, known_reason=expected_because(fault, first_match(listed, fault), excusing))
            for fault in found
        ]
    # The reference may fail on them together too, and rounding may explain a difference.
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
        # It is no case of the row's own, so it adds to no count.
        return replace(shown, edge=edge, occurrences=0, case_labels=[], sizes={})
    return None


def broken_by_change(row: SharedRow, job: Job, plan: Plan, unsupported: CaseResult) -> CaseResult | None:
    """Return an unsupported case as failed if it passes on the base. The change has broken its reference."""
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
    """An op that a compiler of kernels left to plain ones has not tested it."""
    ops = {bare_name(op) for entry in entries for op in entry.built.ops}
    return ops.difference(op.rpartition(".")[2].rstrip("_") for op in compile_stats.plain_ops)


def _missed_schedule(task: Task, entry: Entry, compile_stats: CompileStats) -> str | None:
    """A schedule case tests its regime only if the compiler made the kernel that the regime is about."""
    if not (isinstance(entry.plan, SchedulePlan) and task.candidate.kind.caches_kernels):
        return None
    if left := REDUCTIONS.intersection(map(bare_name, compile_stats.plain_ops)):
        return f"{task.candidate.name} left its {min(left)} to a plain kernel"
    return None if compile_stats.cinn_kernels else f"{task.candidate.name} made no kernel for it"


def _compare_plan(row: SharedRow, job: Job, plan: Plan) -> CaseRun | None:
    """Return None when this Paddle cannot build the case."""
    entry = _built(row.task, job, plan)
    return run_cases(row, job, [entry], Depth.COMPARE) if entry else None


def _built(task: Task, job: Job, plan: Plan) -> Entry | None:
    built = build_cases([plan], task, job.pool)
    return Entry(plan, built[0]) if isinstance(built, list) and isinstance(built[0], BuiltCase) else None
