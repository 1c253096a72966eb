"""A *snippet* is what a one-file test holds: some Paddle calls, and the data that they run on.

A simplified snippet may lose the fault. The caller must run it, and keep it only if it still fails.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Array
from ..results import CallInput, Code, PaddleCall

# How many numbers a file may hold inline, in all.
MAX_INLINE = 64
# The same limit, for a fault that shows only with its exact numbers.
MAX_INLINE_IF_NEEDED = 320
MAX_CHOICES = 8
DIGITS = 3
# 1 would turn an axis into a broadcast, so it is tried last, and for one axis at a time.
SMALL_SIZES = (2, 4)


@dataclass(frozen=True)
class Datum:
    name: str
    array: Array
    is_weight: bool
    differentiable: bool
    # The axes whose size the compiler does not know.
    unknown: tuple[int, ...] = ()
    # NumPy has no such type, so `array` holds the numbers as float32.
    is_bfloat16: bool = False

    @property
    def dtype(self) -> str:
        return "bfloat16" if self.is_bfloat16 else self.array.dtype.name

    @property
    def variable(self) -> str:
        """Return the tensor's name inside `forward`."""
        return f"self.{self.name}" if self.is_weight else self.name

    @property
    def spec(self) -> list[int]:
        """Return the shape as the compiler sees it, with -1 for each unknown size."""
        return [-1 if axis in self.unknown else size for axis, size in enumerate(self.array.shape)]


@dataclass(frozen=True)
class Snippet:
    data: tuple[Datum, ...]
    calls: tuple[PaddleCall, ...]
    # With a seed, data that is too large to hold inline is drawn at random, and not read from a file.
    seed: int | None = None
    max_inline: int = MAX_INLINE

    def code(self, outputs: Sequence[str]) -> Code:
        """Return the snippet's inputs and calls, with these outputs, as results.json stores them."""
        from_file = self.large if self.seed is None else {}
        inputs = [
            CallInput(
                datum.variable,
                datum.spec,
                datum.dtype,
                "" if datum.name in from_file else self.expression(datum),
                datum.differentiable,
            )
            for datum in self.data
        ]
        return Code(inputs, list(self.calls), list(outputs))

    @property
    def large(self) -> dict[str, Array]:
        """Return the tensors that do not fit inline. The smallest tensors are placed first."""
        free = self.max_inline
        found = {}
        for datum in sorted(self.data, key=lambda datum: datum.array.size):
            if not _is_constant(datum.array) and (free := free - datum.array.size) < 0:
                found[datum.name] = datum.array
        return found

    @property
    def sizes(self) -> list[int]:
        """Return the distinct axis sizes of all the tensors, the largest first."""
        return sorted({size for datum in self.data for size in datum.array.shape}, reverse=True)

    def expression(self, datum: Datum) -> str:
        """Return NumPy code that makes the tensor. In that code, `saved` is the open .npz file."""
        array = datum.array
        dtype = f'"{datum.array.dtype.name}"'
        shape = list(datum.array.shape)
        if _is_constant(array):
            return f"np.full({shape}, {_as_list(array.reshape(-1)[:1])[1:-1] or 0}, {dtype})"
        if datum.name not in self.large:
            return f"np.array({_as_list(array)}, {dtype})"
        if self.seed is None:
            return f'saved["{datum.name}"]'
        # Each tensor has a generator of its own, so that its expression gives the same numbers each time.
        rng = f"np.random.default_rng([{self.seed}, {list(self.large).index(datum.name)}])"
        values = np.unique(_rounded(array))
        if values.size <= MAX_CHOICES or array.dtype.kind == "c":
            drawn = f"{rng}.choice({_as_list(values[:MAX_CHOICES])}, {shape})"
        else:
            ends = _as_list(values[np.isfinite(values)][[0, -1]])[1:-1]
            whole = array.dtype.kind != "f"
            drawn = (
                f"{rng}.integers({ends}, {shape}, endpoint=True)"
                if whole
                else f"{rng}.uniform({ends}, {shape})"
            )
        return f"{drawn}.astype({dtype})"

    def rounded(self) -> Snippet:
        """Return the snippet with its floats rounded to `DIGITS` significant digits."""
        return replace(self, data=tuple(replace(datum, array=_rounded(datum.array)) for datum in self.data))

    def cropped(self, sizes: Mapping[int, int], around: Mapping[int, int]) -> Snippet:
        """Return the snippet with each axis size replaced as `sizes` says, also in `shape` arguments.

        Axes of one size most likely belong together, so they all get the same new size. `around` gives, by
        size, an index that must stay.
        """

        def window(size: int) -> slice:
            """Return the range of indices to keep along an axis of this size."""
            start = min(around.get(size, 0), size - sizes.get(size, size))
            return slice(start, start + sizes.get(size, size))

        def resized(call: PaddleCall) -> PaddleCall:
            """Return the call with the new sizes in its `shape` argument."""
            arguments = [
                re.sub(r"(?<=[\[ ])\d+\b", lambda n: str(sizes.get(int(n[0]), n[0])), argument)
                if name == "shape"
                else argument
                for name, argument in zip(call.parameters, call.arguments, strict=True)
            ]
            return replace(call, arguments=arguments)

        data = (
            replace(datum, array=np.asarray(datum.array[tuple(map(window, datum.array.shape))]))
            for datum in self.data
        )
        return replace(self, data=tuple(data), calls=tuple(map(resized, self.calls)))

    @property
    def long_axes(self) -> list[tuple[int, int]]:
        """Return each axis that has several elements, counted from the end, with its size."""
        axes = (
            (axis - datum.array.ndim, size)
            for datum in self.data
            for axis, size in enumerate(datum.array.shape)
        )
        return list(dict.fromkeys((axis, size) for axis, size in axes if size > 1))

    def at_index(self, axis: int, size: int, index: int) -> Snippet:
        """Keep one element along an axis, in each tensor that has this size there."""

        def cropped(datum: Datum) -> Datum:
            if datum.array.ndim < -axis or datum.array.shape[axis] != size:
                return datum
            return replace(datum, array=np.take(datum.array, [index], axis))

        return replace(self, data=tuple(map(cropped, self.data)))


def croppings(sizes: Sequence[int]) -> Iterator[dict[int, int]]:
    """Yield new sizes to try: first for every axis at once, then for each size alone, the largest first."""
    for small in SMALL_SIZES:
        if len(large := [size for size in sizes if size > small]) > 1:
            yield dict.fromkeys(large, small)
    yield from ({size: small} for size in sizes for small in SMALL_SIZES if size > small)


def _is_constant(array: Array) -> bool:
    flat = array.reshape(-1)
    return bool(flat.size <= 1 or (flat == flat[0]).all())


def _rounded(array: Array) -> Array:
    """Round floats to `DIGITS` significant digits. Return an array of another type unchanged."""
    if array.dtype.kind != "f":
        return array
    numbers = array.astype(np.float64)
    with np.errstate(all="ignore"):
        scale = 10.0 ** (DIGITS - 1 - np.floor(np.log10(np.abs(numbers))))
        rounded = (np.round(numbers * scale) / scale).astype(array.dtype)
    return np.asarray(np.where(np.isfinite(rounded), rounded, array))


def _as_list(array: Array) -> str:
    """Return the array as Python source text for a nested list."""
    if array.ndim > 1:
        return f"[{', '.join(map(_as_list, array))}]"
    return re.sub(r"\b(nan|inf)\b", r"np.\1", f"[{', '.join(map(str, array.reshape(-1)))}]")
