"""How far apart two tensor files are, by NumPy's rule and with the baseline as the reference."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from ..core.arrays import Array, dtype_name, has_number
from ..core.compare import Comparison, Tolerance, compare_tensors
from ..core.results import Mismatch
from .tensor_file import SLAB, Damaged, Header, read_header, read_slab

HEADER_BUFFER = 4096
REMEMBERED_SLABS = 32
# Far more than float32 arithmetic can be off by, and far less than any tolerance means.
MARGIN = 1e-5
# Below this a float32 loses digits.
SMALLEST_BOUND = 1e-30


class FileComparer:
    """Unless `detailed`, a mismatch may lack its counts and worst elements, which cost most of the time."""

    def __init__(self, tolerance: Tolerance, detailed: bool) -> None:
        self.tolerance, self.detailed = tolerance, detailed
        # A variable is dumped again by each op that reads it, so the last pair's slabs often come back.
        self._recent: dict[int, tuple[tuple[object, ...], Comparison]] = {}
        # Once glibc has freed a block this large, it stops handing each slab's pages back to the kernel.
        # Faulting them in again took as long as everything else.
        np.empty(16 << 20, np.uint8)

    def compare(self, name: str, base: str, candidate: str) -> Comparison:
        with open(base, "rb", HEADER_BUFFER) as base_file, open(candidate, "rb", HEADER_BUFFER) as other_file:
            header, other = _header(base_file), _header(other_file)
            if header.shape != other.shape:
                detail = f"{list(header.shape)} against {list(other.shape)}"
                return Comparison(name, Mismatch(name, "shape", detail=detail), None, None, True)
            if header.dtype != other.dtype:
                detail = " against ".join(dtype_name(np.empty(0, it.dtype)) for it in (header, other))
                return Comparison(name, Mismatch(name, "dtype", detail=detail), None, None, True)
            informative, parts = False, []
            for start in range(0, header.size, SLAB):
                expected, actual = read_slab(base_file, header, start), read_slab(other_file, other, start)
                informative = informative or _has_number(np.frombuffer(expected, header.dtype))
                if expected != actual:
                    parts.append((start, self._compare_slabs(name, start, header, expected, actual)))
        if not parts:
            return Comparison(name, None, 0.0, 0.0, informative)
        max_abs = max(part.max_abs_error or 0.0 for _, part in parts)
        max_rel = max(part.max_rel_error or 0.0 for _, part in parts)
        return Comparison(name, _joined_mismatch(parts, header), max_abs, max_rel, informative)

    def _compare_slabs(
        self, name: str, start: int, header: Header, expected: bytes, actual: bytes
    ) -> Comparison:
        question = (name, header.dtype, expected, actual)
        if (recent := self._recent.get(start)) and recent[0] == question:
            return recent[1]
        arrays = np.frombuffer(expected, header.dtype), np.frombuffer(actual, header.dtype)
        screened = None if self.detailed else screen(name, *arrays, self.tolerance)
        answer = screened or compare_tensors(name, *arrays, self.tolerance)
        if start < REMEMBERED_SLABS * SLAB:
            self._recent[start] = question, answer
        return answer


def screen(name: str, baseline: Array, candidate: Array, tolerance: Tolerance) -> Comparison | None:
    """The answer of compare_tensors from a few passes in float32; None where those cannot be sure of it."""
    bounds = (tolerance.rtol, tolerance.atol)
    if baseline.dtype != np.float32 or not all(it == 0 or 1e-15 < it < 1e15 for it in bounds):
        return None
    with np.errstate(all="ignore"):
        error, size = np.subtract(candidate, baseline), np.abs(baseline)
        max_abs = float(np.abs(error, out=error).max())
        if not SMALLEST_BOUND < max_abs < 1 / SMALLEST_BOUND:
            return None
        # A zero of the baseline gives NaN or infinity. fmax skips NaN, and infinity less itself is NaN.
        relative = np.divide(error, size)
        max_rel = float(np.fmax.reduce(relative, initial=0.0))
        if max_rel == math.inf:
            if (np.isinf(relative) & (size > 0)).any():
                return None
            max_rel = float(np.fmax.reduce(relative + (relative - relative), initial=0.0))
        if max_abs < tolerance.atol * (1 - MARGIN) or not any(bounds):
            used = max_abs / tolerance.atol if tolerance.atol else math.inf
        else:
            size *= tolerance.rtol
            size += tolerance.atol
            if not tolerance.atol and ((size < SMALLEST_BOUND) & (error > 0)).any():
                return None
            used = float(np.fmax.reduce(np.divide(error, size, out=size), initial=0.0))
    if abs(used - 1) < MARGIN:
        return None
    return Comparison(name, Mismatch(name, "values") if used > 1 else None, max_abs, max_rel, True)


def _header(file: BinaryIO) -> Header:
    try:
        return read_header(file)
    except Damaged as problem:
        raise Damaged(f"{file.name} {problem}") from None


def _has_number(slab: Array) -> bool:
    return (slab.dtype.kind == "f" and math.isfinite(slab[0])) or has_number(slab)


def _joined_mismatch(parts: list[tuple[int, Comparison]], header: Header) -> Mismatch | None:
    wrong = [(part.mismatch, part.max_abs_error, start) for start, part in parts if part.mismatch]
    if not wrong:
        return None
    worst, _, start = max(wrong, key=lambda it: (it[0].symptom == "nan", it[1] or 0.0))
    needed = [mismatch.passing_tolerance for mismatch, _, _ in wrong]
    return replace(
        worst,
        differing=sum(mismatch.differing for mismatch, _, _ in wrong),
        total=header.size,
        worst=[
            replace(it, index=[int(i) for i in np.unravel_index(start + it.index[0], header.shape)])
            for it in worst.worst
        ],
        passing_tolerance=None if None in needed else max(it or 0.0 for it in needed),
    )
