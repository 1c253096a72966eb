"""Sorts and groups results the way every report tells them: failures first, each cause once."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from ..core.faults.classify import (
    Category,
    OnBase,
    classify_fault,
    classify_gates,
    classify_row,
    fault_on_base,
)
from ..core.faults.key import key_of
from ..core.faults.triage import probable_cause, rank
from ..core.results import (
    CANDIDATE_WRONG,
    WITHIN_TOLERANCE,
    CaseCounts,
    Fault,
    ModelResult,
    Results,
    Speed,
    Status,
)
from .numbers import count

RowCategory = Literal["failed", "unjudged", "known", "passed", "skipped"]
CATEGORIES: tuple[RowCategory, ...] = ("failed", "unjudged", "known", "passed", "skipped")

# What a row's result is called: its status, unless one of the last three says more.
Result = Status | Literal["known", "too_slow", "nothing_compared"]
RESULT_WORDS: dict[Result, str] = {
    "pass": "within tolerance",
    "noise": "within noise",
    "mismatch": "out of tolerance",
    "crash": "crashed",
    "timeout": "timed out",
    "unstable": "unstable",
    "not_compiled": "not compiled",
    "error": "could not be judged",
    "missing": "no result",
    "skipped": "skipped",
    "known": "known failure",
    "too_slow": "failed a speed gate",
    "nothing_compared": "nothing compared",
}
# The results whose words follow "is"; the others are verbs.
STATES: tuple[Result, ...] = ("pass", "mismatch", "unstable")
CASE_FAULTS_TOLD = 3


def outcome(row: ModelResult) -> RowCategory:
    if row.status == "skipped":
        return "skipped"
    if row.verdict == "pass":
        return "known" if row.status in CANDIDATE_WRONG else "passed"
    return "failed" if row.verdict == "fail" else "unjudged"


def result(row: ModelResult) -> Result:
    if outcome(row) == "known":
        return "known"
    if fails_only_on_speed(row):
        return "too_slow"
    return "nothing_compared" if row.status in WITHIN_TOLERANCE and row.verdict == "error" else row.status


def result_words(row: ModelResult) -> str:
    return RESULT_WORDS[result(row)]


def fails_only_on_speed(row: ModelResult) -> bool:
    return row.verdict == "fail" and (row.known or row.status not in CANDIDATE_WRONG)


def failures_first(rows: Iterable[ModelResult]) -> list[ModelResult]:
    """In the order of their first faults. Otherwise the config's order is kept."""
    return sorted(rows, key=lambda row: _rank(Finding(outcome(row), row.first_failing_op, row.on_base)))


def case_words(row: ModelResult) -> str:
    """What became of the cases of a row that is made of them, in our own words and counts only."""
    cases = row.cases or CaseCounts()
    parts = [f"{cases.passed:,} passed"]
    if cases.failed or row.faults:
        parts.append(f"{cases.failed:,} failed with {count(len(row.faults), 'fault')}")
    if cases.unjudged:
        parts.append(f"{cases.unjudged:,} set aside")
    return f"{count(cases.finished, 'case')}, of which {', '.join(parts)}"


@dataclass(eq=False)
class Finding:
    """One fault or error, and the rows that it shows in. The details are those of the first."""

    outcome: RowCategory
    fault: Fault | None
    on_base: OnBase
    category: Category | None = None
    rows: list[ModelResult] = field(default_factory=list)
    # Those after it that probably have the same cause, and for each of those, this one.
    alike: list[Finding] = field(default_factory=list)
    follows: Finding | None = None

    @property
    def part(self) -> str:
        """Where a report tells it: its outcome, or `old` for a fault that the base has too."""
        return "old" if self.category == "pre-existing" else self.outcome

    @property
    def row(self) -> ModelResult:
        return self.rows[0]


def findings(results: Results) -> list[Finding]:
    found: dict[Hashable, Finding] = {}
    for row in failures_first(results.models):
        for finding in _findings_in(row):
            rows = found.setdefault(_identity(finding, row), finding).rows
            if not rows or rows[-1] is not row:
                rows.append(row)
    ordered = sorted(found.values(), key=_rank)
    first_of: dict[Hashable, Finding] = {}
    for finding in (finding for finding in ordered if finding.fault and finding.fault.op):
        assert finding.fault
        cause = (finding.outcome, finding.on_base, finding.row.candidate, probable_cause(finding.fault))
        if (first := first_of.setdefault(cause, finding)) is not finding:
            finding.follows = first
            first.alike.append(finding)
    return ordered


def _rank(finding: Finding) -> tuple[int, ...]:
    fault = replace(finding.fault or Fault(None, None, []), on_base=finding.on_base, known_reason=None)
    return CATEGORIES.index(finding.outcome), *rank(fault)


def only_listed(found: Sequence[Finding]) -> list[Finding]:
    """Each cause is told in full once, and of the dozens that cases may show only the first few are."""
    beyond = set([it for it in found if it.fault and it.row.cases and not it.follows][CASE_FAULTS_TOLD:])
    return [finding for finding in found if finding.follows or finding in beyond]


