"""Finds what a call stores in the dicts, lists and objects that it is given, such as a KV cache."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import paddle

from ...core.arrays import Array
from ..arguments import MAX_DEPTH, parameter_names
from ..tensors import to_array
from .state import changed

NUMBERS = (paddle.Tensor, int, float)


class ArgumentWatch:
    """Detects what a call writes into its arguments. Create it before the call, and read it afterwards."""

    def __init__(self, model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        names = [*parameter_names(model), *range(len(args))]
        arguments = [*zip(names, args, strict=False), *kwargs.items()]
        self._holders = {
            f"argument {name}": held for name, held in arguments if not isinstance(held, NUMBERS)
        }
        self._returned: set[int] = set()
        self._before = self._leaves(set())

    def leave_out(self, returned: Any) -> None:
        """Ignore the containers that the call returns, since they are compared as outputs."""
        self._returned = {id(held) for _, held in _walk("", returned, 0, set())}

    def written(self) -> dict[str, Array]:
        """Return what the call has added or replaced, and the length of each container that it shortened."""
        after = self._leaves(self._returned)
        paths = [path for path in changed(self._before, after) if not self._is_grown_length(path, after)]
        return {path: _as_array(after[path]) for path in paths}

    def everything(self) -> dict[str, Array]:
        """Return every tensor, number and container length in the arguments, by path."""
        return {path: _as_array(leaf) for path, leaf in self._leaves(set()).items()}

    def _is_grown_length(self, path: str, after: Mapping[str, Any]) -> bool:
        """Return whether the path is the length of a container that grew.

        Its new entries already show that.
        """
        return path.startswith("length of") and after[path] > self._before.get(path, -1)

    def _leaves(self, skipped: set[int]) -> dict[str, Any]:
        """Return tensors, numbers and lengths by path, without entering the ids in `skipped`."""
        found: dict[str, Any] = {}
        for name, holder in self._holders.items():
            for path, held in _walk(name, holder, 0, skipped):
                if isinstance(held, list | dict):
                    found[f"length of {path}"] = len(held)
                elif isinstance(held, NUMBERS):
                    found[path] = held
        return found


def _walk(path: str, held: Any, depth: int, skipped: set[int]) -> Iterator[tuple[str, Any]]:
    """Yield `held` and everything nested inside, each with its path, up to a depth limit."""
    if isinstance(held, NUMBERS):
        yield path, held
    elif id(held) not in skipped and depth <= 2 * MAX_DEPTH:
        yield path, held
        for key, part in _parts(held):
            yield from _walk(f"{path}.{key}", part, depth + 1, skipped)


def _parts(held: Any) -> list[tuple[object, Any]]:
    """Return the items of a container, or the attributes of a user's object, with their keys."""
    if isinstance(held, dict):
        return list(held.items())
    if isinstance(held, list | tuple):
        return list(enumerate(held))
    if callable(held) or isinstance(held, type(paddle)) or type(held).__module__.startswith("paddle."):
        return []
    return list(getattr(held, "__dict__", {}).items())


def _as_array(leaf: Any) -> Array:
    if isinstance(leaf, paddle.Tensor):
        return to_array(leaf) if leaf._is_initialized() else np.zeros(0)
    return np.asarray(float(leaf))
