"""Finds the values that may share memory with a value that some op overwrites."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .graph import Graph, Op
from .subgraphs import Subgraph

# The ops whose result may be a view of their input, on some device or under some flag.
VIEW = re.compile(
    r"builtin\.|pd_op\.(as_|view_|assign|cast|detach|diagonal|expand|flatten|imag|index_|real|reshape|share_"
    r"|slice|split|squeeze|strided_slice|tensor_unfold|transpose|unbind|unsqueeze)"
)


def written_values(ops: Sequence[Op]) -> set[int]:
    """Return the values whose memory some op may overwrite.

    A block may write into anything that it reads, and a `while` keeps its variables in place.
    """
    written = {value for op in ops if op.momentum is None for value in op.mutates}
    written.update(value for op in ops if _writes_inside(op) for value in op.inputs)
    groups = [{*op.inputs, *op.outputs} for op in ops if op.nested or VIEW.match(op.name)]
    groups += [{*op.mutates, *op.outputs} for op in ops if op.mutates and op.momentum is None]
    while reached := [group for group in groups if group & written and not group <= written]:
        written.update(*reached)
    return written


def read_at_the_end(graph: Graph, subgraph: Subgraph) -> list[int]:
    """Return the positions of the outputs that the model returns after some op may have overwritten them.

    `paddle.increment(count)` is such an op, since the program goes on to read `count` and not the result.
    """
    written = written_values([graph.ops[index] for index in subgraph.ops]).intersection(graph.returned)
    return [place for place, value in enumerate(subgraph.outputs) if value in written]


def _writes_inside(op: Op) -> bool:
    """Return whether the op has nested ops, and is or holds a `while` or an in-place op."""
    return any(name == "pd_op.while" or name.endswith("_") for name in (op.name, *op.nested) if op.nested)
