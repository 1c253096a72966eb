"""The cases that `ops: changed` adds for the areas of the compiler that a change touches."""

from __future__ import annotations

from collections.abc import Sequence

from ...cases.plain import dtypes_of
from ...cases.plans import GraphPlan, PlainPlan, Plan, SweepPlan
from ...cases.recipes import RECIPES, Family
from ...cases.schedule_plans import schedule_plans
from ...cases.schedules import USUAL_REGIMES
from ...changes.areas import OTHER

# The kinds of case that reach each area. results.json and the coverage line name them.
KINDS = {
    "schedule": ("schedules",),
    # A change to fusion or codegen can miscompile any op, and the code diff of ops covers neither.
    "fusion": ("schedules", "graphs", "ops"),
    "codegen": ("schedules", "graphs", "ops"),
    "shapes": ("unknown_sizes",),
    "recompute": ("graphs",),
    "passes": ("graphs",),
    "tracing": ("graphs",),
    "decomposition": ("ops",),
    "ir": ("ops",),
}
# CINN has a function for each dtype of these ops. The others only move elements, or call a library.
COMPUTED_BY_DTYPE: tuple[Family, ...] = (
    "activation",
    "math",
    "arithmetic",
    "logic",
    "scale",
    "cast",
    "reduction",
)
GRAPHS = 128
# The number of cases with unknown sizes for each op that the change names.
CASES_PER_TOUCHED_OP = 32
# For a change in no known area, one case in this many is taken. The number is prime, so that the chosen cases
# come from every pattern.
MIX_STRIDE = 11


def plans_for_areas(areas: Sequence[str], ops: Sequence[str], seed: int) -> dict[str, Sequence[Plan]]:
    """Return the plans that test these areas, by kind of case.

    `ops` are the touched ops that have a recipe.
    """
    cases: dict[str, Sequence[Plan]] = {
        "schedules": schedule_plans(USUAL_REGIMES, seed),
        "unknown_sizes": [
            SweepPlan(op, seed, index, unknown_sizes=True)
            for op in RECIPES
            for index in range(CASES_PER_TOUCHED_OP if op in ops else 1)
        ],
        "graphs": [GraphPlan(seed, index) for index in range(GRAPHS)],
        "ops": [plan for op in RECIPES for plan in _plain_plans(op, seed, every_dtype="codegen" in areas)],
    }
    if OTHER in areas:
        return {kind: plans[::MIX_STRIDE] for kind, plans in cases.items()}
    wanted = {kind for area in areas for kind in KINDS.get(area, ())}
    return {kind: plans for kind, plans in cases.items() if kind in wanted}


def _plain_plans(op: str, seed: int, every_dtype: bool) -> list[Plan]:
    """Return an op's plain case in its first dtype, or in each dtype where that matters."""
    dtypes = dtypes_of(op)
    by_dtype = every_dtype and RECIPES[op].family in COMPUTED_BY_DTYPE
    return [PlainPlan(op, seed, dtype=dtype) for dtype in (dtypes if by_dtype else dtypes[:1])]
