"""Decides whether two faults are the same.

A fault's *key* leaves out where the fault was seen and its failing subgraph, because many subgraphs can lead
to one faulty rewrite.
"""

from __future__ import annotations

from typing import NamedTuple

from ..compare.runs import error_signature
from ..results import Fault


class FaultKey(NamedTuple):
    op: str | None
    phase: str | None
    symptom: str | None
    # The signature of a crash.
    error: str | None
    # The failing pass or stage. It is found last, and only if the search has time left.
    blame: str | None

    def matches(self, other: FaultKey) -> bool:
        """Return whether two keys are equal, ignoring an error or a blame that one of them lacks."""
        learnt = zip(self[3:], other[3:], strict=True)
        return self[:3] == other[:3] and all(a == b or not (a and b) for a, b in learnt)


def key_of(fault: Fault) -> FaultKey:
    error = error_signature(fault.message) if fault.symptom == "crash" and fault.message else None
    return FaultKey(fault.op, fault.phase, fault.symptom, error, fault.guilty_pass or fault.stage)


def greatest(*errors: float | None) -> float | None:
    """Return the largest error that is not None, or None if there is no such error."""
    return max((error for error in errors if error is not None), default=None)
