"""A *graph* is a captured program as plain data, so that it can be cut and searched without Paddle.

Its *ops* read and give *values*, and both are known by their place in its lists.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from ..arrays import precision

# source: an input, a weight or a recorded random draw. constant, pack, unpack: plumbing that follows its
# users or its producer into a slice. sink: marks an output.
Role = Literal["source", "constant", "pack", "unpack", "compute", "sink"]
# Their results have no right value. They are recorded as draws, of zeros.
UNINITIALISED = ("pd_op.empty", "pd_op.empty_like")


@dataclass
class Value:
    # -1 is a dimension that the compiler does not know.
    shape: list[int]
    # None for what is not a dense tensor, such as a list of tensors. A cut cannot pass through one.
    dtype: str | None
    stop_gradient: bool = True
    parameter: bool = False
    name: str | None = None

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
    # The names of the ops inside its regions.
    nested: list[str] = field(default_factory=list)
    # It is random, and its draws cannot be recorded.
    unrecorded: bool = False
    # For a batch norm that updates its running statistics.
    momentum: float | None = None
    # For an op with an epsilon: how small its first input must be for that to matter.
    epsilon_size: float | None = None


@dataclass
class Graph:
    ops: list[Op]
    values: list[Value]
    outputs: list[int]
    # The least size that SOT promised the compiler for each unknown dimension.
    least_size: int | None = None

    def name(self, value: int) -> str:
        if name := self.values[value].name:
            return name
        if value in self.outputs:
            return f"output {self.outputs.index(value)}"
        return f"{self._made_by.get(value, 'random')} result %{value}"

    @cached_property
    def _made_by(self) -> dict[int, str]:
        return {value: op.name.partition(".")[2] for op in self.ops for value in op.outputs}

    @property
    def op_names(self) -> set[str]:
        return {name for op in self.ops for name in (op.name, *op.nested)}

    @property
    def is_random(self) -> bool:
        return any(op.draws or op.unrecorded for op in self.ops)

    @property
    def draws(self) -> list[int]:
        return [value for op in self.ops for value in op.draws]
