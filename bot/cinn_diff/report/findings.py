"""Groups the faults and errors of a run, so that every report lists each once and in the same order."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from ..core.faults.classify import Category, OnBase, classify_fault, classify_row, fault_on_base
from ..core.faults.key import key_of
from ..core.faults.triage import probable_cause, rank
from ..core.results import CANDIDATE_WRONG, Fault, Mismatch, ModelResult, Results
from .row_text import MARKS, Mark, RowOutcome, fails_only_on_speed, mark, outcome

OUTCOMES: tuple[RowOutcome, ...] = ("failed", "unresolved", "known", "passed", "skipped")


@dataclass(eq=False)
class Finding:
    """One fault, error or failed speed gate, with the rows that show it. The details are the first row's."""

    outcome: RowOutcome
    fault: Fault | None
    on_base: OnBase
    category: Category | None = None
    rows: list[ModelResult] = field(default_factory=list)
    # The sentences of the speed gates that failed.
    gates: Sequence[str] = ()
    # The later findings that probably have the same cause. Their `follows` is this finding.
    alike: list[Finding] = field(default_factory=list)
    follows: Finding | None = None

    @property
    def mark(self) -> Mark:
        return "pre-existing" if self.category == "pre-existing" else self.outcome

    @property
    def row(self) -> ModelResult:
        return self.rows[0]

    @property
    def mismatch(self) -> Mismatch | None:
        if self.fault and (self.fault.mismatch or self.fault is not self.row.first_failing_op):
            return self.fault.mismatch
        return None if self.gates else self.row.mismatch


def failures_first(rows: Iterable[ModelResult]) -> list[ModelResult]:
    """Sort rows by their marks, and then by their first faults. Otherwise they keep the config's order."""
    return sorted(
        rows, key=lambda row: (list(MARKS).index(mark(row)), *_fault_rank(row.first_failing_op, row.on_base))
    )


def findings(results: Results) -> list[Finding]:
    """Return the run's findings: failures first, then unresolved rows, then expected failures."""
    found: dict[Hashable, Finding] = {}
    for row in failures_first(results.models):
        for finding in _findings_in(row):
            rows = found.setdefault(_identity(finding, row), finding).rows
            if not rows or rows[-1] is not row:
                rows.append(row)
    ordered = sorted(found.values(), key=_rank)
    first_by_cause: dict[Hashable, Finding] = {}
    for finding in ordered:
        if finding.fault and finding.fault.op:
            cause = (finding.outcome, finding.on_base, finding.row.candidate, probable_cause(finding.fault))
            first = first_by_cause.setdefault(cause, finding)
            if first is not finding:
                finding.follows = first
                first.alike.append(finding)
    return ordered


def skipped_by_reason(results: Results) -> list[tuple[str, list[ModelResult]]]:
    found: dict[str, list[ModelResult]] = {}
    for row in results.models:
        if outcome(row) == "skipped":
            found.setdefault(row.message or "no reason given", []).append(row)
    return list(found.items())


def _rank(finding: Finding) -> tuple[int, ...]:
    is_pre_existing = finding.mark == "pre-existing"
    return (
        OUTCOMES.index(finding.outcome),
        is_pre_existing,
        bool(finding.gates),
        *_fault_rank(finding.fault, finding.on_base),
    )


def _fault_rank(fault: Fault | None, on_base: OnBase) -> tuple[int, ...]:
    return rank(replace(fault or Fault(None, None, []), on_base=on_base, known_reason=None))


def _findings_in(row: ModelResult) -> Iterator[Finding]:
    """Yield a finding for each fault of a row, for a failure with no fault, and for its speed gates."""
    is_explained = outcome(row) in ("passed", "known", "skipped") or fails_only_on_speed(row)
    for fault in row.faults:
        is_expected = row.known or fault.known_reason is not None
        is_explained |= not is_expected and row.status in CANDIDATE_WRONG
        fault_outcome: RowOutcome = "known" if is_expected else "failed"
        yield Finding(fault_outcome, fault, fault_on_base(row, fault), classify_fault(row, fault))
    if not is_explained:
        is_unlocated = outcome(row) == "failed" and not row.faults
        yield Finding(outcome(row), None, row.on_base, classify_row(row) if is_unlocated else None)
    if row.speed and row.speed.failed_gates:
        is_pre_existing = set(row.speed.failed_gates) <= set(row.speed.old_gates)
        category: Category = "pre-existing" if is_pre_existing else "new"
        on_base: OnBase = "fail" if is_pre_existing else "pass" if row.speed.relative_to_base else None
        yield Finding("failed", None, on_base, category, gates=row.speed.failed_gates)


def _identity(finding: Finding, row: ModelResult) -> Hashable:
    """Return a key that is equal for findings that the report shows as one."""
    shared = (finding.outcome, finding.on_base, row.baseline, row.candidate)
    if finding.fault and finding.fault.op:
        return (*shared, key_of(finding.fault))
    # Rows with the same error are grouped. Unlocated failures are not: they may look alike and still differ.
    return (*shared, row.status, row.message) if finding.outcome == "unresolved" else finding
