"""Sorts and groups results the way every report tells them: failures first, each cause once."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ..core.faults.key import key_of
from ..core.results import CANDIDATE_WRONG, WITHIN_TOLERANCE, CaseCounts, Fault, ModelResult, Results, Status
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
    """What the PR broke comes before what was broken already. Otherwise the config's order is kept."""
    return sorted(rows, key=lambda row: (CATEGORIES.index(outcome(row)), row.on_base == "fail"))


def case_words(row: ModelResult) -> str:
    """What became of the cases of a row that is made of them, in our own words and counts only."""
    cases = row.cases or CaseCounts()
    parts = [f"{cases.passed:,} passed"]
    if cases.failed or row.faults:
        parts.append(f"{cases.failed:,} failed with {count(len(row.faults), 'distinct fault')}")
    if cases.unjudged:
        parts.append(f"{cases.unjudged:,} set aside")
    return f"{count(cases.finished, 'case')}, of which {', '.join(parts)}"


@dataclass(eq=False)
class Finding:
    """One cause, and the rows that it shows in. The details are those of the first."""

    outcome: RowCategory
    fault: Fault | None
    on_base: Literal["pass", "fail"] | None
    rows: list[ModelResult] = field(default_factory=list)

    @property
    def row(self) -> ModelResult:
        return self.rows[0]


def findings(results: Results) -> list[Finding]:
    found: dict[Hashable, Finding] = {}
    for row in failures_first(results.models):
        for finding in _causes(row):
            rows = found.setdefault(_identity(finding, row), finding).rows
            if not rows or rows[-1] is not row:
                rows.append(row)
    return sorted(found.values(), key=lambda item: (CATEGORIES.index(item.outcome), item.on_base == "fail"))


def only_listed(found: Sequence[Finding]) -> list[Finding]:
    """Cases may show dozens of faults. The first few are told in full, and these get a line each."""
    return [finding for finding in found if finding.fault and finding.row.cases][CASE_FAULTS_TOLD:]


def _causes(row: ModelResult) -> Iterator[Finding]:
    explained = outcome(row) in ("passed", "known", "skipped") or fails_only_on_speed(row)
    for fault in row.faults:
        on_base = fault.on_base or (row.on_base if fault is row.first_failing_op else None)
        known = row.known or fault.known_reason is not None
        explained |= not known and row.status in CANDIDATE_WRONG
        yield Finding("known" if known else "failed", fault, on_base)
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
    judged = WITHIN_TOLERANCE | CANDIDATE_WRONG
    for row in results.measured:
        if row.status not in judged or row.base_status not in judged:
            found.uncompared.append(row)
        elif row.status in CANDIDATE_WRONG:
            (found.old if row.base_status in CANDIDATE_WRONG else found.new).append(row)
        elif row.base_status in CANDIDATE_WRONG:
            found.fixed.append(row)
    return found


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

    if failed:
        kinds = {result(row) for row in failed}
        line = share(failed, kinds.pop() if len(kinds) == 1 else None)
        line += f", and {len(unjudged):,} could not be judged" if unjudged else ""
    elif unjudged:
        line = share(unjudged, "error")
    elif known:
        line = f"no new failure in {whole} ({count(len(known), 'known failure')})"
    else:
        line = share(passed, "pass")
    return line + skipped + (" (partial run)" if results.partial else "")
