"""Builds the one row of a model that is made of cases: `ops`, `generated` or `calls`.

Its cases are checked in batches, by several jobs and shards. Each batch gives a part of the row, and parts
join in any order. The row holds each distinct fault once, and its status follows from its faults and counts
alone.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from ..pipelines import PIPELINES
from ..results import CaseCounts, Fault, ModelResult, SetAside, Status, status_of
from ..search.patterns import DIED, without_numbers

# Past this share, the cases that were set aside say that something else is wrong.
MOST_SET_ASIDE = 0.5
MOST_REASONS = 40
OTHER_REASONS = "other reasons"


def fault_identity(fault: Fault) -> Hashable:
    """Equal for two cases that show one fault. The slice is left out: many lead into one faulty rewrite."""
    blame = (fault.guilty_pass, fault.stage)
    # A pass that raises the same error does so for one reason, whichever op it was folding in.
    raised = fault.guilty_pass and fault.slice[1:] and fault.message and not fault.message.startswith(DIED)
    what = without_numbers(str(fault.message)) if raised and fault.symptom == "crash" else fault.op
    return what, fault.phase, fault.symptom, blame, fault.known_reason, fault.on_base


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
    )
    return replace(
        parts[0],
        status=halted.status if halted else "missing",
        log_tail=halted.log_tail if halted else None,
        cases=cases,
        first_failing_op=faults[0] if faults else None,
        other_faults=faults[1:],
        max_abs_error=_greatest(part.max_abs_error for part in parts),
        max_rel_error=_greatest(part.max_rel_error for part in parts),
        tolerance_used=_greatest(part.tolerance_used for part in parts),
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
        status = status_of(first.symptom)
        known = first.known_reason is not None
        halted = [row.cases.halted] if row.cases and row.cases.halted else []
        return replace(
            row,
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
    if (kind := PIPELINES.get(row.candidate or "")) and kind.must_rewrite and not row.rewrites:
        return (
            "not_compiled",
            f"{kind.name} compiled no kernel for any case, so their agreement proves nothing.",
        )
    return None


def _distinct(faults: Iterable[Fault]) -> list[Fault]:
    """Each with its smallest case. What the change broke comes first, and known failures last."""
    found: dict[Hashable, Fault] = {}
    for fault in faults:
        if earlier := found.get(fault_identity(fault)):
            shown = min(earlier, fault, key=_case_size)
            told = earlier if earlier.paths or not fault.paths else fault
            count = earlier.occurrences + fault.occurrences
            labels = [*earlier.case_labels, *fault.case_labels]
            files = {key: getattr(told, key) for key in ("repro", "files", "test", "code")}
            fault = replace(shown, occurrences=count, case_labels=labels, **files)
        found[fault_identity(fault)] = fault
    return sorted(
        found.values(),
        key=lambda fault: (fault.known_reason is not None, fault.on_base == "fail", fault.op is None),
    )


def _case_size(fault: Fault) -> tuple[int, int]:
    return len(fault.case), sum(map(len, fault.case))


def _by_reason(entries: Iterable[SetAside]) -> list[SetAside]:
    found: dict[str, SetAside] = {}
    for entry in entries:
        reason = entry.reason if entry.reason in found or len(found) < MOST_REASONS else OTHER_REASONS
        found.setdefault(reason, SetAside(reason, 0, entry.example)).count += entry.count
    return sorted(found.values(), key=lambda entry: -entry.count)


def _greatest(errors: Iterable[float | None]) -> float | None:
    return max((error for error in errors if error is not None), default=None)
