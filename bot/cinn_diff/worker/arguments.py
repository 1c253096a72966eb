"""Finds the tensors in a model's arguments and results, however they are nested."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

import numpy as np
import paddle

# How deep to look into objects such as dataclasses.
MAX_DEPTH = 4


def is_tensor(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | np.number | np.bool_ | paddle.Tensor)


def tensors_in(arguments: Any) -> list[Any]:
    return [leaf for leaf in paddle.utils.flatten(arguments) if is_tensor(leaf)]


def tensor_paths(name: str, argument: Any) -> list[str]:
    """Return the path of each tensor in an argument, in the same order as `tensors_in`."""

    def named(path: str, held: Any) -> Any:
        """Return `held` with each tensor replaced by its path, and every other leaf by None."""
        if isinstance(held, dict):
            return {key: named(f"{path}.{key}", part) for key, part in held.items()}
        if isinstance(held, list | tuple):
            return [
                named(f"{path}.{key}", part)
                for key, part in zip(getattr(held, "_fields", count()), held, strict=False)
            ]
        return path if is_tensor(held) else None

    return [path for path in paddle.utils.flatten(named(name, argument)) if path is not None]


def with_tensors(arguments: Any, tensors: Iterable[Any]) -> Any:
    """Return the arguments with their tensors replaced, in order, by `tensors`."""
    given = iter(tensors)
    return paddle.utils.map_structure(lambda leaf: next(given) if is_tensor(leaf) else leaf, arguments)


def returned_tensors(returned: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield each returned tensor with its attribute path.

    The path is empty unless the tensor is inside an object, where to_static would drop it.
    """
    for leaf in paddle.utils.flatten(returned):
        if isinstance(leaf, paddle.Tensor | paddle.pir.Value):
            yield path, leaf
        elif depth < MAX_DEPTH and not callable(leaf) and not isinstance(leaf, type(paddle)):
            names = [*getattr(leaf, "__dict__", ()), *getattr(type(leaf), "__slots__", ())]
            for name in (name for name in names if not name.startswith("__")):
                inner = f"{path or type(leaf).__name__}.{name}"
                yield from returned_tensors(getattr(leaf, name, None), inner, depth + 1)


def parameter_names(model: Any) -> list[str]:
    """Return the names of the parameters that a layer or a function takes by position."""
    function = getattr(model, "forward", model)
    try:
        parameters = inspect.signature(getattr(function, "dygraph_function", function)).parameters.values()
    except (TypeError, ValueError):
        return []
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return [parameter.name for parameter in parameters if parameter.kind in positional]
