"""Builds the one row of a model that is made of cases: `ops`, `generated` or `calls`.

Its cases are checked in batches, by several jobs and shards. Each batch gives a part of the row, and parts
join in any order. The row holds each distinct fault once, and its status follows from its faults and counts
alone.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from ..checks import Check, decide, lets_pass, outcomes, passed, unresolved
from ..code.diff import join_diffs
from ..compare.tensors import TensorComparison, tolerance_used
from ..faults.classify import status_on_base
from ..faults.error_size import largest_by_place
from ..faults.key import greatest, key_of
from ..faults.known_failures import place_in_series
from ..faults.triage import ranked
from ..pipelines import PIPELINES
from ..results import CaseCounts, Fault, ModelResult, Outcome, Series, UnsupportedCases, Verdict, status_of
from .model_row import CallResult, RowSpec
from .row_result import unresolved_row, with_new_errors

# If a larger share of the cases is unsupported, something else is wrong, and the row cannot pass.
MAX_UNSUPPORTED = 0.5
# The baseline may fail on a few unusual cases. If it fails on this many cases of an op, and no case of that
# op was compared, the op is broken in the baseline.
MIN_BROKEN = 3
MAX_REASONS = 40
MAX_REASON_LENGTH = 160
OTHER_REASONS = "other reasons"
# The row as a whole makes these checks, and its cases make the others.
ROW_CHECKS = ("compiled", "speed", "cases")


@dataclass(frozen=True)
class CaseResult:
    """A case is `unsupported` when plain Paddle gives no reference. It then neither passes nor fails."""

    # The names of the case. The first name is its label.
    names: Sequence[str]
    outcome: Literal["passed", "failed", "unsupported", "unresolved"]
    faults: Sequence[Fault] = ()
    comparisons: Sequence[TensorComparison] = ()
    checks: Mapping[str, Outcome] = field(default_factory=dict)
    # The bare names of the ops that it tested.
    exercised: Collection[str] = ()
    # For a case that was not compared: why, and whether eager mode ran it while the baseline did not.
    reason: str = ""
    breaks_baseline: bool = False
    # For an unresolved case: the message of its row, which cannot pass.
    problem: str | None = None

    @property
    def verdict(self) -> Verdict:
        return "pass" if self.outcome == "passed" else "fail" if self.outcome == "failed" else "error"


def outcome_of(
    calls: Sequence[CallResult], checks: Sequence[Check]
) -> Literal["passed", "failed", "unsupported", "unresolved"]:
    """Return the outcome of a case that went through the stages as a model."""
    deciding = decide(checks)
    if any(call.is_wrong for call in calls):
        return "failed"
    if lets_pass(deciding):
        return "passed"
    return "unsupported" if deciding.by_reference else "unresolved"


def unlocated_faults(calls: Sequence[CallResult], row: ModelResult) -> Iterator[Fault]:
    """Yield one more fault for each call whose located faults do not explain its failure.

    This keeps such a case from passing as a known failure.
    """
    on_base: Literal["pass"] | None = "pass" if status_on_base(row.base_status) == "pass" else None
    for call in calls:
        is_explained = call.agrees or call.findings.rest_passes or call.comparison.by_reference
        if not is_explained and all(found.fault.op for found in call.findings.located):
            message = " ".join([call.comparison.message or "", *call.findings.notes]).strip()
            unstable = call.comparison.status == "unstable"
            yield Fault(None, None, [], message=message, minimal=False, unstable=unstable, on_base=on_base)


def part_of_row(spec: RowSpec, results: Sequence[CaseResult], watched: Collection[str]) -> ModelResult:
    """Return what these cases add to their row. `watched` names those whose own verdicts are asked for."""
    counts = CaseCounts(halted=next((result.problem for result in results if result.problem), None))
    for result in results:
        counts.passed += result.outcome == "passed"
        counts.failed += result.outcome == "failed"
        counts.again |= {name: result.verdict for name in result.names if name in watched}
        if result.verdict == "error":
            counts.set_aside.append(UnsupportedCases(result.reason[:MAX_REASON_LENGTH], 1, result.names[0]))
        if name := place_in_series(result.names[0])[0]:
            series = counts.series.setdefault(name, Series())
            series.judged += result.verdict != "error"
            series.broken += result.breaks_baseline
    comparisons = [found for result in results for found in result.comparisons]
    # A failed case stops at its fault. The checks that it did not reach must not make the row unresolved.
    made = (entry for result in results for entry in result.checks.items() if entry[1] != "unresolved")
    return replace(
        unresolved_row(spec, "missing", ""),
        cases=counts,
        checks=outcomes(made),
        tensors=sum(len({found.tensor for found in result.comparisons}) for result in results),
        max_abs_error=greatest(*(found.max_abs_error for found in comparisons)),
        max_rel_error=greatest(*(found.max_rel_error for found in comparisons)),
        tolerance_used=tolerance_used(comparisons),
    ).with_faults([fault for result in results for fault in result.faults])


def dedup_key(fault: Fault) -> Hashable:
    """Return the deduplication key. Known and pre-existing failures are listed separately from new ones.

    So are the faults that vary, since `accept` excuses more in their cases than in steady cases.
    """
    return (
        key_of(fault),
        fault.known_reason,
        fault.on_base,
        fault.unstable,
        fault.unstable and fault.in_a_pack,
    )


def case_size(fault: Fault) -> tuple[int, int, list[str]]:
    """Return a sort key for the size of a fault's case: first its lines, then its numbers."""
    return len(fault.case), fault.case_elements, fault.case


