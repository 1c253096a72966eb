"""A result's *noise* is how far the baseline's moves when its floats move by a few ulps.

An ulp is a unit in the last place, and such a move is a *jitter*. An error of the size of the noise could be
rounding, and is *excused*.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import EPSILON, Array, chunks, dtype_name, precision, rms, sample, sum_of_squares, widen
from .compare import Tolerance, tolerance_for
from .runs import Jitter

# An error may be this many times its noise. docs/verdict.md says how the figure was chosen.
NOISE_LIMIT = 10.0
# Each size is drawn in both directions, so that a value beside a kink, such as ReLU's, crosses it in one.
# The large sizes are there only to cross kinks; see Rerun.
JITTER_ULPS = (8, 32, 128, 256, 256)
# Rounding inside an op scales with its operands, even where its result cancels or its inputs are all equal.
# Moving values apart shows that. It also breaks ties, so it is made large and its effect is scaled far back.
APART_ULPS = 512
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
    apart: bool = False

    @property
    def weight(self) -> float:
        """Scales a large jitter's smooth effect back down, but never so far that the jump at a kink,
        which is the same size under any jitter, would come near the limit."""
        return max(JITTER_ULPS[0] / abs(self.ulps), 0.0 if self.apart else 2.5 / NOISE_LIMIT)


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
    if jitter.apart:
        return _moved_apart(array, jitter) if dtype in ("float32", "float64") else array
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


def _moved_apart(array: Array, jitter: Jitter) -> Array:
    random = np.random.default_rng([jitter.seed, array.size])
    share = random.random(array.shape, np.float32) * (2 * jitter.ulps * EPSILON[array.dtype.name])
    with np.errstate(all="ignore"):
        movable = np.isfinite(array) if jitter.whole_numbers else np.abs(array - np.rint(array)) > 0
        return np.asarray(np.where(movable, array + np.abs(array) * share, array), array.dtype)


def jitters(one_op: bool, coarse: str | None) -> Iterator[Jitter]:
    """The cheapest first. One op gets equal inputs on both sides, so it has no kink to cross."""
    for seed, ulps in enumerate(JITTER_ULPS[:1] if one_op else JITTER_ULPS):
        yield from (Jitter(seed, ulps, coarse), Jitter(seed, -ulps, coarse))
    yield from (Jitter(seed, APART_ULPS, apart=True, whole_numbers=one_op) for seed in range(2))


def within_noise(
    names: Collection[str],
    baseline: Mapping[str, Array],
    other: Mapping[str, Array],
    reruns: Iterable[tuple[Jitter, Mapping[str, Array]]],
    tolerances: Mapping[str, Tolerance],
    gradients: Collection[str],
    by_element: bool,
) -> dict[str, NoiseRatio]:
    """The named tensors whose errors the noise explains. It takes no more reruns than it needs."""
    explained: dict[str, NoiseRatio] = {}
    done: list[tuple[Jitter, Mapping[str, Array]]] = []
    for latest in reruns:
        done.append(latest)
        for name in [name for name in names if name not in explained]:
            expected = baseline[name]
            moved = [Rerun(run[name], jitter.ulps, jitter.apart) for jitter, run in done if name in run]
            floor = _floor_of_zero_gradient(name, baseline, gradients)
            if expected.shape != other[name].shape:
                found = _count_ratio(name, expected, other[name], moved)
            else:
                found = noise_ratio(
                    name, expected, other[name], moved, tolerance_for(expected, tolerances), floor
                )
            # Which of many near-equal floats flip is chance, so discrete results are weighed as a whole.
            ratio = found.by_element if by_element and precision(dtype_name(expected)) else found.ratio
            # With no noise at all nothing is excused, even if doubles cannot show the error.
            if ratio <= NOISE_LIMIT and (found.noise_rms or floor):
                explained[name] = found
        if len(explained) == len(names):
            break
    return explained


def _count_ratio(name: str, baseline: Array, candidate: Array, reruns: Sequence[Rerun]) -> NoiseRatio:
    """For a result such as `unique`'s, whose length is itself discrete."""
    error = abs(candidate.size - baseline.size)
    noise = max((abs(it.moved.size - baseline.size) * it.weight for it in reruns), default=0.0)
    alike = error and noise and baseline.ndim == candidate.ndim
    return NoiseRatio(name, error / noise if alike else np.inf, error, noise)


def _floor_of_zero_gradient(
    name: str, baseline: Mapping[str, Array], gradients: Collection[str]
) -> float | None:
    """A gradient that cancels exactly has no noise of its own, so it gets the rounding of the largest one."""
    kind = precision(dtype_name(baseline[name]))
    if not kind or name not in gradients or baseline[name].any():
        return None
    # Output gradients are drawn with a spread of 1.
    return EPSILON[kind] * max(1.0, *(rms(baseline[other]) for other in baseline if other in gradients))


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
    reruns: Sequence[Rerun],
    tolerance: Tolerance,
    floor: float | None = None,
) -> NoiseRatio:
    """Weighs each element's error against that element's noise, or `floor` if that is more.

    The floor defaults to the tensor's typical noise. Working by element keeps one flipped ReLU, which is
    large but local, from excusing a fault elsewhere in the tensor.
    """
    reruns = [rerun for rerun in reruns if rerun.moved.shape == baseline.shape]
    weights = [rerun.weight for rerun in reruns]
    if precision(dtype_name(baseline)) is None:
        floor = 0.0
    elif floor is None:
        floor = _typical_noise(baseline, reruns)
    atol = tolerance.atol * tolerance.unit(baseline)
    ratio = error_squares = noise_squares = 0.0
    with np.errstate(all="ignore"):
        arrays = (baseline, candidate, *(rerun.moved for rerun in reruns))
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


def _typical_noise(baseline: Array, reruns: Sequence[Rerun]) -> float:
    """The median over the elements that are not exactly zero throughout."""
    some = _numbers(sample(baseline))
    with np.errstate(all="ignore"):
        noise = _distance(some, [sample(rerun.moved) for rerun in reruns], [rerun.weight for rerun in reruns])
    active = noise[(noise > 0) | (some != 0)]
    return float(np.median(active)) if active.size else 0.0
