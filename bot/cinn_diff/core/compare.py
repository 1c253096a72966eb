"""Steps 1 and 2 of the verdict: is each element of a tensor within tolerance?"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from .arrays import CHUNK, Array, chunks, dtype_name, has_number, precision, rms, widen
from .results import Element, Mismatch

WORST_SHOWN = 3


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    atol: float
    # Shrinks atol for a tensor of small values, which would otherwise always pass. Off, this is NumPy's rule.
    scaled: bool = True

    def unit(self, baseline: Array) -> float:
        """What atol is multiplied by for this tensor."""
        return min(1.0, rms(baseline)) if self.scaled else 1.0


EXACT = Tolerance(0.0, 0.0, scaled=False)
DEFAULT_TOLERANCES = {
    "float64": Tolerance(1e-6, 1e-6),
    "float32": Tolerance(1e-3, 1e-3),
    "float16": Tolerance(1e-2, 1e-2),
    "bfloat16": Tolerance(5e-2, 5e-2),
}


@dataclass(frozen=True)
class Comparison:
    tensor: str
    mismatch: Mismatch | None
    # Over finite elements; None when the shapes or dtypes differ.
    max_abs_error: float | None
    max_rel_error: float | None
    # False for an empty tensor, or one whose baseline holds no finite number: agreement there proves nothing.
    informative: bool


def tolerance_for(array: Array, tolerances: Mapping[str, Tolerance]) -> Tolerance:
    kind = precision(dtype_name(array))
    return tolerances[kind] if kind else EXACT


def compare_tensors(name: str, baseline: Array, candidate: Array, tolerance: Tolerance) -> Comparison:
    """Shapes, dtypes, NaNs and signed infinities must agree; integers and booleans are exact."""
    informative = has_number(baseline)
    if baseline.shape != candidate.shape:
        detail = f"{list(baseline.shape)} against {list(candidate.shape)}"
        return Comparison(name, Mismatch(name, "shape", detail=detail), None, None, informative)
    if baseline.dtype != candidate.dtype:
        detail = f"{dtype_name(baseline)} against {dtype_name(candidate)}"
        return Comparison(name, Mismatch(name, "dtype", detail=detail), None, None, informative)

    tally = _Tally(baseline, tolerance)
    for number, (expected, actual) in enumerate(zip(chunks(baseline), chunks(candidate), strict=True)):
        if expected.tobytes() != actual.tobytes():
            with np.errstate(all="ignore"):
                tally.add(expected, actual, offset=number * CHUNK)
    return Comparison(name, tally.mismatch(name, candidate), tally.max_abs, tally.max_rel, informative)


def compare_all(
    baseline: Mapping[str, Array], candidate: Mapping[str, Array], tolerances: Mapping[str, Tolerance]
) -> list[Comparison]:
    """One comparison for each name on either side. A tensor that one side lacks is a mismatch."""
    found = []
    for name in {**dict.fromkeys(baseline), **dict.fromkeys(candidate)}:
        if name in baseline and name in candidate:
            expected = baseline[name]
            found.append(
                compare_tensors(name, expected, candidate[name], tolerance_for(expected, tolerances))
            )
        else:
            detail = f"only the {'baseline' if name in baseline else 'candidate'} gave this tensor"
            found.append(Comparison(name, Mismatch(name, "shape", detail=detail), None, None, False))
    return found


class _Tally:
    """Gathers one tensor's errors over its chunks."""

    def __init__(self, baseline: Array, tolerance: Tolerance) -> None:
        self.baseline = baseline
        self.tolerance = tolerance
        self.exact = precision(dtype_name(baseline)) is None
        self.unit: float | None = None
        self.max_abs = self.max_rel = self.needed = 0.0
        self.differing = self.misplaced = 0
        self.worst: list[tuple[float, int]] = []

    def add(self, expected: Array, actual: Array, offset: int) -> None:
        if self.unit is None:
            self.unit = self.tolerance.unit(self.baseline)
        if expected.dtype == np.float32 and self._add_if_close(expected, actual, self.unit):
            return
        b, c = widen(expected), widen(actual)
        error, size = np.abs(c - b), np.abs(b)
        misplaced = None
        if not np.isfinite(error).all():
            odd = ~np.isfinite(error)
            misplaced = odd & ~((b == c) | (np.isnan(b) & np.isnan(c)))
            error[odd], size[odd] = 0.0, 0.0

        self.max_abs = max(self.max_abs, float(error.max()))
        relative = np.divide(error, size, out=np.zeros_like(error), where=size > 0)
        self.max_rel = max(self.max_rel, min(float(relative.max()), float(np.finfo(np.float64).max)))
        # Large integers lose digits as doubles, so they are compared as they are.
        allowed = self.tolerance.atol * self.unit + self.tolerance.rtol * size
        wrong = expected != actual if self.exact else error > allowed
        needed = np.divide(error, self.unit + size, out=np.zeros_like(error), where=error > 0)
        self.needed = max(self.needed, float(needed.max()))
        if misplaced is not None:
            self.misplaced += int(misplaced.sum())
            wrong |= misplaced
            error[misplaced] = np.inf

        self.differing += int(np.count_nonzero(wrong))
        if len(self.worst) == WORST_SHOWN:
            wrong &= error > -self.worst[-1][0]
        places = np.flatnonzero(wrong)
        if places.size > WORST_SHOWN:
            places = places[np.argpartition(-error[places], WORST_SHOWN)[:WORST_SHOWN]]
        found = [(-float(error[place]), offset + int(place)) for place in places]
        self.worst = sorted(self.worst + found)[:WORST_SHOWN]

    def _add_if_close(self, expected: Array, actual: Array, unit: float) -> bool:
        """The usual case, in single precision. Anything doubtful is left to the exact route."""
        error, size = np.abs(actual - expected), np.abs(expected)
        largest = float(error.max())
        allowed = size * np.float32(self.tolerance.rtol) + np.float32(self.tolerance.atol * unit)
        if not (math.isfinite(largest) and (error <= allowed * np.float32(0.99)).all()):
            return False
        ratios = error / size
        relative = float(np.fmax.reduce(ratios))
        if not math.isfinite(relative):
            relative = float(ratios.max(where=size > 0, initial=0.0))
        needed = float(np.fmax.reduce(error / (size + np.float32(unit))))
        if not math.isfinite(relative + needed):
            return False
        self.max_abs, self.max_rel = max(self.max_abs, largest), max(self.max_rel, relative)
        self.needed = max(self.needed, needed * 1.00001)
        return True

    def mismatch(self, name: str, candidate: Array) -> Mismatch | None:
        if not self.differing:
            return None
        worst = []
        for _, place in self.worst:
            index = tuple(int(i) for i in np.unravel_index(place, self.baseline.shape))
            worst.append(Element(list(index), _show(self.baseline[index]), _show(candidate[index])))
        mendable = not (self.exact or self.misplaced) and math.isfinite(self.needed)
        return Mismatch(
            name,
            "nan" if self.misplaced else "values",
            differing=self.differing,
            total=self.baseline.size,
            worst=worst,
            passing_tolerance=_round_up(self.needed) if mendable else None,
        )


def _show(element: np.generic) -> str:
    array = np.asarray(element)
    return f"{widen(array).item():.7g}" if precision(dtype_name(array)) else str(element)


def _round_up(value: float) -> float:
    """To two significant digits, so that the figure passes when it is typed into a config."""
    mantissa, exponent = f"{value:.8e}".split("e")
    return float(f"{math.floor(float(mantissa) * 10) + 1}e{int(exponent) - 1}")
