"""Stores a model's inputs as arrays, and makes new tensors with the same memory layout for each call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import paddle

from ...core.arrays import Array, dtype_name, is_float, narrow, widen
from ...core.graphs.made_up_data import other_inputs
from ..tensors import to_array


@dataclass(frozen=True)
class View:
    shape: list[int]
    # As in Paddle, the strides are in elements and the offset is in bytes.
    strides: list[int]
    offset: int

    def of(self, storage: Array) -> Array:
        """Return this view of `storage` as an array that shares its memory."""
        strides = [stride * storage.itemsize for stride in self.strides]
        return np.ndarray(self.shape, storage.dtype, storage, self.offset, strides)

    def end(self, itemsize: int) -> int:
        """Return how many elements a storage needs to hold this view."""
        last = sum(max(0, (size - 1) * stride) for size, stride in zip(self.shape, self.strides, strict=True))
        return self.offset // itemsize + last + 1


@dataclass(frozen=True)
class Inputs:
    # The blocks of memory that hold the inputs, by the index of the first input in each block.
    storages: dict[int, Array]
    # For each input: the key of its storage, and its view of that storage. None means the whole storage.
    views: list[tuple[int, View | None]]
    stop_gradient: Sequence[bool]

    @classmethod
    def apart(cls, arrays: Sequence[Array], stop_gradient: Sequence[bool]) -> Inputs:
        """Return inputs that share no memory."""
        return cls(dict(enumerate(arrays)), [(place, None) for place in range(len(arrays))], stop_gradient)

    @classmethod
    def like(cls, given: Sequence[Any], arrays: Sequence[Array], stop_gradient: Sequence[bool]) -> Inputs:
        """Return the arrays with the memory layout of the given tensors.

        A resized array gets its own memory.
        """
        groups: dict[int, list[int]] = {}
        for place, (tensor, array) in enumerate(zip(given, arrays, strict=True)):
            if isinstance(tensor, paddle.Tensor) and array.size and tuple(tensor.shape) == array.shape:
                first = next((earlier for earlier in groups if _share_memory(given[earlier], tensor)), place)
                groups.setdefault(first, []).append(place)
        inputs = cls.apart(arrays, stop_gradient)
        for first, places in groups.items():
            views = {
                member: View(given[member].shape, given[member].strides, given[member].offset)
                for member in places
            }
            whole = given[first].is_contiguous() and all(given[member] is given[first] for member in places)
            for place, view in views.items():
                inputs.views[place] = (first, None if whole else view)
                if place != first:
                    del inputs.storages[place]
            if not whole:
                size = max(view.end(arrays[first].itemsize) for view in views.values())
                inputs.storages[first] = storage = np.zeros(size, arrays[first].dtype)
                for place, view in views.items():
                    view.of(storage)[...] = arrays[place]
        return inputs

    @property
    def are_apart(self) -> bool:
        """Return whether each input fills a storage that no other input shares."""
        return all(view == (place, None) for place, view in enumerate(self.views))

    @property
    def arrays(self) -> list[Array]:
        """Return the data of each input as an array, in order."""
        return [
            np.array(view.of(self.storages[at])) if view else self.storages[at] for at, view in self.views
        ]

    def other(self, seed: int) -> Inputs:
        """Return inputs with the same layout and different data."""
        blended = other_inputs(self.storages, seed)
        return replace(
            self, storages=self.storages | {at: _shrunk(storage) for at, storage in blended.items()}
        )

    def made(self) -> Made:
        """Return new Paddle tensors for one call."""
        leaves = {
            at: paddle.to_tensor(storage, stop_gradient=self.stop_gradient[at])
            for at, storage in self.storages.items()
        }
        # A model may write to its input, which Paddle allows on anything but a leaf.
        memory = {at: leaf if leaf.stop_gradient else leaf.clone() for at, leaf in leaves.items()}
        tensors = [
            paddle.as_strided(memory[at], view.shape, view.strides, view.offset) if view else memory[at]
            for at, view in self.views
        ]
        return Made(leaves, memory, tensors)


@dataclass(frozen=True)
class Made:
    """The tensors of one call."""

    leaves: dict[int, Any]
    memory: dict[int, Any]
    arguments: list[Any]

    def written(self, before: Inputs) -> Inputs:
        """Return the inputs as the call left them.

        An input whose shape an in-place op changed keeps its old data.
        """
        now = {at: to_array(tensor) for at, tensor in self.memory.items() if tensor._is_initialized()}
        kept = {at: array for at, array in now.items() if array.shape == before.storages[at].shape}
        return replace(before, storages=before.storages | kept)


def _shrunk(array: Array) -> Array:
    """Scale floats by 0.9, but not whole numbers, which may be masks.

    Blending keeps the mean of a batch, so without scaling it would hide a model that caches that mean.
    """
    if not is_float(array):
        return array
    numbers = widen(array)
    return narrow(np.where(numbers == np.rint(numbers), numbers, 0.9 * numbers), dtype_name(array))


def _share_memory(first: Any, second: Any) -> bool:
    return bool(first.dtype == second.dtype and first._is_shared_buffer_with(second))
