"""A *case* is a small test program as plain data: some input tensors, and a few calls of Paddle's API.

It holds no arrays and needs no Paddle. An input says how its numbers are drawn, so a case can be sent to any
interpreter, run there, and printed for a person to read.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from ..core.arrays import Array
from .values import Fill

Shape = tuple[int, ...]
# How a call returns its tensors: one alone, a sequence of them, or among other things.
Packaging = Literal["bare", "sequence", "mixed"]
CHANNELS_LAST = ("NLC", "NWC", "NHWC", "NDHWC")


@dataclass(frozen=True)
class Input:
    shape: Shape
    dtype: str
    fill: Fill
    # A parameter. Many passes rewrite an op only when its weights are parameters.
    weight: bool = False
    # No gradient is computed for this input.
    frozen: bool = False
    # The axes whose sizes the compiler does not know.
    unknown: tuple[int, ...] = ()

    def array(self, data_set: int = 0) -> Array:
        """Return the input's numbers.

        Weights are the same in every data set, as a compiler may fold them in.
        """
        return self.fill.array(self.shape, self.dtype, 0 if self.weight else data_set)

    @property
    def declared_shape(self) -> list[int]:
        return [-1 if axis in self.unknown else size for axis, size in enumerate(self.shape)]


@dataclass(frozen=True)
class Ref:
    """Stands for a tensor among a call's arguments: the case's n-th input, or its n-th result."""

    is_input: bool
    index: int


@dataclass(frozen=True)
class Dtype:
    """One of Paddle's dtype objects, as an argument."""

    name: str


@dataclass(frozen=True)
class Step:
    # The function's path below `paddle`, such as `nn.functional.relu` or `Tensor.__add__`.
    api: str
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    # How many tensors the call returns. Their numbers continue from those of the earlier steps.
    results: int = 1
    packaging: Packaging = "bare"

    @property
    def operands(self) -> list[Ref]:
        return [leaf for leaf in leaves((self.args, self.kwargs)) if isinstance(leaf, Ref)]


@dataclass(frozen=True)
class Case:
    inputs: tuple[Input, ...]
    steps: tuple[Step, ...]
    # The numbers of the results that the case returns.
    outputs: tuple[int, ...]

    @property
    def elements(self) -> int:
        return sum(math.prod(given.shape) for given in self.inputs)

    @property
    def is_channels_last(self) -> bool:
        """Return whether any call asks for a data format with the channels last."""
        arguments = (leaf for step in self.steps for leaf in leaves((step.args, step.kwargs)))
        return any(isinstance(argument, str) and argument in CHANNELS_LAST for argument in arguments)

    def first_steps(self, count: int) -> Case:
        """Return the case cut after `count` steps. It then returns the results of its last step."""
        if count == len(self.steps):
            return self
        made = sum(step.results for step in self.steps[:count])
        return Case(self.inputs, self.steps[:count], tuple(range(made - self.steps[count - 1].results, made)))


@dataclass(frozen=True)
class BuiltCase:
    """A case that plain Paddle runs and traces."""

    case: Case
    # The ops of its traced program, such as `pd_op.relu`.
    ops: tuple[str, ...]


class Rejected(Exception):
    """Plain Paddle cannot run the case, so the case cannot test a compiler. The message is the reason."""

    # Whether eager mode ran the case, and only tracing failed.
    ran_eagerly = False


class NoSuchFunction(Rejected):
    """A traced call names something that is not a tensor function. That is a mistake in the calls file."""


def replace_leaves(argument: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(argument, list | tuple):
        return type(argument)(replace_leaves(item, change) for item in argument)
    if isinstance(argument, dict):
        return {key: replace_leaves(item, change) for key, item in argument.items()}
    if isinstance(argument, slice):
        return slice(*replace_leaves((argument.start, argument.stop, argument.step), change))
    return change(argument)


def leaves(argument: Any) -> Iterator[Any]:
    found: list[Any] = []
    replace_leaves(argument, found.append)
    return iter(found)
