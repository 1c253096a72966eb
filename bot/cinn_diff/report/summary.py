"""Writes the top of every report: a headline with one count, the table, and what its marks mean.

The headline and the legend hold no untrusted text.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ..core.results import CANDIDATE_WRONG, ModelResult, Results
from .changes import was_compared_with_base
from .findings import Finding, failures_first
from .numbers import count, op_name
from .row_text import MARKS, Mark, base_error, fails_only_on_speed, mark, max_error, outcome, result_words


@dataclass(frozen=True)
class TableLine:
    row: ModelResult
    mark: Mark
    error: str
    base_error: str
    # The first failing op, which is untrusted text, and the trusted words that follow or replace it.
    op: str
    words: str


def headline(results: Results) -> str:
    rows = results.measured
    if not rows:
        return "no model ran"
    # A model with several shapes has a row for each.
    noun = "model" if len({row.model or row.name for row in rows}) == len(rows) else "row"
    return _verdict_words(rows, noun) + (" (partial run)" if results.partial else "")


def headline_mark(results: Results) -> str:
    if results.verdict == "fail":
        return MARKS["failed"]
    return MARKS["passed" if results.verdict == "pass" and not results.partial else "unresolved"]


def table_lines(results: Results, found: Sequence[Finding]) -> list[TableLine]:
    """Return a line for each row, failures first. A row counts its faults as the list of findings does."""
    faults = Counter(id(row) for finding in found if finding.fault for row in finding.rows)
    has_base = any(map(was_compared_with_base, results.measured))
    return [_line(row, faults[id(row)], has_base) for row in failures_first(results.models)]


def legend(results: Results, compare_releases: bool = False) -> list[str]:
    """Return the meaning of each mark on the rows that do not match, such as new or pre-existing."""
    marks = set(map(mark, results.measured))
    base = "the previous release" if compare_releases else "the base"
    new = "new in this release" if compare_releases else "new in this PR"
    if not any(map(was_compared_with_base, results.measured)):
        new = f"not compared with {base}, so it is unknown whether this is new"
    meanings: dict[Mark, str] = {
        "failed": new,
        "unresolved": "no verdict",
        "pre-existing": f"fails on {base} too",
        "known": "known failure",
    }
    return [f"{MARKS[name]} {meaning}" for name, meaning in meanings.items() if name in marks]


def untested_ops(results: Results) -> list[str]:
    """Return the ops that the change touches, and that were in no compared graph."""
    changed = results.coverage.changed if results.coverage else None
    return [entry.op for entry in changed or () if not entry.covered]


def _verdict_words(rows: Sequence[ModelResult], noun: str) -> str:
    """Return the words of the headline, such as "2 of 5 models fail"."""

    def share(some: Sequence[ModelResult], singular: str, plural: str) -> str:
        verb = singular if len(some) == 1 else plural
        if len(some) < len(rows):
            return f"{len(some):,} of {count(len(rows), noun)} {verb}"
        everything = {1: f"the {noun}", 2: f"both {noun}s"}.get(len(rows), f"all {len(rows):,} {noun}s")
        return f"{everything} {verb}"

    failed = [row for row in rows if mark(row) == "failed"]
    if failed and all(map(was_compared_with_base, failed)):
        return share(failed, "has a new failure", "have a new failure")
    if failed:
        return share(failed, "fails", "fail")
    if any(outcome(row) == "failed" for row in rows):
        return share(
            [row for row in rows if mark(row) == "pre-existing"],
            "fails, as on the base",
            "fail, as on the base",
        )
    if unresolved := [row for row in rows if mark(row) == "unresolved"]:
        return share(unresolved, "could not be checked", "could not be checked")
    if any(outcome(row) == "known" for row in rows):
        return f"no new failure in {count(len(rows), noun)}"
    return share(rows, "matches", "match")


def _line(row: ModelResult, fault_count: int, has_base: bool) -> TableLine:
    """Return a row's line in the table: its mark, its errors and its first failing op."""
    fault = row.first_failing_op
    op = op_name(fault.op) if fault and fault.op and row.status in CANDIDATE_WRONG else ""
    words = ["grad"] if op and fault and fault.phase == "backward" else []
    if op and fault_count > 1:
        words.append(f"and {fault_count - 1:,} more")
    if row.status in CANDIDATE_WRONG and not op:
        words.append("not located")
    if fails_only_on_speed(row) or outcome(row) in ("unresolved", "skipped"):
        words.append(result_words(row))
    if outcome(row) == "passed":
        words.append("none (nothing to rewrite)" if row.rewrites == 0 else "none")
    if (curve := row.loss_curve) and curve.first_wrong_step:
        words.append(f"from step {curve.first_wrong_step}")
    elif curve and curve.stopped:
        words.append(f"(stopped after {count(len(curve.baseline), 'step')})")
    if mark(row) == "failed" and has_base and not was_compared_with_base(row):
        words.append("(not compared with the base)")
    return TableLine(row, mark(row), max_error(row), base_error(row), op, " ".join(words))
