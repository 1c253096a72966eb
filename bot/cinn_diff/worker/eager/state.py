"""Finds what a model keeps between calls: its weights, its buffers and its plain attributes."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import paddle
from paddle.jit.dy2static.program_translator import StaticFunction

# How many objects other than layers may lie between a layer and what it keeps.
MAX_DEPTH = 4
LEAVES = (paddle.Tensor, paddle.pir.Value, np.ndarray, np.generic, int, float, str, type(None))
# A layer exposes the entries of these dicts as its own attributes.
TABLES = ("_parameters", "_buffers", "_sub_layers")


def state_of(model: Any) -> dict[str, Any]:
    """Return the model's state by path, such as `block.0.weight`.

    Two builds of a model have the same paths.
    """
    found: dict[str, Any] = {}
    # The objects are kept, so that Python does not reuse their ids.
    seen: dict[int, Any] = {}

    def visit(path: str, held: Any, depth: int) -> None:
        """Add the tensors and plain values that `held` reaches to `found`, by path."""
        if isinstance(held, LEAVES) and not isinstance(held, paddle.Tensor):
            found[path] = held
        elif id(held) not in seen and depth <= MAX_DEPTH:
            seen[id(held)] = held
            if isinstance(held, paddle.Tensor):
                found[path] = held
                return
            for name, part in _parts(held):
                below = 0 if isinstance(held, paddle.nn.Layer) else depth + 1
                visit(f"{path}.{name}".strip("."), part, below)

    visit("", model, 0)
    return found


def tensors_of(state: dict[str, Any]) -> dict[str, Any]:
    """Return the entries of a model's state that are dense tensors with data."""
    return {
        path: held
        for path, held in state.items()
        if isinstance(held, paddle.Tensor) and held.is_dense() and held._is_initialized()
    }


def changed(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    """Return the paths whose object is new or was replaced. A tensor written in place does not count."""

    def same(old: Any, new: Any) -> bool:
        """Return whether the two are the same object, or equal numbers or strings."""
        return old is new or (isinstance(old, int | float | str) and type(old) is type(new) and old == new)

    return [path for path, held in after.items() if path not in before or not same(before[path], held)]


def _parts(held: Any) -> Iterator[tuple[object, Any]]:
    """Yield the name and value of each object that `held` directly refers to."""
    if isinstance(held, paddle.nn.Layer):
        for table in TABLES:
            yield from getattr(held, table).items()
        yield from ((name, part) for name, part in vars(held).items() if name not in _machinery())
        yield from _outer_names(type(held).forward)
    elif isinstance(held, dict):
        yield from (
            (key if isinstance(key, LEAVES) else at, part) for at, (key, part) in enumerate(held.items())
        )
    elif isinstance(held, list | tuple):
        yield from enumerate(held)
    elif isinstance(held, partial):
        yield from (("", held.func), *enumerate(held.args), *held.keywords.items())
    elif isinstance(held, StaticFunction):
        yield from (("", held._class_instance and held._class_instance()), ("", held._dygraph_function))
    elif inspect.ismethod(held):
        yield "", held.__self__
    elif inspect.isfunction(held):
        yield from _outer_names(held)
    elif not (inspect.ismodule(held) or inspect.isclass(held) or _is_paddles(type(held))):
        yield from getattr(held, "__dict__", {}).items()


def _outer_names(function: Any) -> Iterator[tuple[object, Any]]:
    """Yield the names and values that a function takes from its closure and from its module."""
    if inspect.isfunction(function) and not _is_paddles(function):
        code = function.__code__
        outer = function.__globals__
        yield from ((name, outer[name]) for name in code.co_names if name in outer)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            try:
                yield name, cell.cell_contents
            except ValueError:
                continue


def _is_paddles(defined: Any) -> bool:
    """Return whether Paddle itself defines this class or function."""
    return str(defined.__module__).partition(".")[0] == "paddle"


@cache
def _machinery() -> frozenset[str]:
    """Return the names of the internal attributes that every Layer has."""
    return frozenset(vars(paddle.nn.Layer()))
