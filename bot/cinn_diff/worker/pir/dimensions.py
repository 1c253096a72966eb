"""Chooses the shapes with which a subgraph's inputs are declared.

A compiler makes different kernels for unknown and known dimensions, and different ones again when it knows
that two unknown dimensions are equal. So a subgraph must declare all that the whole graph would have shown.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import paddle

from ...core.graphs.graph import Graph
from ...wire.requests import Workload

# The index of an input of the subgraph, and one of its axes.
Dimension = tuple[int, int]


def declared_shapes(graph: Graph, workload: Workload) -> list[list[int]]:
    """Return the shape to declare for each input.

    This is the captured shape, because some faults need its unknown dimensions. The real shape is used if
    Paddle inferred a wrong one, or if the workload asks for concrete shapes.
    """
    shapes = []
    for value in workload.subgraph.inputs:
        captured = graph.values[value].shape
        actual = workload.feeds[value].shape
        fits = len(captured) == len(actual) and all(
            declared in (-1, size) for declared, size in zip(captured, actual, strict=True)
        )
        shapes.append(captured if fits and not workload.concrete_shapes else list(actual))
    return shapes


def unknown_sizes(graph: Graph, workload: Workload) -> dict[Dimension, int]:
    """Return the real size, in this call, of each dimension that is declared as unknown."""
    return {
        (place, axis): workload.feeds[workload.subgraph.inputs[place]].shape[axis]
        for place, shape in enumerate(declared_shapes(graph, workload))
        for axis, size in enumerate(shape)
        if size == -1
    }


def bounded(graph: Graph, workload: Workload) -> list[Dimension]:
    """Return the unknown dimensions that satisfy the graph's minimum size in this call."""
    least = graph.least_size
    return [
        dimension for dimension, size in unknown_sizes(graph, workload).items() if least and size >= least
    ]


def equal_to(graph: Graph, workload: Workload) -> dict[Dimension, Dimension]:
    """Map each unknown dimension of a value at a cut to an earlier dimension with the same size in this call.

    The model's own inputs are not mapped, so each keeps its own symbols.
    """
    inputs = workload.subgraph.inputs
    at_cut = {place for place, value in enumerate(inputs) if value in workload.at_cuts}
    first: dict[tuple[int, int], Dimension] = {}
    equal = {}
    sizes = unknown_sizes(graph, workload)
    for dimension in sorted(sizes, key=lambda dimension: dimension[0] in at_cut):
        part = next((number for number, end in enumerate(_part_ends(workload)) if dimension[0] < end), 0)
        earlier = first.setdefault((part, sizes[dimension]), dimension)
        if dimension[0] in at_cut and earlier != dimension and sizes[dimension]:
            equal[dimension] = earlier
    return equal


def _part_ends(workload: Workload) -> list[int]:
    """Return, for each subgraph of a pack, the index just after its last input."""
    return list(itertools.accumulate(len(subgraph.inputs) for subgraph in workload.packed))


def tied(fed: Sequence[Any], equal: dict[Dimension, Dimension]) -> list[Any]:
    """Return the inputs, reshaped so that the compiler knows which unknown dimensions are equal.

    Each -1 of an input is a separate symbol. Reshaping to the size of another dimension gives it that symbol.
    """

    def size(dimension: Dimension) -> Any:
        """Return the size for a dimension: a number if known, or else a value read at run time."""
        place, axis = equal.get(dimension, dimension)
        return paddle.shape(fed[place])[axis] if fed[place].shape[axis] == -1 else fed[place].shape[axis]

    places = {place for place, _ in equal}
    return [
        paddle.reshape(value, [size((place, axis)) for axis in range(value.ndim)])
        if place in places
        else value
        for place, value in enumerate(fed)
    ]
