"""To *accept* a run is to bring a list of known failures up to date with it.

Each new located fault gets an entry for just the rows or cases that show it. An entry loses a row or a case
only if that row or case was checked and did not have the fault.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..code.printing import code_lines
from ..compare.runs import PROCESS_ENDED
from ..results import SKIPPED, Fault, ModelResult, Results
from .error_size import is_within, largest_by_place
from .key import greatest
from .known_failures import ERROR_SYMPTOMS, KnownFault, entry_for, place_in_row, place_in_series

MAX_LINES = 16
MAX_ERROR_LENGTH = 200

Seen = tuple[ModelResult, Fault]


def accepted(
    entries: Sequence[KnownFault], results: Results
) -> tuple[list[KnownFault | None], list[KnownFault]]:
    """Return the updated entries, with None for each that is to be removed, and the entries to add."""
    models = {*results.selected, *(row.model or row.name for row in results.models)}
    kept = [_updated(entry, results, models) for entry in entries]
    by_kind = {_kind(entry): place for place, entry in enumerate(kept) if entry and entry.rows}
    # An entry for a row that this run lacks may belong to another config, so it does not cover this run's
    # rows.
    listed = [entry for entry in kept if entry]
    seen = ((row, fault) for row in results.models for fault in row.faults if fault.known_reason is None)
    added = []
    for new in _entries(
        [pair for pair in seen if not any(covers(entry, *pair) for entry in listed)], results
    ):
        if (place := by_kind.get(_kind(new))) is not None and (old := kept[place]):
            kept[place] = _joined(old, new)
        else:
            added.append(new)
    every = [*filter(None, kept), *added]
    return (
        [entry and _with_any_error(entry, every) for entry in kept],
        [_with_any_error(entry, every) for entry in added],
    )


def _with_any_error(entry: KnownFault, entries: Sequence[KnownFault]) -> KnownFault:
    """If the entry is for cases that end the process, set `any_error` and add its op's other error cases.

    A compiler that uses invalid memory may end the process in one run, and hang or give another error in the
    next run. Wrong values are not covered, because a fault that stops giving an error has become worse.
    """
    if not (entry.signal and entry.cases and _is_from_accept(entry)):
        return entry
    alike = (
        other
        for other in entries
        if other.symptom in ERROR_SYMPTOMS
        and (other.op, other.candidate, other.rows) == (entry.op, entry.candidate, entry.rows)
    )
    return replace(entry, any_error=True, cases=frozenset(case for other in alike for case in other.cases))


def new_entries(rows: Iterable[ModelResult], results: Results) -> list[KnownFault]:
    """Return entries for the located faults that are not expected failures."""
    return _entries(
        [(row, fault) for row in rows for fault in row.faults if fault.known_reason is None], results
    )


def can_be_accepted(fault: Fault) -> bool:
    return bool(fault.op) or _is_varying_case(fault)


def _is_varying_case(fault: Fault) -> bool:
    """Return whether the fault is in single cases whose results vary, as when a kernel reads stale memory."""
    return fault.unstable and bool(fault.case_labels and fault.slice) and not fault.in_a_pack


def _entries(seen: Iterable[Seen], results: Results) -> list[KnownFault]:
    """Return entries for the faults that can be accepted. Rows that fail in the same way share an entry."""
    found: dict[KnownFault, list[KnownFault]] = {}
    for entry in (_entry(row, fault, results) for row, fault in seen if can_be_accepted(fault)):
        found.setdefault(_kind(entry), []).append(entry)
    return sorted((_joined(*alike) for alike in found.values()), key=lambda entry: (entry.op, entry.reason))


def _entry(row: ModelResult, fault: Fault, results: Results) -> KnownFault:
    """Return a known failure for one fault, limited to its row and to the cases that show it."""
    example = _example(fault)
    reason = _reason(row, fault, example, results.environment.paddle)
    if _is_varying_case(fault):
        return KnownFault(
            fault.op or fault.slice[-1],
            reason,
            unstable=True,
            candidate=row.candidate,
            rows=frozenset([row.name]),
            cases=frozenset(fault.case_labels),
            any_fault=True,
            example=tuple(example.items()),
        )
    entry = entry_for(fault, reason)
    entry = replace(entry, rows=frozenset([row.name]), example=tuple(example.items()))
    if not (row.cases and fault.case_labels):
        return replace(entry, slice=tuple(fault.slice), places=fault.occurrences)
    series_names = {place_in_series(label)[0] for label in fault.case_labels}
    drawn = frozenset(
        (name, series.drawn)
        for name, series in row.cases.series.items()
        if name in series_names and series.drawn
    )
    cases = frozenset(fault.case_labels)
    return replace(entry, candidate=row.candidate, cases=cases, drawn=drawn, in_a_pack=fault.in_a_pack)


def _example(fault: Fault) -> dict[str, str]:
    """Describe a fault for the people who read its entry: the call, what went wrong and the wrong side."""
    lines = fault.case or code_lines(fault.code) or [", ".join(fault.slice)]
    example = {"call": "\n".join(lines[:MAX_LINES] + ["..."] * bool(lines[MAX_LINES:]))}
    if (mismatch := fault.mismatch) and mismatch.worst:
        worst = mismatch.worst[0]
        example |= {
            "at": f"{mismatch.tensor} {worst.index}",
            "baseline": worst.baseline,
            "candidate": worst.candidate,
        }
    elif mismatch:
        example["difference"] = f"{mismatch.tensor}: {mismatch.detail or mismatch.symptom}"
    if fault.message:
        example["error"] = fault.message[:MAX_ERROR_LENGTH]
    return example | {"wrong_side": fault.wrong_side or "not known"}


def _reason(row: ModelResult, fault: Fault, example: dict[str, str], paddle: str | None) -> str:
    """Write the `reason` of a new entry: how the sides differ, in which pass or stage, on which Paddle."""
    baseline = row.baseline or "the baseline"
    candidate = row.candidate or "the candidate"
    if "candidate" in example:
        what = f"{candidate} gives {example['candidate']} where {baseline} gives {example['baseline']}"
    else:
        how = example.get("difference") or example.get("error", "they differ")
        what = f"{baseline} against {candidate}: {how[:80].rstrip('. ')}"
    culprit = fault.guilty_pass or fault.stage
    return ", ".join(filter(None, (what, culprit and f"in {culprit}", paddle and f"on Paddle {paddle}")))


def covers(entry: KnownFault, row: ModelResult, fault: Fault) -> bool:
    """Return whether an entry makes this fault an expected failure. The entry may be newer than the run."""
    holding = entry.for_cases([[label] for label in fault.case_labels])
    if not (holding and holding.holds_in([row.name], row.candidate)):
        return False
    return _describes(replace(entry, any_error=holding.any_error), fault)


def _describes(entry: KnownFault, fault: Fault) -> bool:
    """Return whether the fault is the entry's own fault, and no worse than when it was accepted."""
    return entry.matches(fault) and entry.allows(fault)


