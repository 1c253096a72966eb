"""Measures the difference between two tensor files, by NumPy's rule with the baseline as the reference."""

from __future__ import annotations

import math
from typing import BinaryIO

import numpy as np

from ..core.arrays import Array, has_number
from ..core.compare.tensors import (
    ChunkErrors,
    TensorComparison,
    Tolerance,
    chunk_errors,
    form_mismatch,
    join_chunks,
)
from .tensor_file import SLAB, Damaged, Header, read_header, read_slab

HEADER_BUFFER = 4096
REMEMBERED_SLABS = 32


class FileComparer:
    """Compares tensor files.

    Unless `detailed` is set, a mismatch may lack its counts and worst elements, which take most of the time.
    """

    def __init__(self, tolerance: Tolerance, detailed: bool) -> None:
        self.tolerance = tolerance
        self.detailed = detailed
        # A variable is dumped again by each op that reads it, so the last pair's slabs often come back.
        self._recent: dict[int, tuple[tuple[object, ...], ChunkErrors]] = {}
        # Once glibc has freed a block this large, it stops handing each slab's pages back to the kernel.
        # Without this, the page faults take as long as all the other work.
        np.empty(16 << 20, np.uint8)

    def compare(self, name: str, base: str, candidate: str) -> TensorComparison:
        """Compare two tensor files in slabs, so that neither is held in memory whole."""
        with open(base, "rb", HEADER_BUFFER) as base_file, open(candidate, "rb", HEADER_BUFFER) as other_file:
            header = _header(base_file)
            other = _header(other_file)
            if mismatch := form_mismatch(name, header, other):
                return TensorComparison(name, mismatch, None, None, True)
            informative = False
            errors = {}
            for start in range(0, header.size, SLAB):
                expected = read_slab(base_file, header, start)
                actual = read_slab(other_file, other, start)
                informative = informative or _has_number(np.frombuffer(expected, header.dtype))
                if expected != actual:
                    errors[start] = self._slab_errors(start, header, expected, actual)
        return join_chunks(name, header.shape, errors, informative)

    def _slab_errors(self, start: int, header: Header, expected: bytes, actual: bytes) -> ChunkErrors:
        """Return the errors of one slab, from the cache if the same bytes were just compared."""
        cache_key = (header.dtype, expected, actual)
        if (recent := self._recent.get(start)) and recent[0] == cache_key:
            return recent[1]
        arrays = np.frombuffer(expected, header.dtype), np.frombuffer(actual, header.dtype)
        errors = chunk_errors(*arrays, self.tolerance, 1.0, self.detailed)
        if start < REMEMBERED_SLABS * SLAB:
            self._recent[start] = cache_key, errors
        return errors


def _header(file: BinaryIO) -> Header:
    try:
        return read_header(file)
    except Damaged as problem:
        raise Damaged(f"{file.name} {problem}") from None


def _has_number(slab: Array) -> bool:
    return (slab.dtype.kind == "f" and math.isfinite(slab[0])) or has_number(slab)
