"""Lists the rows that changed since the base's Paddle, which for a release is the previous release."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..core.faults.classify import classify_gates, classify_row
from ..core.results import CANDIDATE_WRONG, WITHIN_TOLERANCE, ModelResult, Results, Speed


@dataclass
class Changes:
    """The rows that changed since the base's Paddle. A row with no verdict on either side is `uncompared`."""

    new: list[ModelResult] = field(default_factory=list)
    fixed: list[ModelResult] = field(default_factory=list)
    old: list[ModelResult] = field(default_factory=list)
    uncompared: list[ModelResult] = field(default_factory=list)


def changes(results: Results) -> Changes:
    found = Changes()
    for row in results.measured:
        category = classify_row(row)
        if not was_compared_with_base(row):
            found.uncompared.append(row)
        elif category:
            # A known failure that the base does not have appeared after the base, so it counts as new.
            {"pre-existing": found.old, "fixed": found.fixed}.get(category, found.new).append(row)
    return found


def was_compared_with_base(row: ModelResult) -> bool:
    speed = row.speed or Speed()
    resolved = WITHIN_TOLERANCE | CANDIDATE_WRONG
    if row.status not in CANDIDATE_WRONG and any(classify_gates(speed).values()):
        return bool(speed.relative_to_base or speed.old_gates)
    if row.status in CANDIDATE_WRONG and row.base_status in CANDIDATE_WRONG:
        # A failure on both sides does not show that they fail in the same way.
        return bool(row.on_base or any(fault.on_base for fault in row.faults))
    return row.status in resolved and row.base_status in resolved
