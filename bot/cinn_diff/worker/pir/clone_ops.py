"""Clones a piece's ops into the program that is being built."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import paddle
from paddle.base.libpaddle import pir

from ...core.arrays import EPSILON
from ...core.graphs.cut import Piece
from ...core.graphs.graph import Graph, Value
from ...core.judge.noise_check import values_to_jitter
from . import random_ops
from .branches import take_branch
from .programs import WITH_OPERANDS_AND_REGIONS, LoadedProgram
from .pylayers import attach


def emit(
    source: LoadedProgram,
    piece: Piece,
    fed: Sequence[Any],
    jitter_ulps: int = 0,
    live_dropout: bool = False,
    branch: int | None = None,
) -> list[Any]:
    """`fed` lines up with the piece's inputs, and the result with its outputs."""
    graph = source.graph
    mapping = pir.IrMapping()
    current: dict[int, Any] = {}
    to_copy = _copied(graph, piece)
    copies = {}
    to_move = values_to_jitter(graph, piece) if jitter_ulps else set()

    def define(value: int, made: Any) -> None:
        current[value] = _moved_apart(made, graph.values[value], jitter_ulps) if value in to_move else made
        if value in to_copy:
            copies[value] = paddle._C_ops.assign(made)

    for value, made in zip(piece.inputs, fed, strict=True):
        define(value, made)
    for index in piece.ops:
        op = graph.ops[index]
        if op.draws and live_dropout:
            mapping.add(source.values[op.inputs[0]], current[op.inputs[0]])
            define(op.outputs[0], source.ops[index].clone(mapping, WITH_OPERANDS_AND_REGIONS).result(0))
            continue
        if op.draws:
            define(op.outputs[0], paddle._C_ops.multiply(*(current[value] for value in op.inputs)))
            continue
        # Anew for each op, because the parts of a pack are clones of the same originals.
        for value in op.inputs:
            mapping.add(source.values[value], current[value])
        clone = source.ops[index].clone(mapping, WITH_OPERANDS_AND_REGIONS)
        take_branch(clone, branch)
        if op.backwards and piece.gradients:
            attach(clone, [current[value] for value in op.inputs], op.backwards)
        for value, made in zip(op.outputs, clone.results(), strict=True):
            define(value, made)
    return [copies.get(value, current[value]) for value in piece.outputs]


def _moved_apart(made: Any, value: Value, ulps: int) -> Any:
    """As core.noise moves an input: each element upwards by its own share, and whole numbers not at all."""
    fixed = made.detach()
    most = 2 * ulps * EPSILON[str(value.dtype)]
    share = paddle.uniform(paddle.shape(fixed) if -1 in made.shape else made.shape, made.dtype, 0.0, most)
    return made * (1 + share * paddle.sign(fixed) * (fixed != paddle.round(fixed)).astype(made.dtype))


def _copied(graph: Graph, piece: Piece) -> set[int]:
    """Paddle's in-place pass may overwrite a result that is read later, and it cannot return an input."""
    reused = {value for index in piece.ops for value in graph.ops[index].inputs}.union(piece.inputs)
    return reused.intersection(piece.outputs)


def must_run_in_order(graph: Graph, piece: Piece) -> bool:
    """Whether a read could race with a write that Paddle's executor, which has threads, does not know of.

    A `while` overwrites its condition and shares memory with its variables, as a view does with its source.
    """
    ops = [graph.ops[index] for index in piece.ops]
    has_loop = any("pd_op.while" in (op.name, *op.nested) for op in ops)
    return has_loop or (bool(_copied(graph, piece)) and any(op.mutates or op.nested for op in ops))


def emit_draws(source: LoadedProgram, piece: Piece, fed: Sequence[Any]) -> list[Any]:
    """Clones the piece with its random ops live, and gives their draws, then its outputs."""
    made = _LiveClone(source, piece, fed)
    draws = []
    for index in piece.ops:
        clone = made.add(index)
        if source.graph.ops[index].draws:
            draws += random_ops.draws_of(clone)
    return draws + [paddle._C_ops.assign(made[value]) for value in piece.outputs]


def emit_received(source: LoadedProgram, piece: Piece, fed: Sequence[Any]) -> list[Any]:
    """Clones a live piece, and copies each of its outputs before a later op can overwrite it."""
    made = _LiveClone(source, piece, fed)
    copies = dict[int, Any]()
    for index in piece.ops:
        made.add(index)
        copies |= {
            v: paddle._C_ops.assign(made[v]) for v in source.graph.ops[index].outputs if v in piece.outputs
        }
    return [copies[value] for value in piece.outputs]


def emit_live(source: LoadedProgram, piece: Piece, fed: Sequence[Any]) -> list[Any]:
    """Clone a live piece as it is, and return its outputs."""
    made = live_values(source, piece, fed)
    return [made[value] for value in piece.outputs]


def live_values(source: LoadedProgram, piece: Piece, fed: Sequence[Any]) -> dict[int, Any]:
    """Clone a live piece as it is, and return all of its values."""
    made = _LiveClone(source, piece, fed)
    for index in piece.ops:
        made.add(index)
    return made.current


class _LiveClone:
    def __init__(self, source: LoadedProgram, piece: Piece, fed: Sequence[Any]) -> None:
        self.source = source
        self.piece = piece
        self.mapping = pir.IrMapping()
        # What a collective overwrote is one value in the program and two in the graph.
        self.current = dict(zip(piece.inputs, fed, strict=True))

    def __getitem__(self, value: int) -> Any:
        return self.current[value]

    def add(self, index: int) -> Any:
        source = self.source
        op = self.source.graph.ops[index]
        for value in filter(self.current.__contains__, op.inputs):
            self.mapping.add(source.values[value], self.current[value])
        clone = source.ops[index].clone(self.mapping, WITH_OPERANDS_AND_REGIONS)
        if op.backwards and self.piece.gradients:
            attach(clone, [self[value] for value in op.inputs], op.backwards)
        self.current |= {value: self.mapping.look_up(source.values[value]) for value in op.outputs}
        return clone
