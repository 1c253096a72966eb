"""A *known failure* excuses a located fault that matches all that it gives, and nothing else.

Its *scope* is the rows, and the cases of a row, in which it does so. One with no scope holds everywhere.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from ..judge.runs import PROCESS_ENDED
from ..results import Fault

MESSAGE_LENGTH = 80


@dataclass(frozen=True)
class KnownFault:
    # None stands for any op, which a config cannot ask for.
    op: str | None
    reason: str = ""
    phase: str | None = None
    symptom: str | None = None
    # A run of whole parts of the layer path; wildcards are allowed.
    layer: str | None = None
    slice: tuple[str, ...] = ()
    # Words of a crash's message.
    message: str | None = None
    # The most places of one model at which it is excused.
    places: int | None = None
    rows: frozenset[str] = frozenset()
    cases: frozenset[str] = frozenset()

    def holds_in(self, rows: Collection[str], cases: Collection[str]) -> bool:
        scopes = ((self.rows, rows), (self.cases, cases))
        return all(not scope or (names and scope.issuperset(names)) for scope, names in scopes)

    def matches(self, fault: Fault) -> bool:
        return (
            fault.op is not None
            and self.op in (None, fault.op)
            and self.phase in (None, fault.phase)
            and self.symptom in (None, fault.symptom)
            and (self.layer is None or fnmatchcase(f"/{fault.layer or ''}/", f"*/{self.layer.strip('/')}/*"))
            and self.slice in ((), tuple(fault.slice))
            and _words(self.message or "") in _words(fault.message or "")
        )

    def allows(self, occurrences: int) -> bool:
        return self.places is None or occurrences <= self.places


ANY_FAULT = KnownFault(None)


def first_match(known: Iterable[KnownFault], fault: Fault) -> KnownFault | None:
    """Of several, the one that allows the most places."""
    matching = (entry for entry in known if entry.matches(fault))
    return min(matching, key=lambda entry: (entry.places is not None, -(entry.places or 0)), default=None)


def entry_for(fault: Fault, row: str, reason: str) -> KnownFault:
    """The narrowest entry that excuses a fault."""
    entry = KnownFault(fault.op, reason, fault.phase, fault.symptom, rows=frozenset([row]))
    if fault.case_labels:
        # Its cases differ in their slices and messages, and their labels already say more.
        return replace(entry, cases=frozenset(fault.case_labels))
    message = fault.message if fault.symptom == "crash" else None
    if message:
        # One bug may raise any signal.
        message = PROCESS_ENDED if message.startswith(PROCESS_ENDED) else _words(message)[:MESSAGE_LENGTH]
    return replace(
        entry, slice=tuple(fault.slice), message=message and message.strip(), places=fault.occurrences
    )


def _words(message: str) -> str:
    """One cause reads the same whatever the sizes and addresses in it."""
    return " ".join(re.findall(r"\b[^\W\d]+\b", message))
