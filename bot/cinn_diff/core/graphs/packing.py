"""Puts many pieces of one graph into one program, because a compile costs far more than a run.

In a *pack* each piece has its own copy of every op and value, so no piece can affect another.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from .cut import Piece, structure
from .graph import Graph

# Paddle's time to build a program grows with the square of its size, so the pieces are spread over this many
# packs, as long as those stay within these numbers of ops.
PACKS = 4
FEWEST_OPS, MOST_OPS = 64, 512
# Equal pieces are spread over this many packs of one structure, which then share a build.
ROUNDS = (16, 4, 1)


@dataclass(frozen=True)
class Pack:
    graph: Graph
    piece: Piece
    # For each of its ops and values, the one in the original graph.
    op_origins: list[int]
    value_origins: list[int]
    # Each original piece, in the pack's numbering.
    parts: list[Piece]


def pack(graph: Graph, pieces: Sequence[Piece]) -> Pack:
    packed, parts = Graph([], [], [], graph.least_size), []
    op_origins: list[int] = []
    value_origins: list[int] = []
    for number, piece in enumerate(pieces):
        made = (value for index in piece.ops for value in graph.ops[index].outputs)
        new = {value: len(value_origins) + place for place, value in enumerate((*piece.inputs, *made))}
        value_origins += new
        packed.values += [replace(graph.values[v], name=f"{graph.name(v)} in part {number}") for v in new]
        for op in (graph.ops[index] for index in piece.ops):
            inputs, outputs, mutates, draws = (
                [new[value] for value in group] for group in (op.inputs, op.outputs, op.mutates, op.draws)
            )
            packed.ops.append(replace(op, inputs=inputs, outputs=outputs, mutates=mutates, draws=draws))
        groups = (piece.inputs, piece.outputs, piece.gradients, piece.updated)
        ops = tuple(range(len(op_origins), len(packed.ops)))
        parts.append(Piece(ops, *(tuple(new[value] for value in group) for group in groups)))
        op_origins += piece.ops
    whole = Piece(*(sum(groups, ()) for groups in zip(*(vars(part).values() for part in parts), strict=True)))
    return Pack(packed, whole, op_origins, value_origins, parts)


def plan_packs(graph: Graph, pieces: Sequence[Piece]) -> Iterator[list[Piece]]:
    """Every piece once. Packs that can share a build follow each other."""
    alike: dict[object, list[Piece]] = defaultdict(list)
    for piece in pieces:
        alike[structure(graph, piece)].append(piece)
    compiled = sum(len(group[0].ops) * min(len(group), ROUNDS[1]) for group in alike.values())
    enough = min(max(compiled / PACKS, FEWEST_OPS), MOST_OPS)
    for rounds in ROUNDS:
        # A column holds the pieces that take one place in the program, one in each round.
        columns: list[list[Piece]] = []
        size = 0
        for group in alike.values():
            while len(group) >= rounds:
                if size >= enough:
                    yield from map(list, zip(*columns, strict=True))
                    columns, size = [], 0
                columns.append(group[:rounds])
                size += len(group[0].ops)
                del group[:rounds]
        yield from map(list, zip(*columns, strict=True))