def _updated(entry: KnownFault, results: Results, models: set[str]) -> KnownFault | None:
    """Return an entry without the rows and cases that this run shows to be fixed, and with current sizes.

    Return None if the whole entry is to be removed.
    """
    scope = entry.among(models)
    rows = [row for row in results.models if scope.holds_in([row.name], row.candidate)]
    # Another error of the op must not keep an entry whose crash has been fixed.
    exact = replace(entry, any_error=False)
    seen = [(row, fault) for row in rows for fault in row.faults if _describes(exact, fault)]
    if entry.cases:
        left = _with_cases_left(entry, rows if len(rows) >= len(scope.rows) else [], seen)
    elif entry.rows:
        fixed = {row.name for row in rows if _is_settled(row, results)} - {row.name for row, _ in seen}
        left = replace(entry, rows=entry.rows - fixed) if entry.rows - fixed else None
    else:
        # A run that chose its models without a config, as `explore` does, is not the suite.
        is_suite = not results.partial and (results.config_digest or not results.selected)
        is_gone = is_suite and rows and not seen and all(_is_settled(row, results) for row in rows)
        return None if is_gone else entry
    if entry.any_fault:
        return left and replace(left, cases=left.cases & entry.cases)
    expected = [_entry(row, fault, results) for row, fault in seen if fault.known_reason == entry.reason]
    return _tightened(_completed(left, expected), expected) if left else None


