"""Gives a model's inputs other sizes while keeping their values in range."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .arrays import Array, dtype_name, narrow, precision, widen
from .errors import CannotJudge

# A batch size, or the shapes of the leading inputs.
Size = int | tuple[tuple[int, ...], ...]


def resize_inputs(inputs: Sequence[Array], size: Size, seed: int) -> list[Array]:
    if not inputs or not inputs[0].ndim:
        raise CannotJudge("shapes and batch_sizes need a model whose first input has dimensions.")
    first = inputs[0].shape
    shapes = [(size, *first[1:])] if isinstance(size, int) else list(size)
    if len(shapes) > len(inputs):
        raise CannotJudge(f"shapes gives {len(shapes)} shapes, but the model has {len(inputs)} inputs.")
    for array in inputs[len(shapes) :]:
        # An input without a shape of its own follows the first in the leading dimensions that they share.
        shared = next(
            (axis for axis, pair in enumerate(zip(array.shape, first, strict=False)) if len(set(pair)) > 1),
            None,
        )
        shared = min(array.ndim, len(first)) if shared is None else shared
        shapes.append((*shapes[0][:shared], *array.shape[shared:]))
    random = np.random.default_rng(seed)
    return [_resized(array, shape, random) for array, shape in zip(inputs, shapes, strict=True)]


def common_shape(shapes: Sequence[Sequence[int]]) -> list[int]:
    """-1 for each dimension that differs between the shapes."""
    return [sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*shapes, strict=True)]


def _resized(array: Array, shape: tuple[int, ...], random: np.random.Generator) -> Array:
    if len(shape) != array.ndim:
        raise CannotJudge(
            f"shapes gives {list(shape)} for an input of shape {list(array.shape)}; keep its rank."
        )
    if shape == array.shape:
        return array
    tiled: Array = array[np.ix_(*(np.arange(new) % old for new, old in zip(shape, array.shape, strict=True)))]
    dtype = dtype_name(array)
    if not precision(dtype) or all(new <= old for new, old in zip(shape, array.shape, strict=True)):
        return tiled
    # Repeated rows would hide a kernel that reads the wrong one. Whole numbers may be masks, and stay.
    numbers = widen(tiled)
    return narrow(
        np.where(numbers == np.rint(numbers), numbers, numbers * random.uniform(0.5, 1.0, shape)), dtype
    )
