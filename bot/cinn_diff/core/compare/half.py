"""Holds a half-precision result to its *reference*: the baseline's result in float32, on the same values.

The tolerance of a half type is wide enough to hide a lost element, and too narrow for two healthy ways of
rounding. The distance of each side from the reference tells the two apart.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ..arrays import EPSILON, Array, chunks, difference_rms, dtype_name, is_float, narrow, rms, widen
from ..graphs.half_paths import HalfPath
from .tensors import Tolerance

# The candidate may be this many times as far from the reference as the baseline is.
PRECISION_LIMIT = 3.0
# The same behind a sum, which CINN adds in the half type.
SUM_LIMIT = 10.0
# By chance the baseline may be exact. Its error counts as at least this share of an ulp.
LEAST_ERROR = 1 / 8
# The errors of a few elements vary more by chance, so with this many the limit is doubled.
FEW_ELEMENTS = 6
# A formula that cancels may be off by this many times what moving its inputs by one ulp does.
PERTURBATION_LIMIT = 1.5
# A value lies beyond a kink if a perturbed run of the baseline leaves only this share of its error.
FLIP_SHARE = 0.05


def one_ulp(dtype: str) -> Tolerance:
    """Return a tolerance of one unit in the last place of this dtype."""
    return Tolerance(EPSILON[dtype], EPSILON[dtype])


def precision_ratio(baseline: Array, candidate: Array, reference: Array, dtype: str) -> float:
    """Return how many times as far from the reference the candidate is as the baseline."""
    error = difference_rms(candidate, reference)
    usual = max(difference_rms(baseline, reference), LEAST_ERROR * EPSILON[dtype] * rms(reference))
    return error / usual if usual else np.inf if error else 0.0


def loses_precision(
    baseline: Array, candidate: Array, reference: Array, path: HalfPath, perturbed: Iterable[Array]
) -> bool:
    """Whether the candidate is too far from the reference for any way of rounding.

    `perturbed` gives the baseline's result on inputs that were moved. It is read only as far as is needed.
    """
    assert path.dtype
    # A result that cancels to zero has no precision of its own. The noise rule weighs what rounding leaves.
    if not rms(reference):
        return False
    margin = 1 + FEW_ELEMENTS / _weighty_elements(reference)
    limit = SUM_LIMIT if path.has_sum else PRECISION_LIMIT
    if precision_ratio(baseline, candidate, reference, path.dtype) <= margin * limit:
        return False
    error = difference_rms(candidate, reference)
    moves = (difference_rms(baseline, moved) for moved in perturbed if moved.shape == baseline.shape)
    return not any(error <= margin * PERTURBATION_LIMIT * move for move in moves)


def without_gains(baseline: Array, candidate: Array, reference: Array, tolerance: Tolerance) -> Array:
    """Return the candidate's result with the baseline's value wherever the candidate is the more exact."""
    if not is_float(baseline):
        return np.where(candidate == reference, baseline, candidate)
    old, new, right = widen(baseline), widen(candidate), widen(reference)
    with np.errstate(all="ignore"):
        is_nearer = np.abs(new - right) < np.abs(old - right)
        # A baseline that overflows is infinitely far, and only a right value is then a gain.
        is_right = np.isclose(new, right, tolerance.rtol, tolerance.atol * tolerance.unit(reference))
        is_gain = np.where(np.isfinite(old), is_nearer, is_right)
        return narrow(np.where(is_gain, old, new), dtype_name(candidate))


def without_flips(
    baseline: Array, candidate: Array, perturbed: Iterable[Array], tolerance: Tolerance
) -> Array:
    """Return the candidate's gradient with the baseline's value wherever the input lies beside a kink.

    An op that rounds an intermediate result moves its kinks by a few ulps. So an element that is out of
    tolerance is right if the baseline gives that value for an input a few ulps away.
    """
    old, new = widen(baseline), widen(candidate)
    with np.errstate(all="ignore"):
        is_off = ~np.isclose(new, old, tolerance.rtol, tolerance.atol * tolerance.unit(baseline))
        is_flipped = np.zeros_like(is_off)
        for moved in (widen(array) for array in perturbed if array.shape == baseline.shape):
            is_flipped |= is_off & (np.abs(new - moved) <= FLIP_SHARE * np.abs(new - old))
        return narrow(np.where(is_flipped & np.isfinite(new - old), old, new), dtype_name(candidate))


def _weighty_elements(array: Array) -> float:
    """Return about how many elements decide a tensor's rms. One that dwarfs the others counts alone."""
    scale = rms(array)
    if not scale:
        return max(array.size, 1)
    squares = fourth_powers = 0.0
    for chunk in chunks(array):
        sizes = np.abs(widen(chunk)) / scale
        sizes = sizes[np.isfinite(sizes)] ** 2
        squares += float(sizes.sum())
        fourth_powers += float((sizes**2).sum())
    return squares**2 / fourth_powers
