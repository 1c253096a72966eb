"""Clones a subgraph's ops into the program that is being built."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import paddle
from paddle.base.libpaddle import pir

from ...core.arrays import EPSILON
from ...core.compare.noise_check import values_to_perturb
from ...core.graphs.graph import Graph, Value
from ...core.graphs.subgraphs import Subgraph
from ...core.graphs.views import read_at_the_end
from . import random_ops
from .branches import take_branch
from .programs import WITH_OPERANDS_AND_REGIONS, LoadedProgram
from .pylayers import attach


def emit(
    source: LoadedProgram,
    subgraph: Subgraph,
    fed: Sequence[Any],
    perturbation_ulps: int = 0,
    live_dropout: bool = False,
    branch: int | None = None,
) -> list[Any]:
    """Clone the subgraph's ops with `fed` as its inputs, and return the values of its outputs."""
    graph = source.graph
    mapping = pir.IrMapping()
    current: dict[int, Any] = {}
    to_copy = _copied(graph, subgraph)
    copied_last = to_copy.intersection(subgraph.outputs[place] for place in read_at_the_end(graph, subgraph))
    copies = {}
    to_perturb = values_to_perturb(graph, subgraph) if perturbation_ulps else set()

    def define(value: int, made: Any) -> None:
        """Record `made` as the clone of a value, perturbed or copied where needed."""
        current[value] = (
            _perturbed(made, graph.values[value], perturbation_ulps) if value in to_perturb else made
        )
        if value in to_copy and value not in copied_last:
            copies[value] = paddle._C_ops.assign(made)

    for value, made in zip(subgraph.inputs, fed, strict=True):
        define(value, made)
    for index in subgraph.ops:
        op = graph.ops[index]
        if op.draws and live_dropout:
            mapping.add(source.values[op.inputs[0]], current[op.inputs[0]])
            define(op.outputs[0], source.ops[index].clone(mapping, WITH_OPERANDS_AND_REGIONS).result(0))
            continue
        if op.draws:
            define(op.outputs[0], paddle._C_ops.multiply(*(current[value] for value in op.inputs)))
            continue
        # Map the inputs again for each op, because the parts of a pack are clones of the same source ops.
        for value in op.inputs:
            mapping.add(source.values[value], current[value])
        clone = source.ops[index].clone(mapping, WITH_OPERANDS_AND_REGIONS)
        take_branch(clone, branch)
        if op.backwards and subgraph.gradients:
            attach(clone, [current[value] for value in op.inputs], op.backwards)
        for value, made in zip(op.outputs, clone.results(), strict=True):
            define(value, made)
    copies |= {value: paddle._C_ops.assign(current[value]) for value in sorted(copied_last)}
    return [copies.get(value, current[value]) for value in subgraph.outputs]


def _perturbed(made: Any, value: Value, ulps: int) -> Any:
    """Perturb a value as core.noise perturbs an input: grow each element by its own small random share.

    Whole numbers are not changed.
    """
    fixed = made.detach()
    max_share = 2 * ulps * EPSILON[str(value.dtype)]
    share = paddle.uniform(
        paddle.shape(fixed) if -1 in made.shape else made.shape, made.dtype, 0.0, max_share
    )
    return made * (1 + share * paddle.sign(fixed) * (fixed != paddle.round(fixed)).astype(made.dtype))


def _copied(graph: Graph, subgraph: Subgraph) -> set[int]:
    """Return the outputs that must be copied.

    Paddle's in-place pass may overwrite a result that a later op reads, and a program cannot return an input.
    """
    reused = {value for index in subgraph.ops for value in graph.ops[index].inputs}.union(subgraph.inputs)
    return reused.intersection(subgraph.outputs)


def must_run_in_order(graph: Graph, subgraph: Subgraph) -> bool:
    """Return whether a read could race with a write that Paddle's multi-threaded executor does not know of.

    A `while` overwrites its condition and shares memory with its variables, as a view does with its source.
    """
    ops = [graph.ops[index] for index in subgraph.ops]
    has_loop = any("pd_op.while" in (op.name, *op.nested) for op in ops)
    return has_loop or (bool(_copied(graph, subgraph)) and any(op.mutates or op.nested for op in ops))


def emit_draws(source: LoadedProgram, subgraph: Subgraph, fed: Sequence[Any]) -> list[Any]:
    """Clone the subgraph with its real random ops, and return their draws followed by its outputs."""
    made = _LiveClone(source, subgraph, fed)
    draws = []
    for index in subgraph.ops:
        clone = made.add(index)
        if source.graph.ops[index].draws:
            draws += random_ops.draws_of(clone)
    return draws + [paddle._C_ops.assign(made[value]) for value in subgraph.outputs]


def emit_received(source: LoadedProgram, subgraph: Subgraph, fed: Sequence[Any]) -> list[Any]:
    """Clone a live subgraph, and return copies of its outputs, made before a later op can overwrite them."""
    made = _LiveClone(source, subgraph, fed)
    copies = dict[int, Any]()
    for index in subgraph.ops:
        made.add(index)
        copies |= {
            value: paddle._C_ops.assign(made[value])
            for value in source.graph.ops[index].outputs
            if value in subgraph.outputs
        }
    return [copies[value] for value in subgraph.outputs]


def emit_live(source: LoadedProgram, subgraph: Subgraph, fed: Sequence[Any]) -> list[Any]:
    """Clone a live subgraph as it is, and return its outputs."""
    made = live_values(source, subgraph, fed)
    return [made[value] for value in subgraph.outputs]


def live_values(source: LoadedProgram, subgraph: Subgraph, fed: Sequence[Any]) -> dict[int, Any]:
    """Clone a subgraph with its real random ops and collectives, and return all of its values."""
    made = _LiveClone(source, subgraph, fed)
    for index in subgraph.ops:
        made.add(index)
    return made.current


class _LiveClone:
    def __init__(self, source: LoadedProgram, subgraph: Subgraph, fed: Sequence[Any]) -> None:
        self.source = source
        self.subgraph = subgraph
        self.mapping = pir.IrMapping()
        # A value that a collective overwrites has one id in the program, but two ids in the graph.
        self.current = dict(zip(subgraph.inputs, fed, strict=True))

    def __getitem__(self, value: int) -> Any:
        return self.current[value]

    def add(self, index: int) -> Any:
        """Clone the op with this index into the current program, and return the clone."""
        source = self.source
        op = self.source.graph.ops[index]
        for value in filter(self.current.__contains__, op.inputs):
            self.mapping.add(source.values[value], self.current[value])
        clone = source.ops[index].clone(self.mapping, WITH_OPERANDS_AND_REGIONS)
        if op.backwards and self.subgraph.gradients:
            attach(clone, [self[value] for value in op.inputs], op.backwards)
        self.current |= {value: self.mapping.look_up(source.values[value]) for value in op.outputs}
        return clone
