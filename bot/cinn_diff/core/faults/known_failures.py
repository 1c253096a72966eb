"""A *known failure* makes a located fault expected, if the fault matches every field that it gives.

It gives some parts of a fault's key, and a *scope*: the rows, and the cases of a row, in which it holds. An
entry with no scope holds everywhere.
"""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from ..compare.runs import PROCESS_ENDED, error_signature
from ..names import words_of
from ..results import Fault
from .error_size import Sizes, is_within
from .key import key_of

# An error that is this many times an entry's `max_error` is another fault.
MAX_ERROR_GROWTH = 10
# With these symptoms the candidate gives no result.
ERROR_SYMPTOMS = ("crash", "timeout", "inferred_shape")
NUMBERED = re.compile(r"(.+ \d+)/(\d+)((?:/\w+)+)?")


def place_in_series(label: str) -> tuple[str | None, int]:
    """Return a case's series and number: `lerp 0/17` is case 17 of `lerp 0`. A traced call has no series."""
    found = NUMBERED.fullmatch(label)
    return (found[1] + (found[3] or ""), int(found[2])) if found else (None, 0)


def place_in_row(row: str, place: str) -> str:
    """Name a place of a model as `sizes` lists it. One entry may hold in several rows."""
    return f"{row}: {place}"


@dataclass(frozen=True)
class KnownFault:
    op: str
    reason: str = ""
    phase: str | None = None
    symptom: str | None = None
    # A run of whole parts of the layer path; wildcards are allowed.
    layer: str | None = None
    slice: tuple[str, ...] = ()
    # Words of a crash's message.
    message: str | None = None
    # What ended the process. Any other end matches too, since one bug may raise any signal.
    signal: str | None = None
    # At how many places of one model the fault is expected, and its largest error when it was accepted.
    places: int | None = None
    max_error: float | None = None
    # Unless this is set, the fault counts as new once the candidate's results vary.
    unstable: bool = False
    candidate: str | None = None
    rows: frozenset[str] = frozenset()
    cases: frozenset[str] = frozenset()
    # How many cases each series had when it was accepted. Those drawn since may have this fault too.
    drawn: frozenset[tuple[str, int]] = frozenset()
    # The fault needed several cases in one program. Which cases share a program is chance, so the entry holds
    # for any program of several cases.
    in_a_pack: bool = False
    # The op ends the process in these cases, so another run may give another error at that op, or hang.
    any_error: bool = False
    # The results of the listed cases vary, so each run may show another op or symptom, or none.
    any_fault: bool = False
    # How wrong each case or place was when it was accepted.
    sizes: Mapping[str, Sizes] = field(default_factory=dict, hash=False)
    # An example of the fault, only for people to read.
    example: tuple[tuple[str, str], ...] = ()

    def among(self, models: Collection[str]) -> KnownFault:
        """Return the entry as it applies to a run of these models.

        An entry for cases whose rows no longer exist holds for its candidate in any row.
        """
        is_orphan = self.candidate and self.cases and self.rows.isdisjoint(models)
        return replace(self, rows=frozenset()) if is_orphan else self

    def holds_in(self, rows: Collection[str], candidate: str | None) -> bool:
        """Return whether the entry's scope includes this candidate and all these rows."""
        return self.candidate in (None, candidate) and (not self.rows or self.rows.issuperset(rows))

    def for_cases(self, cases: Collection[Collection[str]]) -> KnownFault | None:
        """Return the entry as it applies to all these cases, or None if it does not.

        Each case is given as the collection of its names.
        """
        unlisted = [names for names in cases if self.cases.isdisjoint(names)]
        if not self.cases or (cases and not unlisted):
            return self
        is_later = cases and all(any(map(self._is_drawn_later, names)) for names in unlisted)
        return self._for_unlisted_cases() if is_later else None

    def for_program(self, cases: Collection[Collection[str]]) -> KnownFault | None:
        """Return the entry as it applies to one program of these cases, or None if it does not."""
        in_any = self._for_unlisted_cases() if self.in_a_pack and len(cases) > 1 else None
        return self.for_cases(cases) or in_any

    def _for_unlisted_cases(self) -> KnownFault:
        """Return the entry for cases that it does not list. They have no accepted error size or crash."""
        return replace(self, max_error=None, any_error=False, any_fault=False)

    def _is_drawn_later(self, label: str) -> bool:
        """Return whether the case was added to its series after the entry was accepted."""
        series, index = place_in_series(label)
        return any(series == name and index >= count for name, count in self.drawn)

    def matches(self, fault: Fault) -> bool:
        """Return whether the entry describes this fault. The scope and the fault's size are not checked."""
        if self.any_fault and self.cases:
            # During the search a fault has no cases yet, and only the entries for its case are offered.
            return not fault.case_labels or not self.cases.isdisjoint(fault.case_labels)
        if self.any_error and self.cases and fault.symptom in ERROR_SYMPTOMS:
            return self.op == fault.op
        return (
            self.op == fault.op
            and self.phase in (None, fault.phase)
            and self.symptom in (None, fault.symptom)
            and (self.layer is None or fnmatchcase(f"/{fault.layer or ''}/", f"*/{self.layer.strip('/')}/*"))
            and self.slice in ((), tuple(fault.slice))
            and self.has_error(fault.message or "")
        )

    def has_error(self, message: str) -> bool:
        """Return whether an error with this message may be the entry's error."""
        ends_alike = not self.signal or error_signature(message) == PROCESS_ENDED
        return ends_alike and words_of(self.message or "") in words_of(message)

    def allows(self, fault: Fault) -> bool:
        """Return whether the fault is no worse than it was when the entry was accepted.

        In a row of cases, `occurrences` counts cases and not places, so `places` does not limit it.
        """
        too_many = self.places and not fault.case_labels and fault.occurrences > self.places
        too_large = (fault.largest_error or 0) > MAX_ERROR_GROWTH * (self.max_error or math.inf)
        is_as_accepted = all(self._allows_at(place, sizes) for place, sizes in fault.sizes.items())
        now_varies = fault.unstable and not (self.unstable or self.any_fault)
        return is_as_accepted and not (too_many or too_large or now_varies)

    def _allows_at(self, place: str, sizes: Sizes) -> bool:
        """Return whether the entry allows errors of these sizes in this case or at this place."""
        if place not in self.sizes:
            # For cases, the scope says where the entry holds. For a model, only `sizes` lists the places.
            return bool(self.cases) or not self.sizes
        # Results that vary from run to run have no one size.
        return self.unstable or is_within(sizes, self.sizes[place])

    def everywhere(self) -> KnownFault:
        """Return the entry without its scope, for programs other than those in which it was accepted."""
        return replace(
            self, rows=frozenset(), cases=frozenset(), layer=None, places=None, max_error=None, sizes={}
        )


def first_match(known: Iterable[KnownFault], fault: Fault) -> KnownFault | None:
    """Return the entry that matches a fault. Prefer one that allows it, then one that allows more places."""
    matching = (entry for entry in known if entry.matches(fault))
    return min(
        matching,
        key=lambda entry: (not entry.allows(fault), entry.places is not None, -(entry.places or 0)),
        default=None,
    )


def entry_for(fault: Fault, reason: str) -> KnownFault:
    """Return an entry with the fault's key and size, and with no scope."""
    key = key_of(fault)
    assert key.op
    entry = KnownFault(
        key.op,
        reason,
        key.phase,
        key.symptom,
        max_error=fault.largest_error,
        unstable=fault.unstable,
        sizes=fault.sizes,
    )
    if key.error != PROCESS_ENDED:
        return replace(entry, message=key.error)
    named = re.search(r"SIG[A-Z0-9]+|status \d+", fault.message or "")
    return replace(entry, signal=named[0] if named else "unknown")
