"""The numbers in a case's inputs.

A *domain* is the range in which an op is defined. A *style* is the kind of numbers that faults depend on,
such as ties or very large ones. A *fill* joins the two with a seed, and always gives the same array.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..core.arrays import Array, narrow, precision, widen

Style = Literal["normal", "ties", "zeros", "negative", "large", "tiny", "nan", "inf", "distinct", "sorted"]
ORDINARY: tuple[Style, ...] = ("normal",)
SPREAD: dict[Style, float] = {"large": 60.0, "tiny": 1e-4}
SPECIAL: dict[Style, tuple[float, ...]] = {"nan": (math.nan,), "inf": (math.inf, -math.inf)}
# Each case runs on this many sets of numbers, so that a build which keeps its first input is seen.
DATA_SETS = 2


@dataclass(frozen=True)
class Domain:
    """The numbers from `low` to `high`, both included, that are at least `gap` away from zero."""

    low: float = -math.inf
    high: float = math.inf
    gap: float = 0.0

    def holds(self, array: Array) -> bool:
        numbers = widen(array)
        return bool(((numbers >= self.low) & (numbers <= self.high) & (abs(numbers) >= self.gap)).all())


ANY = Domain()
POSITIVE = Domain(0.05)
NOT_NEGATIVE = Domain(0)
NOT_ZERO = Domain(gap=0.25)
PROBABILITY = Domain(0.02, 0.98)
# For what grows exponentially.
MODERATE = Domain(-6, 6)


@dataclass(frozen=True)
class Fill:
    style: Style = "normal"
    domain: Domain = ANY
    seed: int = 0

    def array(self, shape: tuple[int, ...], dtype: str, data_set: int = 0) -> Array:
        # Only floats differ between the data sets: an integer may decide a result's shape.
        random = np.random.default_rng([self.seed, data_set if precision(dtype) else 0])
        count = math.prod(shape)
        numbers: Array
        if dtype == "bool":
            numbers = random.random(count) < (0.15 if self.style == "zeros" else 0.5)
        elif not precision(dtype):
            numbers = self._integers(random, count, signed=not dtype.startswith("u"))
        elif dtype.startswith("complex"):
            numbers = self._floats(random, count) + 1j * self._floats(random, count)
        else:
            numbers = self._floats(random, count)
        return narrow(numbers.reshape(shape), dtype)

    def _integers(self, random: np.random.Generator, count: int, signed: bool) -> Array:
        reach = 100 if self.style == "large" else 2 if self.style == "ties" else 5
        low, high = self.domain.low, self.domain.high
        low = math.ceil(low) if math.isfinite(low) else -reach
        high = math.floor(high) if math.isfinite(high) else max(low, 0) + reach
        choices = np.arange(low if signed else max(low, 0), high + 1)
        numbers = random.choice(choices[abs(choices) >= self.domain.gap], count, self.style != "distinct")
        return np.sort(numbers) if self.style == "sorted" else numbers

    def _floats(self, random: np.random.Generator, count: int) -> Array:
        style, low, high = self.style, self.domain.low, self.domain.high
        numbers: Array = random.standard_normal(count) * SPREAD.get(style, 1.0)
        if style == "ties":
            numbers = np.round(numbers * 2) / 2
        elif style == "negative":
            numbers = -abs(numbers) - 0.1
        elif style == "zeros":
            numbers[_some(random, count)] = 0.0
        elif style in SPECIAL and self.domain == ANY and count:
            numbers[random.permutation(count)[: min(count - 1, 1 + count // 16)]] = random.choice(
                SPECIAL[style]
            )
        numbers = numbers + np.copysign(self.domain.gap, numbers)
        # What falls outside is mirrored in, which keeps ties and puts a zero on the edge.
        if math.isfinite(low) and math.isfinite(high):
            inside = (numbers >= low) & (numbers <= high)
            numbers = np.where(inside, numbers, low + abs(numbers) % (high - low or 1.0))
        elif math.isfinite(low):
            numbers = np.where(numbers >= low, numbers, low + abs(numbers))
        return np.sort(numbers) if style == "sorted" else numbers


def _some(random: np.random.Generator, count: int) -> Array:
    return random.permutation(count)[: (count + 2) // 3]
