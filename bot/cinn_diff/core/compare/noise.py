"""A result's *noise* is how far the baseline's moves when its floats move by a few ulps.

An ulp is a unit in the last place, and such a move is a *perturbation*. An error of the size of the noise
could be rounding, and is *tolerated*.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import (
    EPSILON,
    Array,
    chunks,
    difference_rms,
    dtype_name,
    is_float,
    precision,
    rms,
    sample,
    sum_of_squares,
    widen,
)
from .runs import Perturbation
from .tensors import DEFAULT_TOLERANCES, Tolerance, compare_tensors, tolerance_for

# An error may be this many times its noise. docs/verdict.md says how the figure was chosen.
NOISE_LIMIT = 10.0
# Each size is drawn in both directions, so that a value beside a kink, such as ReLU's, crosses it in one.
# The large sizes are there only to cross kinks; see Rerun.
PERTURBATION_ULPS = (8, 32, 128, 256, 256)
# Rounding inside an op scales with its operands, even where its result cancels or its inputs are all equal.
# Moving values apart shows that. It also breaks ties, so it is made large and its effect is scaled far back.
APART_ULPS = 512
# An error is "of the size of the tensor" from this share of its rms.
GROSS_SHARE = 0.5
# Half-precision ulps are so large that this many times fewer already cover the rounding.
HALF_PRECISION_DIVISOR = 32
# A perturbation moves each element by a random amount, so it takes several to move every element far enough.
KINK_SEEDS = 8

_BITS: dict[str, Any] = {
    "float16": np.uint16,
    "bfloat16": np.uint16,
    "float32": np.uint32,
    "float64": np.uint64,
}
_FLOAT32_ULPS_PER_ULP = {"float16": 1 << 13, "bfloat16": 1 << 16}


@dataclass(frozen=True)
class Rerun:
    """The baseline's result under a perturbation."""

    moved: Array
    ulps: int
    apart: bool = False

    @property
    def weight(self) -> float:
        """Return the factor that scales the smooth effect of a large perturbation back down.

        The jump at a kink has the same size under any perturbation, so the factor has a lower bound.
        """
        return max(PERTURBATION_ULPS[0] / abs(self.ulps), 0.0 if self.apart else 2.5 / NOISE_LIMIT)


@dataclass(frozen=True)
class NoiseRatio:
    tensor: str
    # The largest ratio, over the elements, of the error beyond the tolerance to the noise.
    by_element: float
    error_rms: float
    noise_rms: float

    @property
    def ratio(self) -> float:
        """Return the ratio of the error to the noise, for the tensor as a whole."""
        return min(self.by_element, self.error_rms / self.noise_rms) if self.noise_rms else self.by_element