def join_parts(parts: Sequence[ModelResult]) -> ModelResult:
    """Join the parts of a row. The result has no final status until `settle` gives it one."""
    counts = [part.cases for part in parts if part.cases]
    faults = _distinct(fault for part in parts for fault in part.faults)
    halted = next((part for part in parts if part.cases and part.cases.halted), None)
    selected = sum(count.selected_here for count in counts)
    made = (entry for part in parts for entry in part.checks.items() if entry[0] not in ROW_CHECKS)
    cases = CaseCounts(
        total=max((count.total - count.selected_here for count in counts), default=0) + selected,
        selected_here=selected,
        planned=sum(count.planned for count in counts),
        passed=sum(count.passed for count in counts),
        failed=sum(count.failed for count in counts),
        set_aside=_by_reason(entry for count in counts for entry in count.set_aside),
        again={label: verdict for count in counts for label, verdict in count.again.items()},
        halted=halted.cases.halted if halted and halted.cases else None,
        series=_joined_series(counts),
    )
    return replace(
        parts[0],
        status=halted.status if halted else "missing",
        log_tail=halted.log_tail if halted else None,
        cases=cases,
        checks=outcomes(made),
        base_diff=join_diffs(part.base_diff for part in parts),
        first_failing_op=faults[0] if faults else None,
        other_faults=faults[1:],
        max_abs_error=greatest(*(part.max_abs_error for part in parts)),
        max_rel_error=greatest(*(part.max_rel_error for part in parts)),
        tolerance_used=greatest(*(part.tolerance_used for part in parts)),
        mended=_distinct(fault for part in parts for fault in part.mended),
        probes=sum(part.probes for part in parts),
        tensors=sum(part.tensors or 0 for part in parts),
        rewrites=sum(part.rewrites or 0 for part in parts),
        notes=list(dict.fromkeys(note for part in parts for note in part.notes)),
        seconds=sum(part.seconds for part in parts),
    )


def join_shards(parts: Sequence[ModelResult]) -> ModelResult:
    """Join the shards of a row, and give it its status. The cases of a lost shard count as missing."""
    row = join_parts(parts)
    assert row.cases
    everywhere = [
        op for op in row.fixed_known_failures if all(op in part.fixed_known_failures for part in parts)
    ]
    return settle(replace(row, cases=replace(row.cases, planned=row.cases.total)), everywhere)


def settle(row: ModelResult, unseen_known: Sequence[str] = ()) -> ModelResult:
    """Give a joined row its status. A new fault fails it, however little else was compared.

    `unseen_known` are the ops of the known failures that no fault matched.
    """
    first = row.first_failing_op
    own_checks = [_cases_check(row), _compiled_check(row)]
    deciding = decide([*([_failed_check(first)] if first else []), *own_checks])
    row = replace(
        row,
        status=deciding.status or "error",
        known=deciding.expected,
        message=deciding.reason,
        on_base=None,
        base_status=None,
        checks=outcomes([*row.checks.items(), *((check.name, check.outcome) for check in own_checks)]),
        fixed_known_failures=list(unseen_known) if lets_pass(deciding) else [],
    )
    if not (first and deciding.outcome == "failed"):
        return row
    halted = [row.cases.halted] if row.cases and row.cases.halted else []
    return replace(
        with_new_errors(row),
        notes=list(dict.fromkeys([*row.notes, *halted])),
        mismatch=first.mismatch,
        on_base=first.on_base,
        base_status={"pass": "pass", "fail": row.status, None: None}[first.on_base],
    )


