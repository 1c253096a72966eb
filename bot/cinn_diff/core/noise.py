"""A model's own noise: how far the baseline's results move when its inputs move by a few ulps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import CHUNK, Array, chunks, dtype_name, precision, sum_of_squares, widen
from .compare import Tolerance
from .runs import Jitter

# An error may be this many times its noise. docs/verdict.md says how the figure was chosen.
NOISE_LIMIT = 10.0
# Each size is drawn in both directions, so that a value beside a kink, such as ReLU's, crosses it in one.
# The large sizes are there only to cross kinks; see Rerun.
JITTER_ULPS = (8, 32, 128, 256, 256)
# Half-precision ulps are so large that this many times fewer already cover the rounding.
HALF_PRECISION_DIVISOR = 32

_BITS: dict[str, Any] = {
    "float16": np.uint16,
    "bfloat16": np.uint16,
    "float32": np.uint32,
    "float64": np.uint64,
}
_FLOAT32_ULPS_PER_ULP = {"float16": 1 << 13, "bfloat16": 1 << 16}


@dataclass(frozen=True)
class Rerun:
    """The baseline's result under a jitter."""

    moved: Array
    ulps: int

    @property
    def weight(self) -> float:
        """Scales a large jitter's smooth effect back down, but never so far that the jump at a kink,
        which is the same size under any jitter, would come near the limit."""
        return max(JITTER_ULPS[0] / abs(self.ulps), 2.5 / NOISE_LIMIT)


@dataclass(frozen=True)
class NoiseRatio:
    tensor: str
    # The largest ratio, over the elements, of the error beyond the tolerance to the noise.
    by_element: float
    error_rms: float
    noise_rms: float

    @property
    def ratio(self) -> float:
        """For the tensor as a whole."""
        return min(self.by_element, self.error_rms / self.noise_rms) if self.noise_rms else self.by_element


def jittered(array: Array, jitter: Jitter) -> Array:
    """Equal values move alike and whole numbers stay, so that ties, masks and counts keep their meaning."""
    dtype = dtype_name(array)
    if dtype.startswith("complex"):
        parts = np.ascontiguousarray(array).reshape(-1).view(array.real.dtype)
        return jittered(parts, jitter).view(array.dtype).reshape(array.shape)
    if dtype not in _BITS:
        return array
    span = abs(jitter.ulps)
    if dtype in _FLOAT32_ULPS_PER_ULP:
        span = max(1, span // HALF_PRECISION_DIVISOR)
    elif dtype == "float32" and jitter.coarse:
        span = max(1, span // HALF_PRECISION_DIVISOR) * _FLOAT32_ULPS_PER_ULP[jitter.coarse]

    moved = np.array(array, order="C")
    unsigned = _BITS[dtype]
    for chunk in chunks(moved):
        bits = chunk.view(unsigned)
        size = bits & unsigned(np.iinfo(unsigned).max >> 1)
        # Wrapping arithmetic makes adding a "negative" unsigned step a subtraction.
        step = (_scramble(size, jitter.seed) % np.uint32(2 * span + 1)).astype(unsigned) - unsigned(span)
        numbers = widen(chunk) if dtype == "bfloat16" else chunk
        with np.errstate(invalid="ignore"):
            step *= (np.abs(numbers - np.rint(numbers)) > 0) & (size > span)
        if jitter.ulps > 0:
            bits += step
        else:
            bits -= step
    return moved


def _scramble(bits: Array, seed: int) -> Array:
    mixed = bits.astype(np.uint32) ^ np.uint32((seed + 1) * 0x9E3779B1 % 2**32)
    for multiplier in (0x85EBCA6B, 0xC2B2AE35):
        mixed *= np.uint32(multiplier)
        mixed ^= mixed >> np.uint32(15)
    return mixed


def noise_ratio(
    name: str,
    baseline: Array,
    candidate: Array,
    draws: Sequence[Rerun],
    tolerance: Tolerance,
    floor: float | None = None,
) -> NoiseRatio:
    """Weighs each element's error against that element's noise, or `floor` if that is more.

    The floor defaults to the tensor's typical noise. Working by element keeps one flipped ReLU, which is
    large but local, from excusing a fault elsewhere in the tensor.
    """
    draws = [draw for draw in draws if draw.moved.shape == baseline.shape]
    weights = [draw.weight for draw in draws]
    if precision(dtype_name(baseline)) is None:
        floor = 0.0
    elif floor is None:
        floor = _typical_noise(baseline, draws)
    atol = tolerance.atol * tolerance.unit(baseline)
    ratio = error_squares = noise_squares = 0.0
    with np.errstate(all="ignore"):
        arrays = (baseline, candidate, *(draw.moved for draw in draws))
        for expected, actual, *moved in zip(*map(chunks, arrays), strict=True):
            b = _numbers(expected)
            error, noise = np.abs(_numbers(actual) - b), _distance(b, moved, weights)
            error[~np.isfinite(b)] = 0.0
            error_squares += sum_of_squares(widen(error))
            noise_squares += sum_of_squares(widen(noise))
            excess = error - (atol + tolerance.rtol * np.abs(b))
            # fmax skips the NaN of an element with neither excess nor noise.
            ratio = max(ratio, float(np.fmax.reduce(excess / np.maximum(noise, floor), initial=0.0)))
    count = max(1, baseline.size)
    return NoiseRatio(name, ratio, (error_squares / count) ** 0.5, (noise_squares / count) ** 0.5)


def _distance(expected: Array, others: Sequence[Array], weights: Sequence[float]) -> Array:
    largest = np.zeros(expected.shape, expected.real.dtype)
    for other, weight in zip(others, weights, strict=True):
        gap = np.abs(_numbers(other) - expected) * weight
        if not np.isfinite(gap.max(initial=0.0)):
            gap[~np.isfinite(gap)] = 0.0
        np.maximum(largest, gap, out=largest)
    return largest


def _numbers(array: Array) -> Array:
    """Single precision is enough to weigh an error against a noise, and twice as quick."""
    return array if array.dtype == np.float32 else widen(array)


def _typical_noise(baseline: Array, draws: Sequence[Rerun]) -> float:
    """The median over the elements that are not exactly zero throughout."""
    stride = max(1, baseline.size // CHUNK) | 1
    sample = _numbers(baseline.reshape(-1)[::stride])
    with np.errstate(all="ignore"):
        moved = [draw.moved.reshape(-1)[::stride] for draw in draws]
        noise = _distance(sample, moved, [draw.weight for draw in draws])
    active = noise[(noise > 0) | (sample != 0)]
    return float(np.median(active)) if active.size else 0.0