def perturbed(array: Array, perturbation: Perturbation) -> Array:
    """Return a copy in which each float is moved by a few ulps.

    Equal values move alike and whole numbers stay, so that ties, masks and counts keep their meaning.
    """
    dtype = dtype_name(array)
    if dtype.startswith("complex"):
        parts = np.ascontiguousarray(array).reshape(-1).view(array.real.dtype)
        return perturbed(parts, perturbation).view(array.dtype).reshape(array.shape)
    if dtype not in _BITS:
        return array
    if perturbation.apart:
        return _moved_apart(array, perturbation) if dtype in ("float32", "float64") else array
    span = abs(perturbation.ulps)
    if dtype in _FLOAT32_ULPS_PER_ULP:
        span = max(1, span // HALF_PRECISION_DIVISOR)
    elif dtype == "float32" and perturbation.coarse:
        span = max(1, span // HALF_PRECISION_DIVISOR) * _FLOAT32_ULPS_PER_ULP[perturbation.coarse]

    moved = np.array(array, order="C")
    unsigned = _BITS[dtype]
    for chunk in chunks(moved):
        bits = chunk.view(unsigned)
        size = bits & unsigned(np.iinfo(unsigned).max >> 1)
        # Wrapping arithmetic makes adding a "negative" unsigned step a subtraction.
        step = (_scramble(size, perturbation.seed) % np.uint32(2 * span + 1)).astype(unsigned) - unsigned(
            span
        )
        numbers = widen(chunk) if dtype == "bfloat16" else chunk
        with np.errstate(invalid="ignore"):
            step *= (np.abs(numbers - np.rint(numbers)) > 0) & (size > span)
        if perturbation.ulps > 0:
            bits += step
        else:
            bits -= step
    return moved


def _moved_apart(array: Array, perturbation: Perturbation) -> Array:
    """Return a copy in which each float moves by its own random amount, so that equal values differ."""
    random = np.random.default_rng([perturbation.seed, array.size])
    share = random.random(array.shape, np.float32) * (2 * perturbation.ulps * EPSILON[array.dtype.name])
    with np.errstate(all="ignore"):
        movable = np.isfinite(array) if perturbation.whole_numbers else np.abs(array - np.rint(array)) > 0
        return np.asarray(np.where(movable, array + np.abs(array) * share, array), array.dtype)


@dataclass(frozen=True)
class NoiseSource:
    """What is known of where a subgraph's rounding can come from."""

    # Gives the baseline's results under a perturbation, or under none.
    rerun: Callable[[Perturbation | None], Mapping[str, Array]]
    gradients: Collection[str]
    # The gradients that are long sums, as those of weights are.
    summed: Collection[str]
    # The half-precision type through which the tensors have passed.
    coarse: str | None = None
    # One op gets equal inputs on both sides, so only its own rounding to a half type can cross a kink.
    one_op: bool = False
    # The subgraph has several half-precision ops. Rounding may then flip a ReLU that no perturbation flips.
    flips_by_chance: bool = False
    # A discrete op reads floats that the subgraph computed, so that outputs can jump as gradients do.
    can_flip: bool = True
    # Half-precision inputs are widened before any op computes. Their ulps say nothing of the ops' rounding.
    widens_inputs: bool = False
    inputs: Callable[[], Iterable[Array]] = tuple
    # Gives the baseline's results in the next wider type, where it can be run so.
    exact: Callable[[], Mapping[str, Array]] = dict
    # The same for the other side.
    other_exact: Callable[[], Mapping[str, Array]] = dict

    def perturbations(self, wanted: Callable[[], Collection[str]]) -> Iterator[Perturbation]:
        """Yield the perturbations that could explain a tensor which is still `wanted`, cheapest first."""
        for seed, ulps in enumerate(PERTURBATION_ULPS):
            wants_gradient = any(name in self.gradients for name in wanted())
            has_kinks = (self.can_flip or wants_gradient) and not self.one_op
            if has_kinks or (seed == 0 and not self.widens_inputs):
                yield from _both_ways(seed, ulps, self.coarse)
            elif self.coarse and wants_gradient:
                yield from _both_ways(seed, PERTURBATION_ULPS[0], self.coarse)
        yield from (
            Perturbation(seed, APART_ULPS, apart=True, whole_numbers=self.one_op) for seed in range(2)
        )


def smallest_perturbations(coarse: str | None) -> Iterator[Perturbation]:
    """Yield so many perturbations of the smallest size that nearly every element moves both up and down."""
    for seed in range(len(PERTURBATION_ULPS)):
        yield from _both_ways(seed, PERTURBATION_ULPS[0], coarse)


def kink_perturbations(coarse: str | None) -> Iterator[Perturbation]:
    """Yield perturbations of a few half-precision ulps, to move elements across any kink near them."""
    for seed in range(KINK_SEEDS):
        yield from _both_ways(seed, PERTURBATION_ULPS[2], coarse)


def _both_ways(seed: int, ulps: int, coarse: str | None) -> tuple[Perturbation, Perturbation]:
    """Return a perturbation and its mirror image."""
    return Perturbation(seed, ulps, coarse), Perturbation(seed, -ulps, coarse)


def within_noise(
    names: Collection[str],
    baseline: Mapping[str, Array],
    other: Mapping[str, Array],
    source: NoiseSource,
    tolerances: Mapping[str, Tolerance],
    by_element: bool,
) -> dict[str, NoiseRatio]:
    """Return the named tensors whose errors the noise explains, with as few reruns as possible."""
    explained: dict[str, NoiseRatio] = {}
    floors = _floors(names, baseline, source)
    done: list[tuple[Perturbation, Mapping[str, Array]]] = []

    def left() -> list[str]:
        """Return the names of the tensors that the noise does not explain yet."""
        return [name for name in names if name not in explained]

    def reruns() -> Iterator[tuple[Perturbation, Mapping[str, Array]]]:
        """Yield the baseline's results under each perturbation, and in a wider type where that may help."""
        # The baseline's distance from a wider type is its own rounding, at every op and however magnified.
        as_perturbation = Perturbation(0, PERTURBATION_ULPS[0])
        if source.coarse:
            # The float32 reference of a half type has been run already.
            yield as_perturbation, source.exact()
        yield from ((perturbation, source.rerun(perturbation)) for perturbation in source.perturbations(left))
        if not source.coarse and any(_is_small_error(baseline[name], other[name]) for name in left()):
            yield as_perturbation, source.exact()

    for latest in reruns():
        done.append(latest)
        for name in left():
            expected = baseline[name]
            floor = floors.get(name, 0.0)
            moved = [
                Rerun(run[name], perturbation.ulps, perturbation.apart)
                for perturbation, run in done
                if name in run
            ]
            if expected.shape != other[name].shape:
                found = _count_ratio(name, expected, other[name], moved)
            else:
                found = noise_ratio(
                    name, expected, other[name], moved, tolerance_for(expected, tolerances), floor
                )
            # Chance decides which elements flip, so such a tensor is weighed as a whole and not by element.
            by_chance = not precision(dtype_name(expected)) or (
                source.flips_by_chance and name in source.gradients
            )
            ratio = found.by_element if by_element and not by_chance else found.ratio
            # With no noise at all nothing is tolerated, even if doubles cannot show the error.
            if ratio <= NOISE_LIMIT and (found.noise_rms or floor):
                explained[name] = found
        if not left():
            break
    return explained


def rounded_alike(
    names: Collection[str],
    baseline: Mapping[str, Array],
    other: Mapping[str, Array],
    source: NoiseSource,
    tolerances: Mapping[str, Tolerance],
) -> dict[str, NoiseRatio]:
    """Return the tensors in which both sides have lost about as much precision, and agree in a wider type.

    Rounding may gather in a few rows of a tensor, and in other rows on each side, so no element's own noise
    explains it. That the sides agree in the wider type shows that their logic is the same in every element.
    """
    # Behind half precision, every type has the half type's tolerance, which is too wide to compare logic.
    tolerance = DEFAULT_TOLERANCES["float32"] if source.coarse else tolerances["float64"]
    explained = {}
    for name in names:
        expected = baseline[name]
        actual = other[name]
        has_wider_type = is_float(expected) if source.coarse else expected.dtype == np.float32
        if not (has_wider_type and _is_small_error(expected, actual) and name in source.exact()):
            continue
        exact = source.exact()[name]
        error = difference_rms(expected, actual)
        noise = difference_rms(expected, exact) if exact.shape == expected.shape == actual.shape else 0.0
        if not (0 < error <= NOISE_LIMIT * noise and name in source.other_exact()):
            continue
        if not compare_tensors(name, exact, source.other_exact()[name], tolerance, False).mismatch:
            explained[name] = NoiseRatio(name, error / noise, error, noise)
    return explained


def _is_small_error(baseline: Array, other: Array) -> bool:
    """Return whether the error is small enough to be rounding. Any flip of a discrete result may be."""
    if not is_float(baseline) or baseline.shape != other.shape:
        return True
    return difference_rms(baseline, other) < GROSS_SHARE * rms(baseline)


def _count_ratio(name: str, baseline: Array, candidate: Array, reruns: Sequence[Rerun]) -> NoiseRatio:
    """Weigh the error in the length of a result, such as that of `unique`, against its noise."""
    error = abs(candidate.size - baseline.size)
    noise = max((abs(rerun.moved.size - baseline.size) * rerun.weight for rerun in reruns), default=0.0)
    alike = error and noise and baseline.ndim == candidate.ndim
    return NoiseRatio(name, error / noise if alike else np.inf, error, noise)


def _floors(names: Collection[str], baseline: Mapping[str, Array], source: NoiseSource) -> dict[str, float]:
    """Return the least noise of each gradient that is a sum, or that cancels exactly.

    The terms of such a gradient are as large as the largest gradient, however little is left of them, and no
    perturbation shows how they round. So the floor is the rounding of the largest gradient.
    """
    wanted = [
        name
        for name in names
        if name in source.summed or (name in source.gradients and not baseline[name].any())
    ]
    largest = (
        max((rms(baseline[name]) for name in source.gradients if name in baseline), default=0.0)
        if wanted
        else 0.0
    )
    # Output gradients are drawn with a spread of 1, which is all that is known when nothing is left at all.
    sizes = {name: largest if baseline[name].any() else max(1.0, largest) for name in wanted}
    kinds = {name: precision(dtype_name(baseline[name])) for name in wanted}
    return {name: _rounding(kind) * sizes[name] for name, kind in kinds.items() if kind}


def _rounding(kind: str) -> float:
    """Return the relative error that rounding is assumed to leave in this float type."""
    return (
        EPSILON[kind]
        * PERTURBATION_ULPS[0]
        / (HALF_PRECISION_DIVISOR if kind in _FLOAT32_ULPS_PER_ULP else 1)
    )


def _scramble(bits: Array, seed: int) -> Array:
    """Hash each element with the seed, so that equal elements get the same pseudo-random number."""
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
    floor: float = 0.0,
) -> NoiseRatio:
    """Weigh each element's error against that element's noise, or `floor` if that is more.

    The tensor's typical noise is a floor too. Working by element keeps one flipped ReLU, which is
    large but local, from hiding a fault elsewhere in the tensor.
    """
    reruns = [rerun for rerun in reruns if rerun.moved.shape == baseline.shape]
    weights = [rerun.weight for rerun in reruns]
    floor = max(floor, _typical_noise(baseline, reruns)) if precision(dtype_name(baseline)) else 0.0
    atol = tolerance.atol * tolerance.unit(baseline)
    ratio = error_squares = noise_squares = 0.0
    with np.errstate(all="ignore"):
        arrays = (baseline, candidate, *(rerun.moved for rerun in reruns))
        for expected, actual, *moved in zip(*map(chunks, arrays), strict=True):
            baseline_numbers = _numbers(expected)
            error = np.abs(_numbers(actual) - baseline_numbers)
            noise = _distance(baseline_numbers, moved, weights)
            error[~np.isfinite(baseline_numbers)] = 0.0
            error_squares += sum_of_squares(widen(error))
            noise_squares += sum_of_squares(widen(noise))
            excess = error - (atol + tolerance.rtol * np.abs(baseline_numbers))
            # fmax skips the NaN of an element with neither excess nor noise.
            ratio = max(ratio, float(np.fmax.reduce(excess / np.maximum(noise, floor), initial=0.0)))
    count = max(1, baseline.size)
    return NoiseRatio(name, ratio, (error_squares / count) ** 0.5, (noise_squares / count) ** 0.5)


def _distance(expected: Array, others: Sequence[Array], weights: Sequence[float]) -> Array:
    """Return, for each element, the largest weighted distance from `expected` to any of `others`."""
    largest = np.zeros(expected.shape, expected.real.dtype)
    for other, weight in zip(others, weights, strict=True):
        gap = np.abs(_numbers(other) - expected) * weight
        if not np.isfinite(gap.max(initial=0.0)):
            gap[~np.isfinite(gap)] = 0.0
        np.maximum(largest, gap, out=largest)
    return largest


def _numbers(array: Array) -> Array:
    """Return the array as floats. Single precision is enough to weigh an error, and twice as quick."""
    return array if array.dtype == np.float32 else widen(array)


def _typical_noise(baseline: Array, reruns: Sequence[Rerun]) -> float:
    """Return the median noise of the elements that are not exactly zero throughout."""
    some = _numbers(sample(baseline))
    with np.errstate(all="ignore"):
        noise = _distance(some, [sample(rerun.moved) for rerun in reruns], [rerun.weight for rerun in reruns])
    active = noise[(noise > 0) | (some != 0)]
    return float(np.median(active)) if active.size else 0.0
