"""Keeps what one model file changes in its process from reaching the next."""

from __future__ import annotations

import os
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import paddle
from paddle.base import core, framework

from .pir.tracing import forget_failed_traces
from .replay.replayer import forget_programs


def seed_everything(seed: int) -> None:
    for function in (random.seed, np.random.seed, paddle.seed):
        function(seed)


class OwnImports:
    """Tracks the modules that are imported from folders added to the path, such as a model's helpers."""

    def __init__(self) -> None:
        self._path = list(sys.path)
        self._modules = set(sys.modules)

    def undo(self) -> None:
        """Restore `sys.path`, and unload the modules that were imported from the folders added to it.

        The next model may have a helper module of the same name, and must not see this model's state.
        """
        added = tuple(os.path.join(entry, "") for entry in sys.path if entry not in self._path)
        for name in set(sys.modules) - self._modules:
            file = getattr(sys.modules[name], "__file__", None) or ""
            if file.startswith(added) and "site-packages" not in file:
                del sys.modules[name]
        sys.path[:] = self._path


@contextmanager
def contained(folder: str, seed: int) -> Iterator[None]:
    """Run the block in `folder` with every generator seeded, and restore all global settings afterwards."""
    imports = OwnImports()
    before = os.getcwd()
    variables = dict(os.environ)
    dtype = paddle.get_default_dtype()
    device = paddle.get_device()
    flags = _flags()
    os.chdir(folder)
    seed_everything(seed)
    try:
        yield
    finally:
        imports.undo()
        os.chdir(before)
        os.environ.clear()
        os.environ.update(variables)
        paddle.disable_static()
        paddle.set_grad_enabled(True)
        paddle.jit.enable_to_static(True)
        paddle.set_default_dtype(dtype)
        paddle.set_device(device)
        paddle.set_flags({name: flags[name] for name, now in _flags().items() if flags.get(name, now) != now})
        core._set_prim_all_enabled(False)
        core.set_prim_eager_enabled(False)
        forget_failed_traces()
        forget_programs()


def _flags() -> dict[str, Any]:
    """Return the current values of Paddle's public flags."""
    flags = framework._global_flags()
    return {name: flags[name] for name in filter(flags.is_public, flags.keys())}


def paddle_functions() -> dict[tuple[int, str], Any]:
    """Return the Paddle functions that a library may replace, so that a replacement can be detected.

    The library stays imported, so only a new process can undo a replacement.
    """
    nn = paddle.nn
    classes = (
        paddle.Tensor,
        paddle.pir.Value,
        *(member for member in vars(nn).values() if isinstance(member, type)),
    )
    spaces = (paddle, nn, nn.functional, nn.initializer, paddle.linalg, paddle.jit, paddle.autograd, *classes)
    return {
        (id(space), name): member
        for space in spaces
        for name, member in vars(space).items()
        if callable(member)
    }


def was_patched(before: dict[tuple[int, str], Any]) -> bool:
    """Return whether any function has been replaced since `paddle_functions` gave `before`."""
    now = paddle_functions()
    return any(now.get(key) is not function for key, function in before.items())
