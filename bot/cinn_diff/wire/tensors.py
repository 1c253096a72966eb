"""Tensors on disk. Many share one file, and each is mapped only while it is in use."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..core.arrays import Array

ALIGNMENT = 64
# Below this many bytes, reading is quicker than mapping.
MAP_FROM = 1 << 20


@dataclass(frozen=True)
class Stored:
    """The location of one tensor's row-major bytes in a file."""

    path: str
    offset: int
    dtype: str
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def read(self) -> Array:
        """Return the tensor as an array. A large tensor is a read-only map of the file."""
        if self.nbytes >= MAP_FROM:
            return np.asarray(np.memmap(self.path, self.dtype, "r", self.offset, self.shape))
        return np.fromfile(self.path, self.dtype, math.prod(self.shape), offset=self.offset).reshape(
            self.shape
        )


def append_tensor(path: Path, array: Array) -> Stored:
    """Append the array's bytes to the file, and return where they are stored."""
    with path.open("ab") as file:
        file.write(bytes(-file.tell() % ALIGNMENT))
        offset = file.tell()
        file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return Stored(str(path), offset, array.dtype.name, array.shape)


class StoredTensors(Mapping[str, Array]):
    def __init__(self, stored: Mapping[str, Stored]) -> None:
        self.stored = stored

    def __getitem__(self, name: str) -> Array:
        return self.stored[name].read()

    def __contains__(self, name: object) -> bool:
        return name in self.stored

    def __iter__(self) -> Iterator[str]:
        return iter(self.stored)

    def __len__(self) -> int:
        return len(self.stored)
