"""Relative speed from paired timings, and the optional gates on it."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from .results import Ratio, Speed

# The chance that the true ratio lies beyond one given end of the interval.
TAIL = 0.005
# Two processes that run the same program differ by a steady few percent, which no number of rounds removes.
PROCESS_BIAS = 1.03
# A few noisy rounds can look fine by luck, so a gate is not left while it could be missed by this factor.
MATERIAL_SLOWDOWN = 1.1


@dataclass(frozen=True)
class SpeedGates:
    min_relative_speed: float | None = None
    max_first_call: float | None = None
    no_recompiles: bool = False

    @property
    def any(self) -> bool:
        return self != SpeedGates()

    def applied_to(self, speed: Speed, has_base: bool) -> Speed:
        failed = failed_gates(speed, self.min_relative_speed, self.max_first_call, self.no_recompiles)
        unchecked = self.undecided(speed)
        if self.min_relative_speed and has_base and not speed.relative_to_base:
            unchecked.append(
                "min_relative_speed was not checked against the base branch: its Paddle could not be timed "
                "on this model, or gave other graphs."
            )
        return replace(speed, failed_gates=failed, unchecked_gates=unchecked)

    def undecided(self, speed: Speed) -> list[str]:
        return undecided_gates(speed, self.min_relative_speed)


def relative_speed(reference: Sequence[float], measured: Sequence[float]) -> Ratio:
    """The median ratio of paired step times, with a sign-test interval, which a stalled round cannot move."""
    ratios = sorted(first / second for first, second in zip(reference, measured, strict=True))
    count = len(ratios)
    tails = itertools.accumulate(math.comb(count, heads) for heads in range(count))
    trimmed = max(0, next(heads for heads, ways in enumerate(tails) if ways / 2**count > TAIL) - 1)
    return Ratio(
        statistics.median(ratios), ratios[trimmed] / PROCESS_BIAS, ratios[-1 - trimmed] * PROCESS_BIAS
    )


def is_undecided(ratio: Ratio, least: float) -> bool:
    """It is not yet shown to be too slow, but it looks so, or could still be by much."""
    return least <= ratio.high and (ratio.value < least or ratio.low * MATERIAL_SLOWDOWN < least)


def undecided_gates(speed: Speed, min_relative_speed: float | None) -> list[str]:
    """Only a shown slowdown fails, so a reader must be told when the timing showed neither."""
    return [
        f"min_relative_speed is undecided after {speed.rounds} rounds: {sentence}."
        for ratio, sentence in _relative_speeds(speed)
        if min_relative_speed and is_undecided(ratio, min_relative_speed)
    ]


def failed_gates(
    speed: Speed, min_relative_speed: float | None, max_first_call: float | None, no_recompiles: bool
) -> list[str]:
    failed = [
        f"min_relative_speed: {sentence}, below {min_relative_speed:g}."
        for ratio, sentence in _relative_speeds(speed)
        if min_relative_speed is not None and ratio.high < min_relative_speed
    ]
    if max_first_call is not None and (speed.candidate_first_s or 0.0) > max_first_call:
        failed.append(
            f"max_first_call: the first call took {speed.candidate_first_s:.2f} s, over {max_first_call:g} s."
        )
    if no_recompiles and speed.recompilations:
        failed.append(
            f"no_recompiles: {speed.recompilations} of {speed.compilations} compilations were repeats."
        )
    return failed


def _relative_speeds(speed: Speed) -> list[tuple[Ratio, str]]:
    return [
        (ratio, f"the candidate runs at {ratio.low:.2f} to {ratio.high:.2f} times the speed of {other}")
        for ratio, other in ((speed.relative, "the baseline"), (speed.relative_to_base, "the base branch"))
        if ratio
    ]
