"""Decides the order in which faults are reported, and which of them probably share a cause."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable

from ..results import Fault
from .key import key_of

AGES = ("pass", None, "fail")
SIDES = ("candidate", None, "baseline")
# A crash stops a user at once, and a wrong form or a NaN spoils everything after it.
DAMAGE = {"crash": 0, "timeout": 0, "inferred_shape": 1, "shape": 1, "dtype": 1, "nan": 2, "values": 3}
# Paddle ends an error with the C++ line that raised it.
RAISED_AT = re.compile(r"\(at \S*?([\w.]+:\d+)\)")


def rank(fault: Fault) -> tuple[int, ...]:
    """Return the sort key of a fault.

    Unexpected faults come before expected ones, new before pre-existing, the candidate's before the
    baseline's, and located before unlocated. The rest is ordered by harm.
    """
    known = fault.known_reason is not None
    age = AGES.index(fault.on_base)
    return known, age, SIDES.index(fault.wrong_side), fault.op is None, DAMAGE.get(fault.symptom or "", 0)


def ranked(faults: Iterable[Fault]) -> list[Fault]:
    """Sort the faults by `rank`.

    Faults of equal rank keep their order, which in a model is that of its ops.
    """
    return sorted(faults, key=rank)


def probable_cause(fault: Fault) -> Hashable:
    """Return a value that is equal for faults that probably need the same fix. This guess changes no key."""
    key = key_of(fault)
    if raised := RAISED_AT.search(fault.message or ""):
        return "error", raised[1], key.error
    # A pass that fails on a lone op, as one that only chooses its kernel does, has a fault for each op.
    if fault.guilty_pass and fault.slice[1:]:
        return "pass", fault.guilty_pass, DAMAGE.get(fault.symptom or "")
    return ("slice", key.blame, *fault.slice) if fault.op and fault.slice else key
