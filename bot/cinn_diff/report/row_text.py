"""Describes a row's result in a word or a figure. Every report uses these words."""

from __future__ import annotations

import math
from typing import Literal

from ..core.faults.classify import classify_row
from ..core.results import CANDIDATE_WRONG, WITHIN_TOLERANCE, CaseCounts, Mismatch, ModelResult, Status
from . import numbers
from .numbers import count

RowOutcome = Literal["failed", "unresolved", "known", "passed", "skipped"]
# In the order in which rows are listed.
Mark = Literal["failed", "unresolved", "pre-existing", "known", "passed", "skipped"]
MARKS: dict[Mark, str] = {
    "failed": "❌",
    "unresolved": "⚠️",
    "pre-existing": "🟡",
    "known": "📌",
    "passed": "✅",
    "skipped": "⏭️",
}

# The name of a row's result: its status, or one of the last three names if that is more exact.
Result = Status | Literal["known", "too_slow", "nothing_compared"]
RESULT_WORDS: dict[Result, str] = {
    "pass": "within tolerance",
    "noise": "within noise",
    "mismatch": "out of tolerance",
    "crash": "crashed",
    "timeout": "timed out",
    "unstable": "unstable",
    "not_compiled": "not compiled",
    "error": "could not be checked",
    "missing": "no result",
    "skipped": "skipped",
    "known": "known failure",
    "too_slow": "failed a speed gate",
    "nothing_compared": "nothing compared",
}
# The word that is shown in place of an error figure, by symptom or status.
ERROR_WORDS: dict[str | None, str] = {
    "nan": "NaN",
    "crash": "crash",
    "timeout": "timeout",
    "shape": "shape",
    "inferred_shape": "shape",
    "dtype": "dtype",
    "unstable": "unstable",
}
# A reader takes an error below this for rounding, and an error above it for a fault.
LOOKS_LIKE_A_FAULT = 1e-3


def outcome(row: ModelResult) -> RowOutcome:
    if row.status == "skipped":
        return "skipped"
    if row.verdict == "pass":
        return "known" if row.status in CANDIDATE_WRONG else "passed"
    return "failed" if row.verdict == "fail" else "unresolved"


def mark(row: ModelResult) -> Mark:
    """Return the row's outcome, or `pre-existing` if it fails only as it does on the base.

    A row is marked `pre-existing` whether or not it fails the run.
    """
    is_pre_existing = outcome(row) in ("failed", "known") and classify_row(row) == "pre-existing"
    return "pre-existing" if is_pre_existing else outcome(row)


def result_words(row: ModelResult) -> str:
    if outcome(row) == "known":
        return RESULT_WORDS["known"]
    if fails_only_on_speed(row):
        return RESULT_WORDS["too_slow"]
    is_empty = row.status in WITHIN_TOLERANCE and row.verdict == "error"
    return RESULT_WORDS["nothing_compared" if is_empty else row.status]


def fails_only_on_speed(row: ModelResult) -> bool:
    return row.verdict == "fail" and (row.known or row.status not in CANDIDATE_WRONG)


def max_error(row: ModelResult) -> str:
    """Return the row's error as a word or a figure. A figure that could mislead gets a note in brackets."""
    if row.status in CANDIDATE_WRONG:
        return _failing_error(row)
    if row.status not in WITHIN_TOLERANCE or outcome(row) == "unresolved":
        return ""
    figure = numbers.error(row.max_abs_error)
    if (row.max_abs_error or 0) < LOOKS_LIKE_A_FAULT:
        return figure
    return f"{figure} ({RESULT_WORDS[row.status]})"


def base_error(row: ModelResult) -> str:
    """Return the row's error on the base, or "" if it is unknown or the same as on the head."""
    if row.base_status not in WITHIN_TOLERANCE | CANDIDATE_WRONG:
        return ""
    word = ERROR_WORDS.get(row.base_symptom) or ERROR_WORDS.get(row.base_status)
    error = word or numbers.error(row.base_max_abs_error)
    if row.status in CANDIDATE_WRONG and row.base_status in CANDIDATE_WRONG and not word:
        return "" if error == numbers.error(row.max_abs_error) else error
    return "" if error == max_error(row).partition(" ")[0] else error


def case_words(row: ModelResult) -> str:
    """Return a phrase that counts a row's cases by outcome. It holds no untrusted text."""
    cases = row.cases or CaseCounts()
    parts = [f"{cases.passed:,} passed"]
    if cases.failed or row.faults:
        parts.append(f"{cases.failed:,} failed")
    if cases.unsupported:
        parts.append(f"{cases.unsupported:,} unsupported")
    return f"{count(cases.finished, 'case')}, of which {', '.join(parts)}"


def _failing_error(row: ModelResult) -> str:
    """Return the "Max error" cell of a failing row: a word such as `NaN`, or a number."""
    fault = row.first_failing_op
    mismatch = (fault.mismatch if fault else None) or row.mismatch
    causes = (
        "unstable" if row.status == "unstable" else None,
        fault.symptom if fault else None,
        mismatch.symptom if mismatch else None,
        row.status,
    )
    if word := next(filter(None, map(ERROR_WORDS.get, causes)), None):
        return word
    absolute, relative = _worst_error(mismatch)
    largest = max(row.max_abs_error or 0.0, absolute)
    if largest >= LOOKS_LIKE_A_FAULT:
        return numbers.error(largest)
    if not absolute:
        return "differs"
    off_by = "should be 0" if math.isinf(relative) else f"{numbers.number(100 * relative)}% off"
    return f"{numbers.error(absolute)} ({off_by})"


def _worst_error(mismatch: Mismatch | None) -> tuple[float, float]:
    """Return the absolute and the relative error of the worst element, or zeros if none is finite."""
    for element in mismatch.worst if mismatch else ():
        if math.isfinite(element.error) and element.error:
            return element.error, element.error / element.size if element.size else math.inf
    return 0.0, 0.0
