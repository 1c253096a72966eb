"""Checks whether each element of a tensor is within tolerance.

Tensors are compared a chunk at a time, so that their size costs no memory. Replays and dump files share this.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from ..arrays import CHUNK, Array, Shaped, chunks, dtype_name, has_number, precision, typical_size, widen
from ..results import Element, Mismatch

WORST_SHOWN = 3
# This margin is far above the rounding of float32 arithmetic, and far below any meaningful tolerance.
MARGIN = 1e-5
# Below this a float32 loses digits.
SMALLEST_BOUND = 1e-30


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    atol: float
    # Shrinks atol for a tensor of small values, which would otherwise always pass. When off, NumPy's rule
    # applies.
    scaled: bool = True

    def unit(self, baseline: Array) -> float:
        """Return the factor by which atol is multiplied for this tensor."""
        return min(1.0, typical_size(baseline)) if self.scaled else 1.0


EXACT = Tolerance(0.0, 0.0, scaled=False)
DEFAULT_TOLERANCES = {
    "float64": Tolerance(1e-6, 1e-6),
    "float32": Tolerance(1e-3, 1e-3),
    "float16": Tolerance(1e-2, 1e-2),
    "bfloat16": Tolerance(5e-2, 5e-2),
}


@dataclass(frozen=True)
class TensorComparison:
    tensor: str
    mismatch: Mismatch | None
    # Both errors cover the finite elements. They are None when the shapes or dtypes differ.
    max_abs_error: float | None
    max_rel_error: float | None
    # False for an empty tensor, or one whose baseline holds no finite number: agreement there proves nothing.
    informative: bool
    # The largest error of a finite element, as a share of its tolerance. None if the tolerance is zero.
    used: float | None = None


@dataclass(frozen=True)
class ChunkErrors:
    max_abs: float
    max_rel: float
    wrong: bool
    used: float
    # The rest is known only when the details were asked for.
    differing: int = 0
    # How many elements are NaN or infinite on one side only.
    misplaced: int = 0
    # The least tolerance that would pass.
    needed: float = math.inf
    # The error, the place in the chunk, and the two values.
    worst: tuple[tuple[float, int, str, str], ...] = ()


def tolerance_for(array: Array, tolerances: Mapping[str, Tolerance]) -> Tolerance:
    """Return the tolerance for the array's dtype. Integers and booleans must be exactly equal."""
    kind = precision(dtype_name(array))
    return tolerances[kind] if kind else EXACT


def compare_tensors(
    name: str, baseline: Array, candidate: Array, tolerance: Tolerance, detailed: bool = True
) -> TensorComparison:
    """Compare two tensors. Shapes, dtypes, NaNs, signed infinities, integers and booleans must be equal.

    Unless `detailed`, a mismatch may lack its counts and worst elements, which cost most of the time.
    """
    informative = has_number(baseline)
    if mismatch := form_mismatch(name, baseline, candidate):
        return TensorComparison(name, mismatch, None, None, informative)
    pairs = enumerate(zip(chunks(baseline), chunks(candidate), strict=True))
    changed = {
        number * CHUNK: (left, right) for number, (left, right) in pairs if left.tobytes() != right.tobytes()
    }
    unit = tolerance.unit(baseline) if changed else 1.0
    errors = {start: chunk_errors(*pair, tolerance, unit, False) for start, pair in changed.items()}
    if detailed and any(found.wrong for found in errors.values()):
        errors = {start: chunk_errors(*pair, tolerance, unit, True) for start, pair in changed.items()}
    return join_chunks(name, baseline.shape, errors, informative)


def form_mismatch(name: str, baseline: Shaped, candidate: Shaped) -> Mismatch | None:
    """Return a mismatch if the shapes or the dtypes differ, and None otherwise."""
    if baseline.shape != candidate.shape:
        return Mismatch(name, "shape", detail=f"{list(baseline.shape)} against {list(candidate.shape)}")
    if baseline.dtype != candidate.dtype:
        return Mismatch(name, "dtype", detail=f"{dtype_name(baseline)} against {dtype_name(candidate)}")
    return None


def compare_all(
    baseline: Mapping[str, Array],
    candidate: Mapping[str, Array],
    tolerances: Mapping[str, Tolerance],
    detailed: bool = True,
) -> list[TensorComparison]:
    """Return one comparison for each name on either side. A tensor that one side lacks is a mismatch."""
    found = []
    for name in {**dict.fromkeys(baseline), **dict.fromkeys(candidate)}:
        if name in baseline and name in candidate:
            expected = baseline[name]
            found.append(
                compare_tensors(
                    name, expected, candidate[name], tolerance_for(expected, tolerances), detailed
                )
            )
        else:
            detail = f"only the {'baseline' if name in baseline else 'candidate'} gave this tensor"
            found.append(TensorComparison(name, Mismatch(name, "shape", detail=detail), None, None, False))
    return found


def chunk_errors(
    expected: Array, actual: Array, tolerance: Tolerance, unit: float, detailed: bool
) -> ChunkErrors:
    """Measure the errors of one chunk, with a quick float32 computation where that is enough."""
    with np.errstate(all="ignore"):
        quick = None if detailed else screen(expected, actual, tolerance.rtol, tolerance.atol * unit)
        return quick or _exact_errors(expected, actual, tolerance, unit)


