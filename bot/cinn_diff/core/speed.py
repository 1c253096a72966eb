"""Relative speed from paired timings, and the optional gates on it."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from .checks import Check, not_applicable, passed, unresolved
from .results import Ratio, Speed

# The chance that the true ratio lies beyond one given end of the interval.
TAIL = 0.005
# Two processes that run the same program differ by a steady few percent, which no number of rounds removes.
PROCESS_BIAS = 1.03
# A few noisy rounds can look fine by luck. So a gate stays undecided while the candidate could still miss it
# by this factor.
MATERIAL_SLOWDOWN = 1.1
BASE = "the base branch"


@dataclass(frozen=True)
class SpeedGates:
    # Applies against the baseline and, unless `min_speed_against_base` is given, against the base's Paddle
    # too.
    min_relative_speed: float | None = None
    max_first_call: float | None = None
    no_recompiles: bool = False
    min_speed_against_base: float | None = None
    # As a multiple of the base's first call.
    max_first_call_against_base: float | None = None
    allow_old_failures: bool = False

    @property
    def any(self) -> bool:
        """Return whether at least one gate is set."""
        return replace(self, allow_old_failures=False) != SpeedGates()

    @property
    def min_against_base(self) -> float | None:
        """Return the least speed that the candidate must have against the base, or None for no gate."""
        return self.min_speed_against_base or self.min_relative_speed

    def applied_to(self, speed: Speed, has_base: bool) -> Speed:
        """Return `speed` with the outcome of each gate.

        A gate that the base's Paddle fails too is a pre-existing failure. A gate against the base can only be
        a new failure.
        """
        on_base = Speed(relative=speed.base_relative, candidate_first_s=speed.base_first_s)
        failed = self._failed(speed)
        before = self._failed(on_base)
        pre_existing = [sentence for gate, sentence in failed.items() if gate in before]
        return replace(
            speed,
            failed_gates=[
                sentence
                for sentence in failed.values()
                if not (self.allow_old_failures and sentence in pre_existing)
            ],
            old_gates=pre_existing,
            fixed_gates=[gate[0] for gate in before if gate not in failed],
            unchecked_gates=self._unchecked(speed, has_base),
        )

    def check_of(self, speed: Speed, base_should_run: bool) -> Check:
        """Return the speed check of a row. `speed` must have these gates applied.

        `base_should_run` says that the base's Paddle had a problem of its own. A gate that could not be
        checked against the base is then unresolved.
        """
        if speed.failed_gates:
            return Check("speed", "failed", speed.failed_gates[0])
        if not self.any:
            return not_applicable("speed", "switched_off")
        for key, least, ratio, other in self._paces(speed):
            # Two processes differ by a few percent, so a gate that is missed by no more than that has held.
            if least <= ratio.high and ratio.low * MATERIAL_SLOWDOWN < least:
                message = f"{key} is undecided: {_pace(ratio, other)}. Time it on a quieter machine."
                return unresolved("speed", message)
        if base_should_run and not speed.relative_to_base and speed.unchecked_gates:
            return unresolved("speed", speed.unchecked_gates[-1])
        return passed("speed")

    def notes_on(self, speed: Speed) -> list[str]:
        """Return the row's notes on the gates that were not checked, are allowed to fail, or are now met."""
        allowed = speed.old_gates if self.allow_old_failures else []
        return [
            *speed.unchecked_gates,
            *(f"This gate is allowed to fail, since the base fails it too: {gate}" for gate in allowed),
            *(f"The candidate now meets {gate}, which the base does not." for gate in speed.fixed_gates),
        ]

    def _failed(self, speed: Speed) -> dict[tuple[str, str], str]:
        """Return a sentence for each failed gate, by its config key and the side that it is measured against.

        Each sentence starts with the config key.
        """
        failed = {
            (key, other): f"{key}: {_pace(ratio, other)}, below {least:g}."
            for key, least, ratio, other in self._paces(speed)
            if ratio.high < least
        }
        first = speed.candidate_first_s or 0.0
        max_seconds = self.max_first_call
        if max_seconds is not None and first > max_seconds:
            failed["max_first_call", ""] = (
                f"max_first_call: the first call took {first:.2f} s, over {max_seconds:g} s."
            )
        times = self.max_first_call_against_base
        before = speed.base_first_s
        if times and before and first > times * before:
            failed["max_first_call_against_base", BASE] = (
                f"max_first_call_against_base: the first call took {first:.2f} s, over {times:g} times the "
                f"base's {before:.2f} s."
            )
        if self.no_recompiles and speed.recompilations:
            failed["no_recompiles", ""] = (
                f"no_recompiles: {speed.recompilations} of {speed.compilations} compilations were repeats."
            )
        return failed

    def _paces(self, speed: Speed) -> list[tuple[str, float, Ratio, str]]:
        """List each gate on relative speed that is set and was timed.

        Each entry has the config key, the least speed, the measured ratio and the name of the other side.
        """
        key = "min_speed_against_base" if self.min_speed_against_base else "min_relative_speed"
        gates = (
            ("min_relative_speed", self.min_relative_speed, speed.relative, "the baseline"),
            (key, self.min_against_base, speed.relative_to_base, BASE),
        )
        return [(key, least, ratio, other) for key, least, ratio, other in gates if least and ratio]

    def _unchecked(self, speed: Speed, has_base: bool) -> list[str]:
        """Return a sentence for each gate that was undecided or could not be checked.

        Only a proven slowdown fails a row, so the report must say when the timing proved nothing.
        """
        found = [
            f"{key} is undecided after {speed.rounds} rounds: {_pace(ratio, other)}."
            for key, least, ratio, other in self._paces(speed)
            if is_undecided(ratio, least)
        ]
        why = (
            "its Paddle could not be timed on this model, or gave other graphs"
            if has_base
            else "no base Paddle was given"
        )
        needing = {
            "min_relative_speed": has_base and not self.min_speed_against_base and self.min_relative_speed,
            "min_speed_against_base": self.min_speed_against_base,
            "max_first_call_against_base": self.max_first_call_against_base,
        }
        keys = [key for key, needs in needing.items() if needs and not speed.relative_to_base]
        return found + [f"{key} was not checked against {BASE}: {why}." for key in keys]


def relative_speed(reference: Sequence[float], measured: Sequence[float]) -> Ratio:
    """Return the median ratio of paired step times, with a sign-test interval.

    One stalled round cannot move either of them.
    """
    ratios = sorted(first / second for first, second in zip(reference, measured, strict=True))
    count = len(ratios)
    tails = itertools.accumulate(math.comb(count, heads) for heads in range(count))
    trimmed = max(0, next(heads for heads, ways in enumerate(tails) if ways / 2**count > TAIL) - 1)
    return Ratio(
        statistics.median(ratios), ratios[trimmed] / PROCESS_BIAS, ratios[-1 - trimmed] * PROCESS_BIAS
    )


def is_undecided(ratio: Ratio, least: float) -> bool:
    """Return whether the candidate is not proven too slow, but looks so or could still be much too slow."""
    return least <= ratio.high and (ratio.value < least or ratio.low * MATERIAL_SLOWDOWN < least)


def _pace(ratio: Ratio, other: str) -> str:
    """Describe the candidate's speed against `other` in words, as a confidence interval."""
    return f"the candidate runs at {ratio.low:.2f} to {ratio.high:.2f} times the speed of {other}"
