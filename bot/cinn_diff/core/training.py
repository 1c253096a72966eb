"""Compares two training runs, to choose the steps that are checked.

The gap between two loss curves is no verdict, since rounding alone can grow to several percent in two steps.
A step is checked by replaying it on both sides, with equal weights and inputs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

# A smaller gap cannot come from a result that is out of tolerance.
SMALLEST_GAP = 3e-4
# Rounding widens the gap step by step. A step that widens it this many times is checked.
JUMP = 10
# A gradient below this share of the largest may be nothing but rounding.
NEGLIGIBLE_SHARE = 1e-3


@dataclass(frozen=True)
class TrainingStep:
    loss: float
    # The norm and the sum of each weight's gradient. A wrong gradient shows in these before the loss moves.
    gradients: Sequence[Sequence[float]] = ()

    @property
    def is_finite(self) -> bool:
        """Return whether the loss and the norm of every gradient are finite."""
        return math.isfinite(self.loss) and all(math.isfinite(norm) for norm, _ in self.gradients)


Curve = Sequence[TrainingStep]


def gap(baseline: TrainingStep, candidate: TrainingStep) -> float:
    """Return the largest relative difference between two finite steps."""
    gaps = [abs(baseline.loss - candidate.loss) / (max(abs(baseline.loss), abs(candidate.loss)) or 1)]
    floor = NEGLIGIBLE_SHARE * max((norm for norm, _ in baseline.gradients), default=0)
    for old, new in zip(baseline.gradients, candidate.gradients, strict=False):
        size = max(floor, *map(abs, old), *map(abs, new)) or 1
        gaps += [abs(first - second) / size for first, second in zip(old, new, strict=True)]
    return max(gaps)


def suspicious_steps(baseline: Curve, candidate: Curve) -> list[int]:
    """Return the steps at which the gap jumps, and the first at which only one side is finite."""
    jumps = []
    one_sided = []
    widest = 0.0
    for number, (old, new) in enumerate(zip(baseline, candidate, strict=False)):
        if old.is_finite != new.is_finite:
            one_sided.append(number)
        elif old.is_finite:
            width = gap(old, new)
            if width > max(SMALLEST_GAP, JUMP * widest):
                jumps.append(number)
            widest = max(widest, width)
    return sorted({*jumps, *one_sided[:1]})


def last_finite_step(curve: Curve) -> int:
    """Return the last step with a finite loss. Once the weights are NaN, a step compares nothing."""
    return max((number for number, step in enumerate(curve) if math.isfinite(step.loss)), default=0)


def first_nan_loss(baseline: Curve, candidate: Curve) -> int | None:
    """Return the step from which the candidate's loss is NaN or infinite, if the baseline's never is."""
    if not all(math.isfinite(step.loss) for step in baseline):
        return None
    return next((number for number, step in enumerate(candidate) if not math.isfinite(step.loss)), None)


def first_wrong_step(right: int, wrong: int, is_wrong: Callable[[int], bool]) -> int:
    """Return the first wrong step between a step that is right and a later step that is wrong.

    The step before `wrong` is tried first, since the curves most often point at the first wrong step.
    """
    step = wrong - 1
    while step > right:
        if is_wrong(step):
            wrong = step
        else:
            right = step
        step = (right + wrong) // 2
    return wrong
