"""Finds the values that may share memory with a value that some op overwrites."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .graph import Op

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


def _writes_inside(op: Op) -> bool:
    """Return whether the op has nested ops, and is or holds a `while` or an in-place op."""
    return any(name == "pd_op.while" or name.endswith("_") for name in (op.name, *op.nested) if op.nested)
