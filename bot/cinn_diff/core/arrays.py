"""Reads arrays as numbers, a chunk at a time, so that a memory-mapped tensor costs little memory."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Small enough that the temporaries of a chunk stay in the processor's cache.
CHUNK = 1 << 15
# The gap between 1 and the next number.
EPSILON = {"bfloat16": 2.0**-7, "float16": 2.0**-10, "float32": 2.0**-23, "float64": 2.0**-52}
# The finer type comes first.
HALF_PRECISION = ("float16", "bfloat16")
OUTLIER_GAP = 1000.0
# An element that is smaller than this share of the outliers, or of 1, counts as zero. The small results of a
# softmax are an example.
NEGLIGIBLE_SHARE = 1e-14
_PARTS = {"complex64": "float32", "complex128": "float64"}


class Shaped(Protocol):
    """An array, or the header of one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...


def dtype_name(array: Shaped) -> str:
    """Return the name of the array's dtype as Paddle knows it, so that uint16 gives `bfloat16`."""
    # Paddle has no uint16; it hands bfloat16 to NumPy as those bit patterns.
    return "bfloat16" if array.dtype == np.uint16 else str(array.dtype.name)


def precision(dtype: str) -> str | None:
    """Return the float type that a dtype is made of, or None for integers and booleans."""
    return dtype if dtype in EPSILON else _PARTS.get(dtype)


def is_float(array: Shaped) -> bool:
    """Return whether the array holds floats of any width, or complex numbers."""
    return precision(dtype_name(array)) is not None


def widen(array: Array) -> Array:
    """Return the same numbers in double precision."""
    if array.dtype == np.uint16:
        array = (array.astype(np.uint32) << np.uint32(16)).view(np.float32)
    with np.errstate(invalid="ignore"):
        return np.asarray(array, dtype=np.complex128 if array.dtype.kind == "c" else np.float64)


def narrow(numbers: Array, dtype: str) -> Array:
    """Round numbers to a dtype."""
    if dtype != "bfloat16":
        return np.asarray(numbers, dtype=dtype)
    bits = np.asarray(numbers, dtype=np.float32).view(np.uint32).astype(np.uint64)
    nearest_even = (bits + np.uint64(0x7FFF) + ((bits >> np.uint64(16)) & np.uint64(1))) >> np.uint64(16)
    return np.asarray(np.where(np.isnan(numbers), 0x7FC0, nearest_even), dtype=np.uint16)


def chunks(array: Array) -> Iterator[Array]:
    """Yield the flattened array in pieces of at most `CHUNK` elements."""
    flat = np.asarray(array).reshape(-1)
    for start in range(0, flat.size, CHUNK):
        yield flat[start : start + CHUNK]


def same_bits(first: Array, second: Array) -> bool:
    """Return whether two arrays have the same shape, dtype and bytes."""
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    return all(a.tobytes() == b.tobytes() for a, b in zip(chunks(first), chunks(second), strict=True))


def digest_of(arrays: Iterable[Array]) -> str:
    """Return a hash, in hex, of the dtypes, shapes and bytes of the arrays."""
    digest = hashlib.blake2b(digest_size=16)
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode())
        for chunk in chunks(array):
            digest.update(chunk.tobytes())
    return digest.hexdigest()


def rms(array: Array, limit: float = math.inf) -> float:
    """Return the root mean square of the finite elements whose magnitude is at most `limit`."""
    total = 0.0
    count = 0
    for chunk in chunks(array):
        numbers = chunk if chunk.dtype == np.float32 else widen(chunk)
        # Single precision is much quicker, and enough unless the squares overflow or vanish.
        if limit < math.inf or not 1e-30 < (squares := sum_of_squares(numbers)) < math.inf:
            numbers = widen(numbers)
            numbers = numbers[np.isfinite(numbers) & (np.abs(numbers) <= limit)]
            squares = sum_of_squares(numbers)
        total += squares
        count += numbers.size
    return float(np.sqrt(total / count)) if count else 0.0


def difference_rms(first: Array, second: Array) -> float:
    """Return the root mean square of the differences between two arrays, ignoring NaN and infinity."""
    with np.errstate(all="ignore"):
        squares = sum(
            rms(widen(a) - widen(b)) ** 2 * a.size for a, b in zip(chunks(first), chunks(second), strict=True)
        )
    return math.sqrt(squares / max(1, first.size))


def sum_of_squares(numbers: Array) -> float:
    # Not a dot product: BLAS would start threads for each chunk.
    with np.errstate(all="ignore"):
        return float(
            np.einsum("i,i->", numbers, numbers.conj() if numbers.dtype.kind == "c" else numbers).real
        )


def has_number(array: Array) -> bool:
    """Return whether the array holds at least one finite number."""
    return any(
        np.isfinite(widen(chunk[:64])).any() or np.isfinite(widen(chunk)).any() for chunk in chunks(array)
    )


def has_signal(array: Array) -> bool:
    """Return whether the array holds a finite number other than zero.

    Agreement on other arrays proves nothing.
    """
    parts = (widen(part) for chunk in chunks(array) for part in (chunk[:64], chunk))
    return any((np.isfinite(numbers) & (numbers != 0)).any() for numbers in parts)


def all_finite(array: Array) -> bool:
    return all(np.isfinite(widen(chunk)).all() for chunk in chunks(array))


def nan_count(array: Array) -> int:
    return sum(int(np.isnan(widen(chunk)).sum()) for chunk in chunks(array))


def all_nan(arrays: Iterable[Array]) -> bool:
    """Return whether the arrays hold at least one element, and every element is NaN."""
    filled = [array for array in arrays if array.size]
    return bool(filled) and all(nan_count(array) == array.size for array in filled)


def sample(array: Array) -> Array:
    """Return evenly spread elements of the array, at most about one chunk of them."""
    return array.reshape(-1)[:: max(1, array.size // CHUNK) | 1]


def typical_size(array: Array) -> float:
    """Return the rms without the few elements that are far larger than the rest, such as a mask's fill."""
    size = rms(array)
    magnitudes = np.abs(widen(sample(array)))
    magnitudes = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
    # Most tensors have nothing that large, and need no sorting.
    if (
        not magnitudes.size
        or max(size, magnitudes.max()) / OUTLIER_GAP
        <= np.partition(magnitudes, (magnitudes.size - 1) // 2)[(magnitudes.size - 1) // 2]
    ):
        return size
    ordered = np.sort(magnitudes)
    gaps = np.flatnonzero(ordered[1:] / OUTLIER_GAP > ordered[:-1]) + 1
    gaps = gaps[2 * gaps >= ordered.size]
    # The sample may have missed the largest elements.
    limit = float(ordered[gaps[0] - 1 if gaps.size else -1]) * OUTLIER_GAP
    rest = rms(array, limit) if gaps.size or size > ordered[-1] else size
    return max(rest, NEGLIGIBLE_SHARE * min(1.0, size))
