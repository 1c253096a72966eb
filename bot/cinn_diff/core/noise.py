"""A model's own noise: how far the baseline's results move when its inputs move by a few ulps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import CHUNK, Array, chunks, dtype_name, precision, widen
from .compare import Tolerance
from .runs import Jitter

# An error may be this many times its noise. docs/verdict.md says how the figure was chosen.
NOISE_LIMIT = 10.0
# Each size is drawn in both directions, so that a value beside a kink, such as ReLU's, crosses it in one.
JITTER_ULPS = (4, 4, 8, 16)

_BITS: dict[str, Any] = {
    "float16": np.uint16,
    "bfloat16": np.uint16,
    "float32": np.uint32,
    "float64": np.uint64,
}
_FLOAT32_ULPS_PER_ULP = {"float16": 1 << 13, "bfloat16": 1 << 16}


@dataclass(frozen=True)
class NoiseRatio:
    tensor: str
    # The largest ratio, over the elements, of the error beyond the tolerance to the noise.
    ratio: float
    error_rms: float
    noise_rms: float


def jittered(array: Array, jitter: Jitter) -> Array:
    """Equal values move alike and whole numbers stay, so that ties, masks and counts keep their meaning."""
    dtype = dtype_name(array)
    if dtype.startswith("complex"):
        parts = np.ascontiguousarray(array).reshape(-1).view(array.real.dtype)
        return jittered(parts, jitter).view(array.dtype).reshape(array.shape)
    if dtype not in _BITS:
        return array
    span = abs(jitter.ulps)
    if dtype in _FLOAT32_ULPS_PER_ULP or (dtype == "float32" and jitter.coarse):
        # Half-precision ulps are so large that a quarter as many already cover the rounding.
        span = max(1, span // 4) * (
            _FLOAT32_ULPS_PER_ULP[jitter.coarse] if jitter.coarse and dtype == "float32" else 1
        )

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
    draws: Sequence[Array],
    tolerance: Tolerance,
    floor: float | None = None,
) -> NoiseRatio:
    """Weighs each element's error against that element's noise, or `floor` if that is more.

    The floor defaults to the tensor's typical noise. Working by element keeps one flipped ReLU, which is
    large but local, from excusing a fault elsewhere in the tensor.
    """
    draws = [draw for draw in draws if draw.shape == baseline.shape]
    if precision(dtype_name(baseline)) is None:
        floor = 0.0
    elif floor is None:
        floor = _typical_noise(baseline, draws)
    atol = tolerance.atol * tolerance.unit(baseline)
    ratio = error_squares = noise_squares = 0.0
    with np.errstate(all="ignore"):
        for expected, actual, *moved in zip(*map(chunks, (baseline, candidate, *draws)), strict=True):
            b = widen(expected)
            error, noise = _distance(b, [actual]), _distance(b, moved)
            error_squares += float(np.square(error).sum())
            noise_squares += float(np.square(noise).sum())
            excess = error - (atol + tolerance.rtol * np.abs(b))
            if (over := excess > 0).any():
                ratio = max(ratio, float((excess[over] / np.maximum(noise[over], floor)).max()))
    count = max(1, baseline.size)
    return NoiseRatio(name, ratio, (error_squares / count) ** 0.5, (noise_squares / count) ** 0.5)


def _distance(expected: Array, others: Sequence[Array]) -> Array:
    largest = np.zeros(expected.shape)
    for other in others:
        gap = np.abs(widen(other) - expected)
        gap[~np.isfinite(gap)] = 0.0
        np.maximum(largest, gap, out=largest)
    return largest


def _typical_noise(baseline: Array, draws: Sequence[Array]) -> float:
    """The median over the elements that are not exactly zero throughout."""
    stride = max(1, baseline.size // (CHUNK // 8)) | 1
    sample = widen(baseline.reshape(-1)[::stride])
    with np.errstate(all="ignore"):
        noise = _distance(sample, [draw.reshape(-1)[::stride] for draw in draws])
    active = noise[(noise > 0) | (sample != 0)]
    return float(np.median(active)) if active.size else 0.0
