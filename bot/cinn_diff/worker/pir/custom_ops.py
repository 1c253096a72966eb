"""Finds the libraries of custom C++ ops that this process has loaded, so that another can load them too."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import paddle

from ...core.errors import CannotJudge

PADDLE = Path(paddle.__file__).resolve().parent
# Each op's PD_BUILD_OP calls this symbol. A library lists the symbols that it needs near its start.
REGISTERS = b"OpMetaInfoBuilder"
HEAD_BYTES = 4 << 20


def loaded_libraries() -> list[str]:
    """Return the paths of the custom-op libraries that this process has loaded.

    They come from the memory map, since a caller of the Python API loads them before any hook is installed.
    """
    mapped = re.findall(r"(?m) (/.*\.so[.\d]*)(?: \(deleted\))?$", Path("/proc/self/maps").read_text())
    return [path for path in dict.fromkeys(mapped) if _registers_ops(path)]


@contextmanager
def loading_once() -> Iterator[None]:
    """Cache the results of `cpp_extension.load` during the block.

    A model is built several times, and a second call of `load` would return a module without the ops.
    """
    extension = paddle.utils.cpp_extension
    modules = dict[str, Any]()
    load = extension.load

    def load_once(*args: Any, **kwargs: Any) -> Any:
        if (key := repr((args, kwargs))) not in modules:
            modules[key] = load(*args, **kwargs)
        return modules[key]

    extension.load = load_once
    try:
        yield
    finally:
        extension.load = load


@cache
def load_library(path: str) -> None:
    """Register a library's custom ops with Paddle. Raise CannotJudge if the file is gone."""
    if not Path(path).is_file():
        raise CannotJudge(f"The library of a custom op, {path}, is gone. Build it again in that place.")
    paddle.base.core.load_op_meta_info_and_register_op(path)


@cache
def _registers_ops(path: str) -> bool:
    """Return whether the file is a library outside Paddle that defines custom ops."""
    if Path(path).is_relative_to(PADDLE) or not Path(path).is_file():
        return False
    with open(path, "rb") as file:
        return REGISTERS in file.read(HEAD_BYTES)
