"""A *graph* is a captured program as plain data, so that it can be cut and searched without Paddle.

Its *ops* read and give *values*, and both are known by their place in its lists.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypedDict

from ..arrays import precision

# source: an input, a weight, or what a random op or a collective was recorded to give. constant, pack,
# unpack: plumbing that follows its users or its producer into a slice. sink: marks an output.
Role = Literal["source", "constant", "pack", "unpack", "compute", "sink"]
# The results of these ops have no right value. They are recorded as random draws that are all zero.
UNINITIALISED = ("pd_op.empty", "pd_op.empty_like")
# The ops that talk to other ranks, forward or backward.
COLLECTIVE = re.compile(
    r"pd_op\.((all_(gather|reduce|to_all)|barrier|broadcast|reduce|reduce_scatter|mp_allreduce_sum)_?$"
    r"|c_(all|broadcast|concat|identity|reduce|scatter|softmax|split)|global_(gather|scatter)"
    r"|(p|partial)_(send|recv|allgather)|(send|recv)_v2|sync_batch_norm)"
)


class Backward(TypedDict):
    """The backward of a PyLayer. Its numbers are positions among the results of the ops, in order."""

    # The serialised program.
    program: str
    # The place in the forward block of each op that saves tensors, and what it saves. Those are counted
    # from the inputs of the outermost op, on through the results inside it.
    saves: list[tuple[int, list[int]]]
    # In the program: the saved tensors and the output gradients, and the gradients that it gives.
    inputs: list[int]
    outputs: list[int | None]
    ops: list[str]


@dataclass
class Value:
    # -1 is a dimension that the compiler does not know.
    shape: list[int]
    # None for what is not a dense tensor, such as a list of tensors. A cut cannot pass through one.
    dtype: str | None
    stop_gradient: bool = True
    parameter: bool = False
    name: str | None = None
    # For what a collective wrote in place: the value that it overwrote, which the program goes on reading.
    overwrites: int | None = None

    @property
    def is_float(self) -> bool:
        return self.dtype is not None and precision(self.dtype) is not None

    @property
    def differentiable(self) -> bool:
        return self.is_float and not self.stop_gradient


@dataclass
class Op:
    """Inputs and outputs are indices into Graph.values. Inputs include what the op's regions read."""

    name: str
    inputs: list[int]
    outputs: list[int]
    role: Role = "compute"
    # The inputs that it overwrites.
    mutates: list[int] = field(default_factory=list)
    # Equal for two ops with the same name, attributes and result types.
    fingerprint: str = ""
    layer: str | None = None
    source: str | None = None
    # The values that stand in for this op's random draws.
    draws: list[int] = field(default_factory=list)
    # The name of each op inside its regions.
    nested: list[str] = field(default_factory=list)
    # The op is random, and its draws cannot be recorded.
    unrecorded: bool = False
    # For a batch norm that updates its running statistics.
    momentum: float | None = None
    # For an op with an epsilon: how small its first input must be for the epsilon to matter.
    epsilon_size: float | None = None
    # In training, one entry for each PyLayer that the op is or holds. None is a backward that could not be
    # traced.
    backwards: list[Backward | None] = field(default_factory=list)

    @property
    def branch_count(self) -> int:
        """Return how many `if` arms and `while` bodies the op has, nested ones included."""
        names = [self.name, *self.nested]
        return 2 * names.count("pd_op.if") + names.count("pd_op.while")

    @property
    def collective(self) -> str | None:
        """Return the name of the collective that the op is or holds, if there is one."""
        inside = (name for backward in self.backwards if backward for name in backward["ops"])
        return next(filter(COLLECTIVE.match, (self.name, *self.nested, *inside)), None)


@dataclass
class Graph:
    ops: list[Op]
    values: list[Value]
    outputs: list[int]
    # The least size that SOT promised the compiler for each unknown dimension.
    least_size: int | None = None
    # The files that define its custom C++ ops.
    libraries: list[str] = field(default_factory=list)
    # `received` are the results of collectives, which are fed like inputs. The last `sent` outputs are the
    # values that the program sends to collectives.
    received: list[int] = field(default_factory=list)
    sent: int = 0

    @property
    def returned(self) -> list[int]:
        """Return the program's own outputs, without those that it sends to collectives."""
        return self.outputs[: len(self.outputs) - self.sent]

    @property
    def collectives(self) -> list[int]:
        """Return the collective ops whose results were recorded."""
        return [index for index, op in enumerate(self.ops) if op.role == "source" and op.collective]

    def name(self, value: int) -> str:
        """Return the name under which users see a value: its own, `output N`, or a name from its op."""
        if name := self.values[value].name:
            return name
        if value in self.outputs:
            return f"output {self.outputs.index(value)}"
        return f"{self._made_by.get(value, 'random')} result %{value}"

    @cached_property
    def _made_by(self) -> dict[int, str]:
        """Map each value to the name of the op that gives it."""
        return {value: op.name.partition(".")[2] for op in self.ops for value in op.outputs}

    @property
    def op_names(self) -> set[str]:
        """Return the names of all the ops, including those nested inside other ops."""
        return {name for op in self.ops for name in (op.name, *op.nested)}

    @property
    def is_random(self) -> bool:
        return any(op.draws or op.unrecorded for op in self.ops)

    @property
    def draws(self) -> list[int]:
        """Return the values that stand in for the random draws of all the ops."""
        return [value for op in self.ops for value in op.draws]
