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

Style = Literal[
    "normal",
    "ties",
    "zeros",
    "negative",
    "large",
    "tiny",
    "nan",
    "inf",
    "distinct",
    "sorted",
    "rows",
    "columns",
    "sparse rows",
    "sparse columns",
    "exact",
    "nonfinite",
    "constant",
]
ORDINARY: tuple[Style, ...] = ("normal",)
SPREAD: dict[Style, float] = {"large": 60.0, "tiny": 1e-4}
SPECIAL: dict[Style, tuple[float, ...]] = {"nan": (math.nan,), "inf": (math.inf, -math.inf)}
# The numbers at which ops change their formula, have a pole or round either way.
EXACT = (0.0, 1.0, -1.0, -0.0, 0.5, -0.5, 2.0, -2.0, 1.5, 2.5, 3.0, -3.0, 6.0, 20.0)
# A bound of a domain that is this near to a whole number is there only to avoid a pole at that number.
MARGIN = 0.11
# Each case runs on this many sets of numbers, so that a build which keeps its first input is seen.
DATA_SETS = 2
# The minimum of a row's largest number, in the styles `rows` and `columns`.
PEAK = 3
# In those styles, the rows repeat after this many. The number is prime, so no tile's size is a multiple of
# it.
DISTINCT_ROWS = 61
# A sparse row has this many numbers at its start, at its end and between.
SPARSE_ELEMENTS = 24


@dataclass(frozen=True)
class Domain:
    """The numbers from `low` to `high`, both included, that are at least `gap` away from zero."""

    low: float = -math.inf
    high: float = math.inf
    gap: float = 0.0

    def holds(self, array: Array) -> bool:
        numbers = widen(array)
        return bool(((numbers >= self.low) & (numbers <= self.high) & (abs(numbers) >= self.gap)).all())

    def with_limits(self) -> Domain:
        """Return the domain with the points that it avoids, such as 0 for a logarithm."""

        def limit(bound: float) -> float:
            return round(bound) if math.isfinite(bound) and abs(bound - round(bound)) < MARGIN else bound

        return Domain(limit(self.low), limit(self.high))


ANY = Domain()
POSITIVE = Domain(0.05)
NOT_NEGATIVE = Domain(0)
NOT_ZERO = Domain(gap=0.25)
PROBABILITY = Domain(0.02, 0.98)
# For ops that grow exponentially.
MODERATE = Domain(-6, 6)


@dataclass(frozen=True)
class Fill:
    style: Style = "normal"
    domain: Domain = ANY
    seed: int = 0

    def array(self, shape: tuple[int, ...], dtype: str, data_set: int = 0) -> Array:
        """Return the values of an input. The same seed and data set always give the same values."""
        # Only floats differ between the data sets: an integer may decide a result's shape.
        random = np.random.default_rng([self.seed, data_set if precision(dtype) else 0])
        if self.style.endswith(("rows", "columns")):
            rows, length = shape if self.style.endswith("rows") else shape[::-1]
            to_reduce = _rows_to_reduce(random, rows, length, data_set)
            if self.style.startswith("sparse"):
                to_reduce = _thinned_out(random, to_reduce)
            return narrow(to_reduce if self.style.endswith("rows") else to_reduce.T.copy(), dtype)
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
        if self.style == "constant":
            numbers = np.repeat(numbers[:1], count)
        return narrow(numbers.reshape(shape), dtype)

    def _integers(self, random: np.random.Generator, count: int, signed: bool) -> Array:
        reach = 100 if self.style == "large" else 2 if self.style == "ties" else 5
        low = self.domain.low
        high = self.domain.high
        low = math.ceil(low) if math.isfinite(low) else -reach
        high = math.floor(high) if math.isfinite(high) else max(low, 0) + reach
        choices = np.arange(low if signed else max(low, 0), high + 1)
        numbers = random.choice(choices[abs(choices) >= self.domain.gap], count, self.style != "distinct")
        return np.sort(numbers) if self.style == "sorted" else numbers

    def _floats(self, random: np.random.Generator, count: int) -> Array:
        """Return `count` floats in this style, all inside the domain."""
        style = self.style
        low = self.domain.low
        high = self.domain.high
        if style in ("exact", "nonfinite") and (exact := self._exact_numbers()):
            # Every number occurs once before any repeats. A short tensor gets those at the front of the list.
            front = exact[: max(count, 4)]
            return random.permutation(np.resize(random.permutation(front), count))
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
        # Numbers outside the domain are mirrored into it, which keeps ties and puts a zero on the edge.
        if math.isfinite(low) and math.isfinite(high):
            inside = (numbers >= low) & (numbers <= high)
            numbers = np.where(inside, numbers, low + abs(numbers) % (high - low or 1.0))
        elif math.isfinite(low):
            numbers = np.where(numbers >= low, numbers, low + abs(numbers))
        return np.sort(numbers) if style == "sorted" else numbers

    def _exact_numbers(self) -> list[float]:
        domain = self.domain
        bounds = [bound for bound in (domain.high, domain.low) if math.isfinite(bound)]
        finite = [number for number in (*bounds, *EXACT) if domain.holds(np.array(number, "float64"))]
        infinite = [bound for bound in (domain.high, domain.low) if math.isinf(bound)]
        if self.style == "exact" or not infinite:
            return finite
        return [*finite[:1], math.nan, *infinite, *finite[1:]]


def _rows_to_reduce(random: np.random.Generator, rows: int, length: int, data_set: int) -> Array:
    """Return rows of small whole numbers, none of them zero, which cancel except for one peak in each row.

    They add exactly in any order, even in float16, and their sum is so small that one lost or doubled element
    shows. The peak alone decides `max` and `any`. The first row's peak is its last element in the first data
    set, and its first element in the second.
    """
    sizes = random.integers(1, PEAK, (min(rows, DISTINCT_ROWS), length // 2), np.int8)
    odd = np.ones((len(sizes), length % 2), np.int8)
    numbers = random.permuted(np.hstack([sizes, -sizes, odd]), axis=1)[np.arange(rows) % DISTINCT_ROWS]
    cycle = np.arange(rows) + data_set
    places = np.select([cycle % 4 == 0, cycle % 4 == 1], [length - 1, 0], random.integers(0, length, rows))
    # Every third peak is no more than PEAK, so that `any` can be false.
    numbers[np.arange(rows), places] = np.where(cycle % 3 == 2, PEAK, PEAK + 1 + cycle % 5)
    return numbers


def _thinned_out(random: np.random.Generator, rows: Array) -> Array:
    """Keep the peaks, the signs at both ends of each row, and a few between.

    Three times any partial sum is then below 256, and so is exact in bfloat16 too.
    """
    length = rows.shape[1]
    is_kept = np.zeros(length, bool)
    is_kept[:SPARSE_ELEMENTS] = is_kept[-SPARSE_ELEMENTS:] = True
    is_kept[random.integers(0, length, SPARSE_ELEMENTS)] = True
    return np.where(rows >= PEAK, rows, np.sign(rows) * is_kept)


def _some(random: np.random.Generator, count: int) -> Array:
    return random.permutation(count)[: (count + 2) // 3]
