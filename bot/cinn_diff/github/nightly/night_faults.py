"""Finds which faults are new and which are fixed since the last night. It reads and writes nothing.

A *night* has two parts: the release suite, and `explore` with a new seed. A fault is *tracked* from the night
that finds it until a night shows that it is fixed. New random graphs may simply miss a fault, so `explore`
first runs the graphs of its tracked faults again.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from ...core.faults.key import FaultKey, key_of
from ...core.faults.triage import rank
from ...core.results import CANDIDATE_WRONG, Fault, ModelResult, Results
from ...report.pasted_block import pasted_block
from ...report.safe_text import one_line
from ..rest.facts import NO_ATTEMPT, Attempt

Part = Literal["suite", "explore"]
MAX_TEXT = 120


@dataclass(frozen=True)
class TrackedKey:
    """A fault's key as it is stored, with the row that shows it."""

    part: Part
    row: str
    op: str | None = None
    phase: str | None = None
    symptom: str | None = None
    blame: str | None = None
    error: str | None = None

    def matches(self, other: TrackedKey) -> bool:
        """Return whether two keys stand for the same fault in the same part and row."""
        ours, theirs = (
            FaultKey(key.op, key.phase, key.symptom, key.error, key.blame) for key in (self, other)
        )
        return (self.part, self.row) == (other.part, other.row) and ours.matches(theirs)


@dataclass(frozen=True)
class TrackedFault:
    key: TrackedKey
    # The commit on which the fault was first seen.
    since: str
    # The attempt that last showed the fault, and the path of the reproducer in that attempt's artifact.
    attempt: Attempt
    reproducer: str | None = None
    # The case label from which the fault's generated graph can be rebuilt.
    graph: str | None = None


@dataclass(frozen=True)
class NightState:
    """A stored format, kept in the first line of the tracking issue."""

    # The last commit on which both parts got a verdict, and the last attempt that was published.
    commit: str | None = None
    attempt: Attempt = NO_ATTEMPT
    faults: tuple[TrackedFault, ...] = ()


@dataclass(frozen=True)
class PartVerdict:
    attempt: Attempt
    results: Results


@dataclass(frozen=True)
class NightChanges:
    # Each new fault with the block of Python that reproduces it. The block may be empty.
    new: list[tuple[TrackedFault, str]]
    fixed: list[TrackedFault]
    still_open: list[TrackedFault]


def compare_nights(before: NightState, commit: str, parts: Mapping[Part, PartVerdict]) -> NightChanges:
    """Sort the faults into new, fixed and still open.

    A part that gave no usable results is not in `parts`, and its faults stay as they were.
    """
    rows = {(part, _text(row.name)): row for part, verdict in parts.items() for row in verdict.results.models}
    shown = {_key(part, row, fault): fault for (part, _), row in rows.items() for fault in _faults(row)}
    known = {key for key, fault in shown.items() if fault.known_reason is not None}

    def tracked(key: TrackedKey, since: str) -> TrackedFault:
        """Return the record of a fault that this night shows. `since` is the commit that first showed it."""
        fault = shown[key]
        return TrackedFault(
            key, since, parts[key.part].attempt, _text(fault.test or fault.repro), _text(fault.case_label)
        )

    fixed = []
    still_open = []
    seen = set(known)
    for earlier in before.faults:
        current_key = earlier.key if earlier.key in shown else next(filter(earlier.key.matches, shown), None)
        if current_key in seen:
            # The config now lists the fault as known, or the fault duplicates an earlier one.
            continue
        row = rows.get((earlier.key.part, earlier.key.row))
        if earlier.key.part in parts and row is None:
            # The fault's model is no longer in the config.
            continue
        if current_key:
            seen.add(current_key)
            still_open.append(tracked(current_key, earlier.since))
        elif row and _shows_fixed(row, earlier):
            fixed.append(earlier)
        else:
            still_open.append(earlier)

    failing_rows = {(earlier.key.part, earlier.key.row) for earlier in still_open}
    # A search that ran out of time names no op. In a row that already has an open fault, that is not a new
    # fault.
    fresh = [key for key in shown if key not in seen and (key.op or (key.part, key.row) not in failing_rows)]
    fresh.sort(key=lambda key: rank(shown[key]))
    still_open.sort(key=lambda earlier: rank(shown[earlier.key]) if earlier.key in shown else (2,))
    new = [(tracked(key, commit[:7]), pasted_block(shown[key].code)) for key in fresh]
    return NightChanges(new, fixed, still_open)


def _faults(row: ModelResult) -> list[Fault]:
    """Return the row's faults. A row that failed without a located fault gets one empty fault."""
    if row.faults or row.verdict != "fail":
        return row.faults
    return [Fault(None, None, [])]


def _key(part: Part, row: ModelResult, fault: Fault) -> TrackedKey:
    """Return the key under which a fault is tracked. A fault with no op gets the row's status, or `speed`."""
    key = TrackedKey(part, _text(row.name) or "")
    if fault.op is None:
        return replace(key, symptom=row.status if row.status in CANDIDATE_WRONG else "speed")
    return TrackedKey(
        part, key.row, **{name: _text(value) for name, value in key_of(fault)._asdict().items()}
    )


def _shows_fixed(row: ModelResult, tracked: TrackedFault) -> bool:
    """Return whether a row that does not show the tracked fault proves that the fault is fixed."""
    cases = row.cases
    if tracked.key.part == "explore":
        return cases is not None and cases.again.get(tracked.graph or "") == "pass"
    # A model's search may stop before it has found every fault. Each case of a sweep is checked on its own.
    every_case_finished = cases and not cases.halted and cases.finished >= cases.planned
    all_located = row.verdict == "fail" and all(fault.op for fault in _faults(row))
    return (row.verdict == "pass" and row.compared_something) or bool(every_case_finished and all_located)


def _text(untrusted: str | None) -> str | None:
    """Shorten untrusted text to one line that is fit to store. Return None for empty text."""
    return one_line(untrusted, MAX_TEXT) if untrusted else None
