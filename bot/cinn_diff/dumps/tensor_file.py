"""Reads one file of saved_tensors/ in slabs of SLAB values, so that a large file takes little memory."""

from __future__ import annotations

import functools
import math
import os
import struct
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

SLAB = 1 << 16
MAX_LOD_LEVELS = 64
MAX_DESCRIPTOR = 512
# By the codes of framework.proto. NumPy has no bfloat16 or float8, so those are read as their bits.
DTYPES = {
    0: "bool",
    1: "<i2",
    2: "<i4",
    3: "<i8",
    4: "<f2",
    5: "<f4",
    6: "<f8",
    19: "<u8",
    20: "uint8",
    21: "int8",
    22: "<u2",
    23: "<c8",
    24: "<c16",
    32: "uint8",
    33: "uint8",
}
_DTYPE_FIELD = 0x08
_DIMENSION_FIELD = 0x10
_LOD_HEAD = struct.Struct("<IQ")
_LOD_LEVEL = struct.Struct("<Q")
_TENSOR_HEAD = struct.Struct("<Ii")


class Damaged(Exception):
    """A file of a dump cannot be read. The message finishes a sentence that starts with the file's name."""


@dataclass(frozen=True)
class Header:
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    size: int


def read_header(file: BinaryIO) -> Header:
    """Return a tensor's header, after checking that all its values are in the file.

    The file's position is left at the first value.
    """
    length = os.fstat(file.fileno()).st_size
    version, levels = _LOD_HEAD.unpack(_take(file, _LOD_HEAD.size))
    if version or levels > MAX_LOD_LEVELS:
        raise Damaged("is not a Paddle tensor")
    for _ in range(levels):
        (level_length,) = _LOD_LEVEL.unpack(_take(file, _LOD_LEVEL.size))
        file.seek(min(level_length, length), os.SEEK_CUR)
    version, descriptor_length = _TENSOR_HEAD.unpack(_take(file, _TENSOR_HEAD.size))
    if version or not 0 < descriptor_length <= MAX_DESCRIPTOR:
        raise Damaged("is not a Paddle tensor")
    header = _parse_descriptor(_take(file, descriptor_length))
    found = length - file.tell()
    wanted = header.size * header.dtype.itemsize
    if found != wanted:
        state = "is truncated" if found < wanted else "is too long"
        raise Damaged(f"{state}: it has {found:,} bytes of values where its shape needs {wanted:,}")
    return header


def read_slab(file: BinaryIO, header: Header, start: int) -> bytes:
    """Return the bytes of the next slab. `start` is the number of values that have been read so far."""
    return _take(file, min(SLAB, header.size - start) * header.dtype.itemsize)


def _take(file: BinaryIO, count: int) -> bytes:
    if len(data := file.read(count)) < count:
        raise Damaged("is truncated")
    return data


@functools.lru_cache(maxsize=4096)
def _parse_descriptor(descriptor: bytes) -> Header:
    """Return the dtype and shape that a tensor file's descriptor holds."""
    # A protobuf message of two fields, in which both tags and values are varints.
    numbers = []
    number = 0
    shift = 0
    for byte in descriptor:
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            numbers.append(number)
            number = shift = 0
    tags = numbers[::2]
    shape = tuple(numbers[3::2])
    well_formed = (
        not shift and len(numbers) % 2 == 0 and tags == [_DTYPE_FIELD, *[_DIMENSION_FIELD] * len(shape)]
    )
    if not well_formed or len(shape) > 32 or any(size >> 63 for size in shape):
        raise Damaged("has a damaged shape")
    if numbers[1] not in DTYPES:
        raise Damaged(f"has the unknown dtype {numbers[1]}")
    return Header(np.dtype(DTYPES[numbers[1]]), shape, math.prod(shape))
