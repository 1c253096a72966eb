"""Gives each run its own model, so that no state from one run reaches another."""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import paddle

from ...core.arrays import same_bits
from ...core.errors import CannotJudge
from ..arguments import is_tensor
from ..eager.state import state_of, tensors_of
from ..sources.model import Model
from ..tensors import to_array


class FreshModels:
    """Makes new models. It prefers building to copying, since a copy shares closures and module globals."""

    def __init__(self, first: Model, build: Callable[[], Model]) -> None:
        self.first = first
        self._build = build
        self._copies = first.copyable
        self._spare = copy_of(first) if first.copyable else _built_alike(first, build)
        if self._spare is None:
            self.switch_to_copies()

    def switch_to_copies(self) -> bool:
        """Make copies from now on, and return False if that was already so.

        Use this when a second build differs from the first. The first model must not have run yet.
        """
        if self._copies:
            return False
        self._build = partial(copy_of, self.first)
        self._copies = True
        self.first = self._build()
        return True

    def __call__(self) -> Model:
        """Return a model that has not run yet."""
        model = self._spare or self._build()
        self._spare = None
        return model


def copy_of(model: Model) -> Model:
    """Return a deep copy that shares only the input tensors. Raise CannotJudge if copying fails."""
    try:
        inputs = paddle.utils.map_structure(
            lambda leaf: leaf if is_tensor(leaf) else copy.deepcopy(leaf), model.inputs
        )
        return replace(model, layer=copy.deepcopy(model.layer), inputs=inputs)
    except Exception as problem:
        raise CannotJudge(
            f"Eager mode needs a model of its own, and this one cannot be copied ({problem!r}). "
            "Let build() make a new one on each call, and seed its random generators."
        ) from problem


def _built_alike(first: Model, build: Callable[[], Model]) -> Model | None:
    """Build the model again, and return it if it has its own weights with equal values. Otherwise None."""
    with suppress(Exception):
        second = build()
        ours = state_of(first.layer)
        theirs = state_of(second.layer)
        tensors = [(tensor, theirs[path]) for path, tensor in tensors_of(ours).items()]
        arrays = [(held, theirs[path]) for path, held in ours.items() if isinstance(held, np.ndarray | float)]
        if (
            first.layer is not second.layer
            and not any(a is b and not a.stop_gradient for a, b in tensors)
            and all(same_bits(to_array(a), to_array(b)) for a, b in tensors)
            and all(np.array_equal(a, b) for a, b in arrays)
        ):
            return second
    return None
