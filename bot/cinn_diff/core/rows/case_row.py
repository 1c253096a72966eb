"""Builds the one row of a model that is made of cases: `ops`, `generated` or `calls`.

Its cases are checked in batches, by several jobs and shards. Each batch gives a part of the row, and parts
join in any order. The row holds each distinct fault once, and its status follows from its faults and counts
alone.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Literal

from ..faults.key import greatest, key_of
from ..faults.triage import ranked
from ..judge.compare import Comparison, tolerance_used
from ..judge.judgement import Judgement
from ..pipelines import PIPELINES
from ..results import CaseCounts, Fault, ModelResult, Series, SetAside, Status, status_of
from .model_row import RowEvidence, Standing, decide
from .row_result import located_faults, row_on_base, with_new_errors

# Past this share, the cases that were set aside say that something else is wrong.
MOST_SET_ASIDE = 0.5
# The baseline has faults on odd cases. On this many of an op, and with none to judge, it has lost the op.
FEWEST_BROKEN = 3
MOST_REASONS = 40
OTHER_REASONS = "other reasons"

Outcome = Literal["passed", "failed", "set aside", "unjudged"]


def outcome_of(evidence: RowEvidence) -> Outcome:
    """Of a case that was judged as a model. Only the reference can excuse it."""
    decision = decide(evidence)
    if evidence.is_wrong:
        return "failed"
    if decision.passes:
        return "passed"
    return "set aside" if decision.judgement.by_reference else "unjudged"


def breaks_the_baseline(judgement: Judgement) -> bool:
    """For a case that is set aside: whether eager mode's result was there to be had."""
    return bool(judgement.against_original or judgement.failure)


def faults_of(evidence: RowEvidence) -> list[Fault]:
    """Of a failing case. If it fails for more than what was located, that is a fault too."""
    faults = [replace(fault, occurrences=1, layer=None, source=None) for fault in located_faults(evidence)]
    for call in evidence.calls:
        explained = call.findings.rest_passes or evidence.is_excused_whole
        located = all(found.fault.op for found in call.findings.located)
        if call.standing >= Standing.UNJUDGED and located and not explained:
            message = " ".join([call.judgement.message or "", *call.findings.notes]).strip()
            faults.append(
                Fault(None, None, [], message=message, minimal=False, on_base=row_on_base(evidence))
            )
    return faults


def with_errors(part: ModelResult, comparisons: Sequence[Comparison]) -> ModelResult:
    return replace(
        part,
        tensors=len({found.tensor for found in comparisons}),
        max_abs_error=greatest(*(found.max_abs_error for found in comparisons)),
        max_rel_error=greatest(*(found.max_rel_error for found in comparisons)),
        tolerance_used=tolerance_used(comparisons),
    )


def told_once(fault: Fault) -> Hashable:
    """A row tells a fault once, but apart from the cases in which it is excused or old."""
    return key_of(fault), fault.known_reason, fault.on_base


def case_size(fault: Fault) -> tuple[int, int, list[str]]:
    return len(fault.case), fault.case_elements, fault.case


