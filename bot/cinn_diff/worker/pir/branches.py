"""Makes an op with control flow take one of its branches, whatever its conditions say."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import paddle
from paddle.base.libpaddle import pir

# Each op on the way to a branch, with the value that its condition must have.
Path = tuple[tuple[Any, bool], ...]


def take_branch(op: Any, number: int | None) -> None:
    """Force an op to take the branch with this number, counted from the outside in.

    An op with no such branch is unchanged. A `while` is forced to start, and then continues normally.
    """
    if number is None or number >= len(paths := list(_paths(op, ()))):
        return
    for holder, condition in paths[number]:
        pir.set_insertion_point(holder)
        holder.operand(0).set_source(paddle.full_like(holder.operand_source(0), condition))
    pir.reset_insertion_point_to_end()


def _paths(op: Any, outer: Path) -> Iterator[Path]:
    """Yield, for each branch inside the op, the conditions that lead to that branch."""
    for place, block in enumerate(op.blocks() if op.num_regions() else ()):
        path = outer
        if op.name() in ("pd_op.if", "pd_op.while"):
            path = (*outer, (op, place == 0))
            yield path
        for inner in list(block.ops):
            yield from _paths(inner, path)
