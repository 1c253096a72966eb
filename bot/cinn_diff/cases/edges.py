"""Shrinks a failing schedule case in size, to its *edge*: a size that fails, next to one that passes."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from .case import Case, Shape
from .schedule_plans import SchedulePlan
from .schedules import MEASURES, REGIMES


def find_edge(
    plan: SchedulePlan, case: Case, fails: Callable[[SchedulePlan], bool]
) -> tuple[SchedulePlan, str]:
    """Return the smallest failing plan that was found, and a sentence that describes its edge.

    `case` is the plan as it was built, since some sizes depend on the GPU. Each call of `fails` costs a
    compile.
    """
    work = REGIMES[plan.regime].work
    start = _sizes_of(plan, case)

    @cache
    def fails_at(sizes: Shape) -> bool:
        return sizes == start or fails(replace(plan, size=sizes))

    sizes = start
    for place in range(len(sizes)):
        sizes = _least(sizes, place, fails_at)
    smallest = plan if sizes == start else replace(plan, size=sizes)
    # The last size decides most schedules. Shrinking it may have moved the edge of an earlier size.
    for place in reversed(range(len(sizes))):
        if (size := sizes[place]) > 1 and not fails_at(_with(sizes, place, size - 1)):
            return smallest, f"fails from {size:,} {MEASURES[work][place]}; passes at {size - 1:,}"
    counts = (f"{size:,} for {measure}" for size, measure in zip(sizes, MEASURES[work], strict=True))
    return smallest, f"fails down to {' and '.join(counts)}"


def _sizes_of(plan: SchedulePlan, case: Case) -> Shape:
    work = REGIMES[plan.regime].work
    if work == "broadcast":
        return plan.sizes
    return case.inputs[0].shape[::-1] if work == "columns" else case.inputs[0].shape


def _least(sizes: Shape, place: int, fails_at: Callable[[Shape], bool]) -> Shape:
    """Return `sizes` with the size at `place` shrunk to the smallest that is found to fail.

    Schedules change just past a power of two, where there is always a tail, so those sizes are tried first.
    """

    def fails(size: int) -> bool:
        return fails_at(_with(sizes, place, size))

    steps = [size for size in (1, *(2**n + 1 for n in range(40))) if size < sizes[place]] + [sizes[place]]
    first = 0 if fails(1) else bisect_left(steps, True, 1, len(steps) - 1, key=fails)
    if not first or not fails(steps[first] - 1):
        return _with(sizes, place, steps[first])
    return _with(
        sizes,
        place,
        bisect_left(range(steps[first]), True, steps[first - 1] + 1, steps[first] - 1, key=fails),
    )


def _with(sizes: Shape, place: int, size: int) -> Shape:
    return (*sizes[:place], size, *sizes[place + 1 :])
