"""To *accept* a run is to bring a list of known failures up to date with it.

Each new located fault gets an entry for just the rows or cases that show it. An entry loses a row or a case
only on evidence: the row was judged to its end, and that fault was not in it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ..results import Fault, ModelResult, Results
from .known_failures import KnownFault, entry_for


def accepted(entries: Sequence[KnownFault], results: Results) -> list[tuple[KnownFault, int | None]]:
    """The new list, sorted. With each entry comes the place in `entries` of the one that it was."""
    rows = {row.name: row for row in results.models if _is_settled(row, results)}
    whole = not results.partial and bool(rows) and len(rows) == len(results.measured)
    kept: list[tuple[KnownFault, int | None]] = [
        (left, place) for place, entry in enumerate(entries) if (left := _still_failing(entry, rows, whole))
    ]
    by_kind = {_kind(entry): at for at, (entry, _) in enumerate(kept) if entry.rows}
    for new in new_entries(results.models, results.environment.paddle):
        if any(_covers(entry, new) for entry, _ in kept):
            continue
        if (at := by_kind.get(_kind(new))) is None:
            kept.append((new, None))
        else:
            kept[at] = (_joined(kept[at][0], new), kept[at][1])
    return sorted(kept, key=lambda pair: _order(pair[0]))


def new_entries(rows: Iterable[ModelResult], paddle: str | None) -> list[KnownFault]:
    """For the located faults that nothing excused. Rows that fail in the same way share an entry."""
    found: dict[KnownFault, list[KnownFault]] = {}
    for row in rows:
        for fault in row.faults:
            if fault.op and fault.known_reason is None:
                entry = entry_for(fault, row.name, _reason(row, fault, paddle))
                found.setdefault(_kind(entry), []).append(entry)
    return [_joined(*alike) for alike in found.values()]


def _is_settled(row: ModelResult, results: Results) -> bool:
    """Whether a fault that the row does not show is not in it."""
    if not row.cases:
        return row.verdict == "pass"
    follows_a_change = results.coverage is not None and results.coverage.changed is not None
    return row.verdict != "error" and row.cases.finished >= row.cases.total and not follows_a_change


def _still_failing(entry: KnownFault, settled: Mapping[str, ModelResult], whole: bool) -> KnownFault | None:
    names = entry.rows & settled.keys() if entry.rows else settled.keys()
    seen = {name: [fault for fault in settled[name].faults if _excuses(entry, fault)] for name in names}
    if not entry.rows:
        return entry if any(seen.values()) or not whole else None
    rows = entry.rows - {name for name, faults in seen.items() if not faults}
    cases = entry.cases
    if cases and rows <= seen.keys():
        cases &= {label for faults in seen.values() for fault in faults for label in fault.case_labels}
    return replace(entry, rows=rows, cases=cases) if rows and bool(cases) == bool(entry.cases) else None


def _excuses(entry: KnownFault, fault: Fault) -> bool:
    # In a row of cases the occurrences count cases, and not places.
    return entry.matches(fault) and (bool(fault.case_labels) or entry.allows(fault.occurrences))


def _kind(entry: KnownFault) -> KnownFault:
    """Equal for entries that can be joined without excusing more. A case's label holds in one row only."""
    if entry.cases:
        return replace(entry, reason="", cases=frozenset(["any"]))
    return replace(entry, reason="", rows=frozenset())


def _joined(*alike: KnownFault) -> KnownFault:
    return replace(
        alike[0],
        rows=frozenset(row for entry in alike for row in entry.rows),
        cases=frozenset(case for entry in alike for case in entry.cases),
    )


def _covers(entry: KnownFault, new: KnownFault) -> bool:
    """Whether one that was written after the run already excuses it."""
    keys = ("phase", "symptom", "layer", "slice", "message", "places")
    alike = all(getattr(entry, key) in (None, (), getattr(new, key)) for key in keys)
    return entry.op == new.op and alike and entry.holds_in(new.rows, new.cases)


def _reason(row: ModelResult, fault: Fault, paddle: str | None) -> str:
    culprit = fault.guilty_pass or fault.stage
    sides = f"{row.baseline or 'baseline'} against {row.candidate or 'candidate'}"
    return f"{sides}{f' on Paddle {paddle}' if paddle else ''}{f', in {culprit}' if culprit else ''}"


def _order(entry: KnownFault) -> tuple[object, ...]:
    words = (entry.op, entry.phase, entry.symptom, entry.layer, entry.message)
    return [word or "" for word in words], entry.slice, entry.places or 0, sorted(entry.rows)
