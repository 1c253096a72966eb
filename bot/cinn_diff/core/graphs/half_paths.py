"""Finds the results of a subgraph that have passed through half precision, whatever their own dtype."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from ..arrays import HALF_PRECISION
from .graph import Graph, Op
from .subgraphs import Extractor, Subgraph, readings

# Plain kernels add in float32. CINN adds in the half type, in these ops and in what they decompose into.
SUMS = frozenset(
    f"pd_op.{name}"
    for name in (
        *("sum", "mean", "mean_all", "nansum", "add_n", "reduce_as", "cumsum", "prod", "trace", "dot"),
        *("logsumexp", "p_norm", "frobenius_norm", "squared_l2_norm", "pool2d", "variance"),
    )
)


@dataclass(frozen=True)
class HalfPath:
    """Describes the ops between a subgraph's inputs and one of its tensors."""

    # The coarsest half type in which an op computes there, if any.
    dtype: str | None = None
    has_sum: bool = False
    # Up to two nodes of the path, which is enough to know whether it has only one.
    nodes: frozenset[int] = frozenset()

    @property
    def is_one_op(self) -> bool:
        return len(self.nodes) <= 1


def has_half_precision(graph: Graph, ops: Iterable[int]) -> bool:
    """Return whether any of these ops computes in float16 or bfloat16."""
    return any(_half_type(graph, graph.ops[index]) for index in ops)


def half_paths(extractor: Extractor, subgraph: Subgraph) -> dict[str, HalfPath]:
    """Return the path of each result that has passed through half precision, by the result's name."""
    graph = extractor.graph
    if not any(value.dtype in HALF_PRECISION for value in graph.values):
        return {}
    forward: dict[int, HalfPath] = {}
    for index in subgraph.ops:
        op = graph.ops[index]
        dtype = _half_type(graph, op)
        nodes = frozenset([index] if index in extractor.needs else [])
        own = HalfPath(dtype, bool(dtype) and op.name in SUMS, nodes)
        path = _joined([own, *(forward[value] for value in op.inputs if value in forward)])
        forward.update(dict.fromkeys((*op.outputs, *op.mutates), path))
    # A gradient depends on all that lies before the outputs which its value reaches.
    backward = {value: forward[value] for value in subgraph.outputs if value in forward}
    for op in (graph.ops[index] for index in reversed(subgraph.ops)):
        later = [backward[value] for value in op.outputs if value in backward]
        for value in op.inputs:
            backward[value] = _joined([*later, backward.get(value, HalfPath())])
    paths = {}
    for name, read in readings(graph, subgraph).items():
        path = (backward if read.role == "gradient" else forward).get(read.value, HalfPath())
        # The gradient of any op that broadcasts is a sum.
        path = _joined([path, HalfPath(_coarsest([graph.values[read.value].dtype]), read.role == "gradient")])
        if path.dtype:
            paths[name] = path
    return paths


def _half_type(graph: Graph, op: Op) -> str | None:
    """Return the half type in which an op computes. A cast to a wider type loses nothing."""
    values = op.outputs if op.name == "pd_op.cast" else (*op.inputs, *op.outputs)
    return _coarsest(graph.values[value].dtype for value in values)


def _coarsest(dtypes: Iterable[str | None]) -> str | None:
    """Return the least precise half type among the dtypes, or None if there is no half type."""
    present = set(dtypes)
    return next((dtype for dtype in reversed(HALF_PRECISION) if dtype in present), None)


def _joined(paths: list[HalfPath]) -> HalfPath:
    """Join paths that meet into one path, which has their coarsest half type and any sum."""
    nodes = sorted({node for path in paths for node in path.nodes})
    has_sum = any(path.has_sum for path in paths)
    return HalfPath(_coarsest(path.dtype for path in paths), has_sum, frozenset(nodes[:2]))
