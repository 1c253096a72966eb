"""Puts many subgraphs of one graph into one program, because a compile costs far more than a run.

In a *pack* each subgraph has its own copy of every op and value, so no subgraph can affect another.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from .graph import Graph
from .subgraphs import Subgraph, structure

# Paddle's time to build a program grows with the square of its size. So the subgraphs are spread over this
# many packs, as long as each pack stays between MIN_OPS and MAX_OPS.
PACKS = 4
MIN_OPS = 128
MAX_OPS = 512
# Equal subgraphs are spread over this many packs of one structure, which then share a build.
ROUNDS = (16, 4, 1)


@dataclass(frozen=True)
class Pack:
    graph: Graph
    subgraph: Subgraph
    # For each op and each value of the pack, its index in the graph that the subgraphs came from.
    op_origins: list[int]
    value_origins: list[int]
    # Each original subgraph, in the pack's numbering.
    parts: list[Subgraph]


def pack(graph: Graph, subgraphs: Sequence[Subgraph]) -> Pack:
    """Copy the subgraphs side by side into one new graph, in which they share no op or value."""
    packed = Graph([], [], [], graph.least_size)
    parts = []
    op_origins: list[int] = []
    value_origins: list[int] = []
    for number, subgraph in enumerate(subgraphs):
        made = (value for index in subgraph.ops for value in graph.ops[index].outputs)
        new = {value: len(value_origins) + place for place, value in enumerate((*subgraph.inputs, *made))}
        value_origins += new
        packed.values += [
            replace(graph.values[value_id], name=f"{graph.name(value_id)} in part {number}")
            for value_id in new
        ]
        for op in (graph.ops[index] for index in subgraph.ops):
            inputs, outputs, mutates, draws = (
                [new[value] for value in group] for group in (op.inputs, op.outputs, op.mutates, op.draws)
            )
            packed.ops.append(replace(op, inputs=inputs, outputs=outputs, mutates=mutates, draws=draws))
        groups = (subgraph.inputs, subgraph.outputs, subgraph.gradients, subgraph.updated)
        ops = tuple(range(len(op_origins), len(packed.ops)))
        parts.append(Subgraph(ops, *(tuple(new[value] for value in group) for group in groups)))
        op_origins += subgraph.ops
    whole = Subgraph(
        *(sum(groups, ()) for groups in zip(*(vars(part).values() for part in parts), strict=True))
    )
    return Pack(packed, whole, op_origins, value_origins, parts)


def plan_packs(graph: Graph, subgraphs: Sequence[Subgraph]) -> Iterator[list[Subgraph]]:
    """Yield packs that hold every subgraph once. Packs that can share a build follow each other."""
    alike: dict[object, list[Subgraph]] = defaultdict(list)
    for subgraph in subgraphs:
        alike[structure(graph, subgraph)].append(subgraph)
    compiled = sum(len(group[0].ops) * min(len(group), ROUNDS[1]) for group in alike.values())
    enough = min(max(compiled / PACKS, MIN_OPS), MAX_OPS)
    for rounds in ROUNDS:
        # A column holds the subgraphs that take one place in the program, one in each round.
        columns: list[list[Subgraph]] = []
        size = 0
        for group in alike.values():
            while len(group) >= rounds:
                if size >= enough:
                    yield from map(list, zip(*columns, strict=True))
                    columns = []
                    size = 0
                columns.append(group[:rounds])
                size += len(group[0].ops)
                del group[:rounds]
        yield from map(list, zip(*columns, strict=True))
