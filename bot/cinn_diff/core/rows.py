"""Folds the outcomes of a model's graphs into its row. The worst decides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from .graph import is_gradient
from .known_failures import KnownFault
from .locate import Findings, Located, same_fault
from .results import CANDIDATE_WRONG, WITHIN_TOLERANCE, ModelResult
from .verdict import Judgement


@dataclass
class Outcome:
    judgement: Judgement
    findings: Findings = field(default_factory=Findings)
    notes: list[str] = field(default_factory=list)

    @property
    def is_known(self) -> bool:
        located = self.findings.located
        excusable = self.judgement.status != "unstable" and self.findings.rest_passes
        return excusable and bool(located) and all(found.known for found in located)

    @property
    def gravity(self) -> int:
        status = self.judgement.status
        if status in CANDIDATE_WRONG:
            return 2 if self.is_known else 4
        return {"pass": 0, "noise": 1}.get(status, 3)


def distinct_faults(outcomes: Sequence[Outcome]) -> list[Located]:
    """New faults come first. A script meets the same fault at every step."""
    found: list[Located] = []
    for located in (located for outcome in outcomes for located in outcome.findings.located):
        if not any(e.known == located.known and same_fault(e.fault, located.fault) for e in found):
            found.append(located)
    return sorted(found, key=lambda located: located.known is not None)


def fill_row(row: ModelResult, outcomes: Sequence[Outcome], known: Sequence[KnownFault]) -> None:
    worst = max(outcomes, key=lambda outcome: outcome.gravity)
    judgement = worst.judgement
    row.status, row.known, row.noise = judgement.status, worst.is_known, judgement.noise
    row.message = judgement.message
    row.log_tail = judgement.failure.log or None if judgement.failure else None
    row.mismatch = judgement.evidence.mismatch if judgement.evidence else None
    row.notes += dict.fromkeys(note for o in outcomes for note in (*o.notes, *o.findings.notes))

    comparisons = [comparison for outcome in outcomes for comparison in outcome.judgement.comparisons]
    row.tensors = sum(len({c.tensor for c in outcome.judgement.comparisons}) for outcome in outcomes)
    row.max_abs_error = max(
        (c.max_abs_error for c in comparisons if c.max_abs_error is not None), default=None
    )
    row.max_rel_error = max(
        (c.max_rel_error for c in comparisons if c.max_rel_error is not None), default=None
    )
    if comparisons:
        row.rewrites = sum(outcome.judgement.engagement.rewrites for outcome in outcomes)

    located = distinct_faults(outcomes)
    if located:
        row.first_failing_op, *row.other_faults = (found.fault for found in located)

    has_kernels = row.rewrites or any(outcome.findings.rest_rewrites for outcome in outcomes)
    if row.verdict == "pass" and row.candidate == "cinn" and not has_kernels:
        row.status, row.known = "not_compiled", False
        row.message = (
            "CINN ran but compiled no kernel, so the agreement proves nothing about it. "
            "Check deny_ops, or use a model with ops that CINN fuses."
        )
    if row.verdict == "pass":
        matched = {found.known for found in located}
        row.fixed_known_failures = [entry.op for entry in known if entry not in matched]
    if (
        row.status in WITHIN_TOLERANCE
        and row.mode == "train"
        and not any(is_gradient(c.tensor) for c in comparisons)
    ):
        row.notes.append("No output is differentiable, so no gradient was compared.")


def mark_against_base(row: ModelResult, base: ModelResult, all_located: bool) -> None:
    """Says of a failing row, and of each fault in it, whether the base branch's Paddle has it too.

    `all_located` means that the base passes once its own faults are bypassed.
    """
    row.base_status = base.status
    if row.status not in CANDIDATE_WRONG:
        return
    if base.status in WITHIN_TOLERANCE:
        row.on_base = "pass"
    elif base.status in CANDIDATE_WRONG:
        row.on_base = "fail"
    else:
        row.notes.append(f"The base branch's Paddle could not judge it. {base.message}")
    # A base that fails for another reason does not make this fault an old one.
    for fault in row.faults:
        if fault.op and any((other.op, other.phase) == (fault.op, fault.phase) for other in base.faults):
            fault.on_base = "fail"
        elif row.on_base == "pass" or (fault.op and all_located):
            fault.on_base = "pass"