def join_chunks(
    name: str, shape: tuple[int, ...], errors: Mapping[int, ChunkErrors], informative: bool
) -> TensorComparison:
    """Join the errors of a tensor's chunks. `errors` holds the chunks whose bits differ, by their start."""
    parts = errors.values()
    mismatch = None
    if any(part.wrong for part in parts):
        ranked = sorted(
            (-error, start + place, baseline, candidate)
            for start, part in errors.items()
            for error, place, baseline, candidate in part.worst
        )
        needed = max(part.needed for part in parts)
        mismatch = Mismatch(
            name,
            "nan" if any(part.misplaced for part in parts) else "values",
            differing=sum(part.differing for part in parts),
            total=math.prod(shape),
            worst=[
                Element([*map(int, np.unravel_index(at, shape))], baseline, candidate)
                for _, at, baseline, candidate in ranked[:WORST_SHOWN]
            ],
            passing_tolerance=_round_up(needed) if math.isfinite(needed) else None,
        )
    max_abs = max((part.max_abs for part in parts), default=0.0)
    max_rel = max((part.max_rel for part in parts), default=0.0)
    used = max((part.used for part in parts), default=0.0)
    return TensorComparison(
        name, mismatch, max_abs, max_rel, informative, used if math.isfinite(used) else None
    )


def tolerance_used(comparisons: Iterable[TensorComparison]) -> float | None:
    """Return the largest error as a share of the tolerance.

    Return None if no share describes the worst error: a shape, an integer or a NaN differs, or nothing was
    compared.
    """
    found = list(comparisons)
    shares = [comparison.used for comparison in found if comparison.used is not None]
    beyond = any(
        comparison.mismatch and (comparison.used is None or comparison.mismatch.symptom != "values")
        for comparison in found
    )
    return None if beyond else max(shares, default=None)


def screen(expected: Array, actual: Array, rtol: float, atol: float) -> ChunkErrors | None:
    """Return the errors from a quick computation in float32, or None if float32 cannot be sure of them."""
    if expected.dtype != np.float32 or not all(bound == 0 or 1e-15 < bound < 1e15 for bound in (rtol, atol)):
        return None
    error = np.subtract(actual, expected)
    size = np.abs(expected)
    max_abs = float(np.abs(error, out=error).max())
    if not SMALLEST_BOUND < max_abs < 1 / SMALLEST_BOUND:
        return None
    # A zero of the baseline gives NaN or infinity. fmax skips NaN, and infinity minus itself is NaN.
    relative = np.divide(error, size)
    max_rel = float(np.fmax.reduce(relative, initial=0.0))
    if max_rel == math.inf:
        if (np.isinf(relative) & (size > 0)).any():
            return None
        max_rel = float(np.fmax.reduce(relative + (relative - relative), initial=0.0))
    if not (rtol or atol):
        used = math.inf
    else:
        size *= rtol
        size += atol
        if not atol and ((size < SMALLEST_BOUND) & (error > 0)).any():
            return None
        used = float(np.fmax.reduce(np.divide(error, size, out=size), initial=0.0))
    return None if abs(used - 1) < MARGIN else ChunkErrors(max_abs, max_rel, used > 1, used)


def _exact_errors(expected: Array, actual: Array, tolerance: Tolerance, unit: float) -> ChunkErrors:
    """Measure the errors of one chunk in double precision, with its counts and worst elements."""
    must_be_equal = precision(dtype_name(expected)) is None
    baseline = widen(expected)
    candidate = widen(actual)
    error = np.abs(candidate - baseline)
    size = np.abs(baseline)
    not_finite = ~np.isfinite(error)
    # A NaN or an infinity is misplaced where the other side does not have the same value.
    misplaced = not_finite
    if not_finite.any():
        is_same = (baseline == candidate) | (np.isnan(baseline) & np.isnan(candidate))
        misplaced = not_finite & ~is_same
    error[not_finite] = 0.0
    size[not_finite] = 0.0
    max_abs = float(error.max())
    relative = float(np.divide(error, size, out=np.zeros_like(error), where=size > 0).max())
    needed = float(np.divide(error, unit + size, out=np.zeros_like(error), where=error > 0).max())
    allowed = tolerance.atol * unit + tolerance.rtol * size
    used = float(np.divide(error, allowed, out=np.zeros_like(error), where=error > 0).max())
    # Large integers lose digits as doubles, so they are compared as they are.
    wrong = (expected != actual if must_be_equal else error > allowed) | misplaced
    error[misplaced] = np.inf
    places = worst = np.flatnonzero(wrong)
    if places.size > WORST_SHOWN:
        worst = places[np.argpartition(-error[places], WORST_SHOWN)[:WORST_SHOWN]]
    return ChunkErrors(
        max_abs,
        min(relative, float(np.finfo(np.float64).max)),
        wrong=bool(places.size),
        used=used,
        differing=places.size,
        misplaced=int(misplaced.sum()),
        needed=math.inf if must_be_equal or misplaced.any() else needed,
        worst=tuple((float(error[at]), int(at), _show(expected[at]), _show(actual[at])) for at in worst),
    )


def _show(element: np.generic) -> str:
    """Format an element for a report. A float gets seven significant digits."""
    array = np.asarray(element)
    return f"{widen(array).item():.7g}" if precision(dtype_name(array)) else str(element)


def _round_up(value: float) -> float:
    """Round up to two significant digits, so that the figure passes when it is typed into a config."""
    mantissa, exponent = f"{value:.8e}".split("e")
    return float(f"{math.floor(float(mantissa) * 10) + 1}e{int(exponent) - 1}")