def join_parts(parts: Sequence[ModelResult]) -> ModelResult:
    """The row so far, with no status yet: `settle` gives it one."""
    counts = [part.cases for part in parts if part.cases]
    faults = _distinct(fault for part in parts for fault in part.faults)
    halted = next((part for part in parts if part.cases and part.cases.halted), None)
    cases = CaseCounts(
        total=max((count.total for count in counts), default=0),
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
    """All the model's cases are now due, so those of a lost shard are missed."""
    row = join_parts(parts)
    assert row.cases
    everywhere = [op for op in row.fixed_known_failures if all(op in p.fixed_known_failures for p in parts)]
    return settle(replace(row, cases=replace(row.cases, planned=row.cases.total)), everywhere)


def settle(row: ModelResult, unseen_known: Sequence[str] = ()) -> ModelResult:
    """Gives a joined row its status. A new fault fails it, however little else was judged.

    `unseen_known` are the ops of the known failures that no fault matched.
    """
    first, objection = row.first_failing_op, _objection(row)
    row = replace(row, message=None, known=False, on_base=None, base_status=None, fixed_known_failures=[])
    if first and (first.known_reason is None or not objection):
        status = "unstable" if first.unstable else status_of(first.symptom)
        known = first.known_reason is not None
        halted = [row.cases.halted] if row.cases and row.cases.halted else []
        return replace(
            with_new_errors(row),
            status=status,
            known=known,
            notes=list(dict.fromkeys([*row.notes, *halted])),
            mismatch=first.mismatch,
            on_base=first.on_base,
            base_status={"pass": "pass", "fail": status, None: None}[first.on_base],
            fixed_known_failures=list(unseen_known) if known else [],
        )
    if objection:
        return replace(row, status=objection[0], message=objection[1])
    return replace(row, status="pass", fixed_known_failures=list(unseen_known))


def _objection(row: ModelResult) -> tuple[Status, str] | None:
    """Why the cases that agreed are not enough for a pass."""
    cases = row.cases
    assert cases
    if cases.halted:
        return "not_compiled" if row.status == "not_compiled" else "error", cases.halted
    if cases.finished < cases.planned:
        return "missing", f"The run ended after {cases.finished:,} of its {cases.planned:,} cases."
    # One shard's share may be just the op that this machine cannot run; the whole row is judged when they
    # join.
    most = MOST_SET_ASIDE if cases.planned >= cases.total else 1.0
    if cases.unjudged == cases.finished or cases.unjudged > most * cases.finished:
        commonest = f" The commonest reason: {cases.set_aside[0].reason}" if cases.set_aside else ""
        return "error", f"{cases.unjudged:,} of its {cases.finished:,} cases could not be judged.{commonest}"
    lost = [name for name, it in cases.series.items() if it.broken >= FEWEST_BROKEN and not it.judged]
    if lost and cases.planned >= cases.total:
        return "error", (
            f"Eager mode runs the cases `{lost[0]}/*`, but the baseline fails on them, so none was judged. "
            "Give the run a base Paddle to see whether the change broke them, or name them under `skip`."
        )
    if (kind := PIPELINES.get(row.candidate or "")) and kind.must_rewrite and not row.rewrites:
        return (
            "not_compiled",
            f"{kind.name} compiled no kernel for any case, so their agreement proves nothing.",
        )
    return None


def _distinct(faults: Iterable[Fault]) -> list[Fault]:
    """Each with its smallest case."""
    found: dict[Hashable, Fault] = {}
    for fault in faults:
        if earlier := found.get(told_once(fault)):
            fault = replace(
                min(earlier, fault, key=lambda it: (not it.paths, case_size(it))),
                occurrences=earlier.occurrences + fault.occurrences,
                case_labels=list(dict.fromkeys([*earlier.case_labels, *fault.case_labels])),
                edge=earlier.edge or fault.edge,
                unstable=earlier.unstable or fault.unstable,
                in_a_pack=earlier.in_a_pack or fault.in_a_pack,
                largest_error=greatest(earlier.largest_error, fault.largest_error),
            )
        found[told_once(fault)] = fault
    return ranked(sorted(found.values(), key=lambda it: (-(it.largest_error or 0), repr(key_of(it)))))


def _joined_series(counts: Iterable[CaseCounts]) -> dict[str, Series]:
    found: dict[str, Series] = {}
    for name, more in (pair for count in counts for pair in count.series.items()):
        if old := found.get(name):
            more = Series(max(old.drawn, more.drawn), old.judged + more.judged, old.broken + more.broken)
        found[name] = more
    return found


def _by_reason(entries: Iterable[SetAside]) -> list[SetAside]:
    found: dict[str, SetAside] = {}
    for entry in entries:
        reason = entry.reason if entry.reason in found or len(found) < MOST_REASONS else OTHER_REASONS
        found.setdefault(reason, SetAside(reason, 0, entry.example)).count += entry.count
    return sorted(found.values(), key=lambda entry: -entry.count)
