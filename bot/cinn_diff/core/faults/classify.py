"""Decides whether a failure is new, known, pre-existing or fixed. All other code uses this rule."""

from __future__ import annotations

from typing import Literal

from ..results import CANDIDATE_WRONG, WITHIN_TOLERANCE, Fault, ModelResult, Speed, Status
from .known_failures import KnownFault

Category = Literal["new", "known", "pre-existing", "fixed"]
OnBase = Literal["pass", "fail"] | None

# A row gets the first of these categories that any of its failures has.
CATEGORIES: tuple[Category, ...] = ("new", "known", "pre-existing", "fixed")
ALSO_ON_BASE = "The base branch's Paddle has it too."


def classify(fails: bool, on_base: OnBase, listed: bool = False) -> Category | None:
    """Return the category of a result, or None if there is nothing to report.

    `on_base` is `fail` only if the base's Paddle has this very failure. `listed` says that the known failures
    name it. A failure that was not compared with the base is new.
    """
    if on_base == "fail":
        return "pre-existing" if fails else "fixed"
    if not fails:
        return None
    return "known" if listed else "new"


def expected_because(fault: Fault, entry: KnownFault | None, excuse_base_faults: bool) -> str | None:
    """Return why a fault does not fail its row, or None if it does. `entry` is its known failure."""
    if entry and entry.allows(fault):
        return entry.reason
    is_pre_existing = classify(True, fault.on_base) == "pre-existing"
    return ALSO_ON_BASE if is_pre_existing and excuse_base_faults else None


def status_on_base(base_status: Status | None) -> OnBase:
    """Return whether a whole row passed or failed on the base, or None if it had no verdict there."""
    if base_status in WITHIN_TOLERANCE:
        return "pass"
    return "fail" if base_status in CANDIDATE_WRONG else None


def fault_on_base(row: ModelResult, fault: Fault) -> OnBase:
    """Return whether the base has a fault. Stored results may say so only in its reason or its row."""
    if fault.known_reason == ALSO_ON_BASE:
        return "fail"
    return fault.on_base or (row.on_base if fault is row.first_failing_op else None)


def classify_fault(row: ModelResult, fault: Fault) -> Category:
    """Return whether a fault of this row is new, known or pre-existing."""
    category = classify(True, fault_on_base(row, fault), row.known or fault.known_reason is not None)
    assert category
    return category


def classify_gates(speed: Speed) -> dict[str, Category | None]:
    """Return the category of each speed gate that either Paddle fails, by its sentence or key."""
    failed = [*speed.failed_gates, *speed.old_gates]
    return {
        gate: classify(gate in failed, "fail" if gate in (*speed.old_gates, *speed.fixed_gates) else None)
        for gate in (*failed, *speed.fixed_gates)
    }


def classify_row(row: ModelResult) -> Category | None:
    """Return the first of `CATEGORIES` that the row's faults, status or speed gates have, or None."""
    found: list[Category | None] = [classify_fault(row, fault) for fault in row.faults]
    found = found or [_classify_status(row)]
    gates = classify_gates(row.speed or Speed()).values()
    return next((category for category in CATEGORIES if category in (*found, *gates)), None)


def _classify_status(row: ModelResult) -> Category | None:
    """Return the category of a row that lists no fault, from its status on the head and on the base."""
    if row.status not in WITHIN_TOLERANCE | CANDIDATE_WRONG:
        return None
    return classify(row.status in CANDIDATE_WRONG, row.on_base or status_on_base(row.base_status))