def _findings_in(row: ModelResult) -> Iterator[Finding]:
    explained = outcome(row) in ("passed", "known", "skipped") or fails_only_on_speed(row)
    for fault in row.faults:
        is_expected = row.known or fault.known_reason is not None
        explained |= not is_expected and row.status in CANDIDATE_WRONG
        outcome_here: RowCategory = "known" if is_expected else "failed"
        yield Finding(outcome_here, fault, fault_on_base(row, fault), classify_fault(row, fault))
    if not explained:
        yield Finding(outcome(row), None, row.on_base)


def _identity(finding: Finding, row: ModelResult) -> Hashable:
    shared = (finding.outcome, finding.on_base, row.baseline, row.candidate)
    fault = finding.fault
    if fault and fault.op:
        return (*shared, key_of(fault))
    # Failures that were not located may look alike and still differ; one broken set-up is told once.
    return (*shared, row.status, row.message) if finding.outcome == "unjudged" else id(finding.fault or row)


def notes_with_rows(results: Results) -> list[tuple[str, list[ModelResult]]]:
    found: dict[str, list[ModelResult]] = {}
    for row in failures_first(results.models):
        for note in dict.fromkeys(row.notes):
            found.setdefault(note, []).append(row)
    return list(found.items())


def skipped_by_reason(results: Results) -> list[tuple[str, list[ModelResult]]]:
    found: dict[str, list[ModelResult]] = {}
    for row in results.models:
        if outcome(row) == "skipped":
            found.setdefault(row.message or "no reason given", []).append(row)
    return list(found.items())


@dataclass
class Changes:
    """What moved since the base Paddle. A row that either side could not judge is `uncompared`."""

    new: list[ModelResult] = field(default_factory=list)
    fixed: list[ModelResult] = field(default_factory=list)
    old: list[ModelResult] = field(default_factory=list)
    uncompared: list[ModelResult] = field(default_factory=list)


def changes(results: Results) -> Changes:
    found = Changes()
    for row in results.measured:
        category = classify_row(row)
        if not _was_compared_with_base(row):
            found.uncompared.append(row)
        elif category:
            # A known failure that the base does not have has come since, as a new one has.
            {"pre-existing": found.old, "fixed": found.fixed}.get(category, found.new).append(row)
    return found


def _was_compared_with_base(row: ModelResult) -> bool:
    speed = row.speed or Speed()
    judged = WITHIN_TOLERANCE | CANDIDATE_WRONG
    if row.status not in CANDIDATE_WRONG and any(classify_gates(speed).values()):
        return bool(speed.relative_to_base or speed.old_gates)
    if row.status in CANDIDATE_WRONG and row.base_status in CANDIDATE_WRONG:
        # That both fail does not show that they fail alike.
        return bool(row.on_base or any(fault.on_base for fault in row.faults))
    return row.status in judged and row.base_status in judged


def _new_and_old(faults: Sequence[Finding]) -> str:
    """Return nothing where no fault was compared with the base."""
    new = [finding for finding in faults if finding.category == "new"]
    old = sum(finding.category == "pre-existing" for finding in faults)
    unknown = sum(finding.on_base is None for finding in new)
    if not old and unknown == len(new):
        return ""
    uncompared = f", {unknown:,} not compared with the base" if unknown else ""
    return f"{count(len(new) - unknown, 'new fault')}, {old:,} old{uncompared}; "


def headline(results: Results) -> str:
    """What happened, in our own words and counts only."""
    rows = results.measured
    skipped = f", {len(results.models) - len(rows):,} skipped" if len(results.models) > len(rows) else ""
    if not rows:
        return f"no model ran{skipped}"
    by_outcome = {name: [row for row in rows if outcome(row) == name] for name in CATEGORIES}
    failed, unjudged, known, passed, _ = by_outcome.values()
    # A model with several shapes has a row for each.
    noun = "model" if len({row.model or row.name for row in rows}) == len(rows) else "row"
    whole = count(len(rows), noun)

    def share(some: list[ModelResult], kind: Result | None) -> str:
        what = RESULT_WORDS[kind] if kind else "failed"
        verb = "" if kind not in STATES else "is " if len(some) == 1 else "are "
        if len(some) < len(rows):
            return f"{len(some):,} of {whole} {verb}{what}"
        return f"{'all ' if len(rows) > 1 else ''}{whole} {verb}{what}"

    faults = [finding for finding in findings(results) if finding.fault]
    old = sum(finding.category == "pre-existing" for finding in faults)
    if failed:
        kinds = {result(row) for row in failed}
        line = share(failed, kinds.pop() if len(kinds) == 1 else None)
        line += f", and {len(unjudged):,} could not be judged" if unjudged else ""
        line = _new_and_old(faults) + line
    elif unjudged:
        line = share(unjudged, "error")
    elif known:
        counts = ((old, "old fault"), (len(faults) - old, "known failure"))
        line = f"no new failure in {whole} ({', '.join(count(*pair) for pair in counts if pair[0])})"
    else:
        line = share(passed, "pass")
    return line + skipped + (" (partial run)" if results.partial else "")
