"""Measures how wrong a result is, to notice when a known or pre-existing failure gets worse."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from ..arrays import Array, chunks, difference_rms, widen
from ..compare.tensors import Tolerance, compare_all
from ..results import ErrorSize

# By kind of tensor: `output`, `gradient` or `updated`.
Sizes = Mapping[str, ErrorSize]

# Sizes are stored with two digits, and another machine rounds in other ways.
MAX_GROWTH = 1.2


def sizes_of(
    wrong: Mapping[str, str],
    baseline: Mapping[str, Array],
    candidate: Mapping[str, Array],
    tolerances: Mapping[str, Tolerance],
) -> dict[str, ErrorSize]:
    """Measure the errors by kind of tensor. `wrong` maps the name of each wrong tensor to its kind."""
    sizes: dict[str, ErrorSize] = {}
    expected, actual = (
        {name: side[name] for name in wrong if name in side} for side in (baseline, candidate)
    )
    for found in compare_all(expected, actual, tolerances):
        name = found.tensor
        mismatch = found.mismatch
        if not mismatch:
            continue
        size = ErrorSize(detail=mismatch.detail or "")
        if not mismatch.detail:
            size = ErrorSize(
                mismatch.differing,
                _finite_on_one_side(expected[name], actual[name]),
                _two_digits(found.max_abs_error or 0.0),
                _two_digits(difference_rms(expected[name], actual[name])),
            )
        role = wrong[name]
        sizes[role] = _together(sizes.get(role, ErrorSize()), size)
    return sizes


def is_within(sizes: Sizes, bounds: Sizes, growth: float = MAX_GROWTH) -> bool:
    """Return whether no kind of tensor is wrong in a new way, in more elements or by a larger error."""
    return all(role in bounds and _is_within(size, bounds[role], growth) for role, size in sizes.items())


def largest_by_place(parts: Iterable[Mapping[str, Sizes]]) -> dict[str, dict[str, ErrorSize]]:
    """Join sizes that are listed by case or place. A place that is listed twice gets the larger figures."""
    joined: dict[str, dict[str, ErrorSize]] = {}
    for place, sizes in (entry for part in parts for entry in part.items()):
        earlier = joined.setdefault(place, {})
        earlier.update({role: _larger(earlier.get(role, size), size) for role, size in sizes.items()})
    return joined


def _is_within(size: ErrorSize, bound: ErrorSize, growth: float) -> bool:
    """Return whether no figure is over `growth` times its bound, and no wrong shape or dtype is new."""
    return (
        size.wrong <= growth * bound.wrong
        and size.nans <= growth * bound.nans
        and size.max_error <= growth * bound.max_error
        and size.rms_error <= growth * bound.rms_error
        and _details(size) <= _details(bound)
    )


def _larger(first: ErrorSize, second: ErrorSize) -> ErrorSize:
    """Return the larger value of each figure, with the wrong shapes and dtypes of both sizes."""
    return ErrorSize(
        max(first.wrong, second.wrong),
        max(first.nans, second.nans),
        max(first.max_error, second.max_error),
        max(first.rms_error, second.rms_error),
        "; ".join(sorted(_details(first) | _details(second))),
    )


def _together(first: ErrorSize, second: ErrorSize) -> ErrorSize:
    """Return the combined error size of two different tensors."""
    larger = _larger(first, second)
    return ErrorSize(
        first.wrong + second.wrong,
        first.nans + second.nans,
        larger.max_error,
        larger.rms_error,
        larger.detail,
    )


def _details(size: ErrorSize) -> set[str]:
    """Return the separate descriptions of wrong shapes and dtypes that `size.detail` joins."""
    return set(filter(None, size.detail.split("; ")))


def _finite_on_one_side(baseline: Array, candidate: Array) -> int:
    """Count the elements that are finite on one side, and NaN or infinite on the other."""
    pairs = zip(chunks(baseline), chunks(candidate), strict=True)
    return sum(
        int((np.isfinite(widen(first)) != np.isfinite(widen(second))).sum()) for first, second in pairs
    )


def _two_digits(number: float) -> float:
    """Round to two significant digits. Infinity becomes 1e300, which JSON can hold."""
    return float(f"{min(number, 1e300):.2g}")
