"""Gives a model's inputs other sizes while keeping their values in range."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .arrays import Array, dtype_name, narrow, precision, widen
from .errors import CannotJudge

Shape = tuple[int, ...]
# A batch size, the shapes of the leading inputs, or the shapes of some inputs by their names.
Size = int | tuple[Shape, ...] | dict[str, Shape]


def resize_inputs(inputs: Sequence[Array], names: Sequence[str], size: Size, seed: int) -> list[Array]:
    """Return the model's inputs at a new batch size or with new shapes. `names` names each input."""
    shapes = _by_name(inputs, names, size) if isinstance(size, dict) else _by_place(inputs, names, size)
    random = np.random.default_rng(seed)
    return [
        _resized(array, name, shape, random) for array, name, shape in zip(inputs, names, shapes, strict=True)
    ]


def _by_name(inputs: Sequence[Array], names: Sequence[str], size: dict[str, Shape]) -> list[Shape]:
    """Return the new shape of each input, from shapes that are given by name.

    A name also applies to every tensor inside that argument. The longest name that matches is used.
    """

    def keys_for(name: str) -> list[str]:
        """Return the keys of `size` that name this input, or an argument that holds it."""
        return [key for key in size if name == key or name.startswith(f"{key}.")]

    if unknown := [key for key in size if not any(key in keys_for(name) for name in names)]:
        raise CannotJudge(
            f"shapes names {unknown[0]}, but the model's inputs are {', '.join(names)}. "
            "Use one of those names."
        )
    return [
        size[max(keys, key=len)] if (keys := keys_for(name)) else array.shape
        for name, array in zip(names, inputs, strict=True)
    ]


def _by_place(inputs: Sequence[Array], names: Sequence[str], size: int | tuple[Shape, ...]) -> list[Shape]:
    """Return the new shape of each input, from a batch size or from the shapes of the leading inputs."""
    if not inputs or not inputs[0].ndim:
        which = f", and {names[0]} has none" if names else ""
        raise CannotJudge(f"shapes and batch_sizes need a model whose first input has dimensions{which}.")
    first = inputs[0].shape
    shapes = [(size, *first[1:])] if isinstance(size, int) else list(size)
    if len(shapes) > len(inputs):
        raise CannotJudge(
            f"shapes gives {len(shapes)} shapes, but the model has {len(inputs)} inputs: {', '.join(names)}."
        )
    for array in inputs[len(shapes) :]:
        # An input without a shape of its own follows the first in the leading dimensions that they share.
        shared = next(
            (axis for axis, pair in enumerate(zip(array.shape, first, strict=False)) if len(set(pair)) > 1),
            None,
        )
        shared = min(array.ndim, len(first)) if shared is None else shared
        shapes.append((*shapes[0][:shared], *array.shape[shared:]))
    return shapes


def common_shape(shapes: Sequence[Sequence[int]]) -> list[int]:
    """Return the shape that these shapes share, with -1 for each dimension in which they differ."""
    return [sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*shapes, strict=True)]


def _resized(array: Array, name: str, shape: Shape, random: np.random.Generator) -> Array:
    """Cut or repeat an array to a new shape. If the array grows, scale its fractions at random."""
    if len(shape) != array.ndim:
        raise CannotJudge(
            f"shapes gives {list(shape)} for {name}, whose shape is {list(array.shape)}. "
            "Keep the number of dimensions."
        )
    if shape == array.shape:
        return array
    dtype = dtype_name(array)
    if not array.size:
        # There is nothing to repeat, as in an empty cache. 0 and 1 are valid as any index or mask.
        return narrow(
            random.standard_normal(shape) if precision(dtype) else random.integers(0, 2, shape), dtype
        )
    tiled: Array = array[np.ix_(*(np.arange(new) % old for new, old in zip(shape, array.shape, strict=True)))]
    if not precision(dtype) or all(new <= old for new, old in zip(shape, array.shape, strict=True)):
        return tiled
    # Repeated rows would hide a kernel that reads the wrong one. Whole numbers may be masks, and stay.
    numbers = widen(tiled)
    return narrow(
        np.where(numbers == np.rint(numbers), numbers, numbers * random.uniform(0.5, 1.0, shape)), dtype
    )