def _failed_check(first: Fault) -> Check:
    """Return the failed check of a row, from its first fault.

    A row lists its new faults first, so the first fault is expected only if all of them are.
    """
    status = "unstable" if first.unstable else status_of(first.symptom)
    return Check("results", "failed", None, status, expected=first.known_reason is not None)


def _cases_check(row: ModelResult) -> Check:
    """Return the check on whether enough cases were compared for a pass."""
    cases = row.cases
    assert cases
    if cases.halted:
        return Check(
            "cases", "unresolved", cases.halted, "not_compiled" if row.status == "not_compiled" else "error"
        )
    if cases.finished < cases.planned:
        message = f"The run ended after {cases.finished:,} of its {cases.planned:,} cases."
        return Check("cases", "unresolved", message, "missing")
    # One shard's share may be just the op that this machine cannot run, so the limits hold for the whole row.
    is_whole = cases.planned >= cases.total
    if cases.unsupported == cases.finished or (
        is_whole and cases.unsupported > MAX_UNSUPPORTED * cases.finished
    ):
        most_common = f" The most common reason: {cases.set_aside[0].reason}" if cases.set_aside else ""
        message = f"{cases.unsupported:,} of its {cases.finished:,} cases could not be compared.{most_common}"
        return unresolved("cases", message)
    lost = [
        name for name, series in cases.series.items() if series.broken >= MIN_BROKEN and not series.judged
    ]
    if lost and is_whole:
        return unresolved(
            "cases",
            f"Eager mode runs the cases `{lost[0]}/*`, but the baseline fails on them, so none was compared. "
            "Give the run a base Paddle to see whether the change broke them, or name them under `skip`.",
        )
    return passed("cases")


def _compiled_check(row: ModelResult) -> Check:
    """Return the check on whether the candidate compiled anything, where its pipeline must do so."""
    kind = PIPELINES.get(row.candidate or "")
    if kind and kind.must_rewrite and not row.rewrites:
        message = f"{kind.name} compiled no kernel for any case, so their agreement proves nothing."
        return Check("compiled", "unresolved", message, "not_compiled")
    return passed("compiled")


def _distinct(faults: Iterable[Fault]) -> list[Fault]:
    """Return each distinct fault once, with its smallest case, in the order of the report."""
    found: dict[Hashable, Fault] = {}
    for fault in faults:
        if earlier := found.get(dedup_key(fault)):
            fault = replace(
                min(earlier, fault, key=lambda copy: (not copy.paths, case_size(copy))),
                occurrences=earlier.occurrences + fault.occurrences,
                case_labels=list(dict.fromkeys([*earlier.case_labels, *fault.case_labels])),
                edge=earlier.edge or fault.edge,
                in_a_pack=earlier.in_a_pack or fault.in_a_pack,
                sizes=largest_by_place([earlier.sizes, fault.sizes]),
                largest_error=greatest(earlier.largest_error, fault.largest_error),
            )
        found[dedup_key(fault)] = fault
    return ranked(
        sorted(found.values(), key=lambda fault: (-(fault.largest_error or 0), repr(key_of(fault))))
    )


def _joined_series(counts: Iterable[CaseCounts]) -> dict[str, Series]:
    """Join the counts of each series of cases over the parts of a row."""
    found: dict[str, Series] = {}
    for name, more in (pair for count in counts for pair in count.series.items()):
        if old := found.get(name):
            more = Series(max(old.drawn, more.drawn), old.judged + more.judged, old.broken + more.broken)
        found[name] = more
    return found


def _by_reason(entries: Iterable[UnsupportedCases]) -> list[UnsupportedCases]:
    """Add up the unsupported cases by reason, the most common first.

    Reasons beyond `MAX_REASONS` share one entry.
    """
    found: dict[str, UnsupportedCases] = {}
    for entry in entries:
        reason = entry.reason if entry.reason in found or len(found) < MAX_REASONS else OTHER_REASONS
        found.setdefault(reason, UnsupportedCases(reason, 0, entry.example)).count += entry.count
    return sorted(found.values(), key=lambda entry: -entry.count)