def _with_cases_left(
    entry: KnownFault, rows: Sequence[ModelResult], seen: Sequence[Seen]
) -> KnownFault | None:
    """Return the entry without the cases that no longer have its fault, or None if no case is left.

    A case that the entry matched under another name, or as a case that was drawn later, is added by its
    label.
    """
    verdicts = [row.cases.again if row.cases else {} for row in rows]
    checked = {
        case
        for case in entry.cases
        if rows and all(by_label.get(case) in ("pass", "fail") for by_label in verdicts)
    }
    failing = {label for _, fault in seen for label in fault.case_labels}
    expected = {
        label for _, fault in seen if fault.known_reason == entry.reason for label in fault.case_labels
    }
    cases = entry.cases - (checked - failing) | expected
    return replace(entry, cases=cases) if cases else None


def _completed(entry: KnownFault, expected: Sequence[KnownFault]) -> KnownFault:
    """Add the fields that an entry from an earlier `accept` lacks. A hand-written entry is not changed."""
    if entry.example or not (expected and _is_from_accept(entry)):
        return entry
    new = _joined(*expected)
    message, signal = (None, new.signal) if entry.message == PROCESS_ENDED else (entry.message, None)
    more = {key: getattr(new, key) for key in ("max_error", "candidate", "drawn", "example")}
    return replace(entry, message=message, signal=signal, **more)


def _tightened(entry: KnownFault, expected: Sequence[KnownFault]) -> KnownFault:
    """Give the entry the sizes that this run measured, and drop those of places outside its scope."""
    if not (entry.sizes or _is_from_accept(entry)):
        return entry
    measured = largest_by_place(current.sizes for current in expected)
    unmeasured_rows = entry.rows.difference(row for current in expected for row in current.rows)

    def still_holds(place: str) -> bool:
        """Return whether the entry still covers the case or place under which a size is listed."""
        if entry.cases:
            return place in entry.cases
        return place in measured or any(place.startswith(place_in_row(row, "")) for row in unmeasured_rows)

    sizes = {place: old for place, old in entry.sizes.items() if still_holds(place)}
    # A figure is replaced only when the fault has shrunk, so that rounding does not change the file.
    shrunk = (
        place for place in measured if place not in sizes or not is_within(sizes[place], measured[place])
    )
    return replace(entry, sizes=sizes | {place: measured[place] for place in shrunk})


def _is_from_accept(entry: KnownFault) -> bool:
    """Return whether the entry has the fields that `accept` writes, and so is not hand-written."""
    return bool(entry.rows and entry.phase and entry.symptom and (entry.cases or entry.places))


def _is_settled(row: ModelResult, results: Results) -> bool:
    """Return whether the row was checked so fully that it cannot have a fault that it does not list."""
    if not row.cases:
        return row.verdict == "pass"
    follows_a_change = results.coverage is not None and results.coverage.changed is not None
    is_whole = row.cases.finished >= row.cases.total and not any(
        unsupported.reason.startswith(SKIPPED) for unsupported in row.cases.set_aside
    )
    return (
        is_whole and row.verdict != "error" and all(fault.op for fault in row.faults) and not follows_a_change
    )


def _kind(entry: KnownFault) -> KnownFault:
    """Return a value that is equal for entries that can be joined.

    A case's label is valid in one row only. An `unstable` entry limits no sizes, so it joins no steady entry.
    """
    entry = replace(
        entry,
        reason="",
        max_error=None,
        in_a_pack=False,
        any_error=False,
        drawn=frozenset(),
        sizes={},
        example=(),
        signal=entry.signal and "any",
    )
    return replace(entry, cases=frozenset(["any"])) if entry.cases else replace(entry, rows=frozenset())


def _joined(*alike: KnownFault) -> KnownFault:
    """Join entries of the same kind into one entry, with all their rows and cases and the largest errors."""
    drawn = dict(sorted(pair for entry in alike for pair in entry.drawn))
    return replace(
        alike[0],
        max_error=greatest(*(entry.max_error for entry in alike)),
        in_a_pack=any(entry.in_a_pack for entry in alike),
        rows=frozenset(row for entry in alike for row in entry.rows),
        cases=frozenset(case for entry in alike for case in entry.cases),
        drawn=frozenset(drawn.items()),
        sizes=largest_by_place(entry.sizes for entry in alike),
    )
