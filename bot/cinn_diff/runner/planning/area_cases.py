"""The cases that `ops: changed` adds for the areas of the compiler that a change touches."""

from __future__ import annotations

from collections.abc import Sequence

from ...cases.plans import GraphPlan, Plan, SweepPlan
from ...cases.recipes import RECIPES
from ...cases.schedule_plans import schedule_plans
from ...cases.schedules import USUAL_REGIMES
from ...changes.areas import OTHER

# The kind of case that reaches each area. results.json and the coverage line name them.
KINDS = {
    "schedule": "schedules",
    "fusion": "schedules",
    "codegen": "schedules",
    "shapes": "unknown_sizes",
    "recompute": "graphs",
    "passes": "graphs",
    "tracing": "graphs",
    "decomposition": "ops",
    "ir": "ops",
}
GRAPHS = 128
# With unknown sizes, for each op that the change names.
CASES_PER_TOUCHED_OP = 32
# The mix takes one case in this many. It is prime, so those come from every pattern.
MIX_STRIDE = 11


def plans_for_areas(areas: Sequence[str], ops: Sequence[str], seed: int) -> dict[str, Sequence[Plan]]:
    """By kind. `ops` are the touched ops that have a recipe."""
    cases: dict[str, Sequence[Plan]] = {
        "schedules": schedule_plans(USUAL_REGIMES, seed),
        "unknown_sizes": [
            SweepPlan(op, seed, index, unknown_sizes=True)
            for op in RECIPES
            for index in range(CASES_PER_TOUCHED_OP if op in ops else 1)
        ],
        "graphs": [GraphPlan(seed, index) for index in range(GRAPHS)],
        "ops": [SweepPlan(op, seed, 0) for op in RECIPES],
    }
    if OTHER in areas:
        return {kind: plans[::MIX_STRIDE] for kind, plans in cases.items()}
    wanted = {KINDS.get(area) for area in areas}
    return {kind: plans for kind, plans in cases.items() if kind in wanted}
