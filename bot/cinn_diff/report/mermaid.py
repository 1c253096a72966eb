"""Draws a failing slice, with its shapes, in Mermaid."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..core.results import SliceOp, SliceValue
from . import numbers

MAX_OPS = 8
MAX_VALUES_AN_OP = 8


def slice_picture(ops: Sequence[SliceOp]) -> str:
    """A fenced flowchart, or nothing for a slice too large to take in at a glance."""
    if not 0 < len(ops) <= MAX_OPS:
        return ""
    makers = {value.id: number for number, op in enumerate(ops) for value in op.outputs}
    used = {value.id for op in ops for value in op.inputs}
    outside: dict[tuple[int, ...], str] = {}
    lines = ["flowchart LR"]
    for number, op in enumerate(ops):
        lines.append(f'op{number}["{_label(numbers.op_name(op.op))}"]{":::culprit" if op.culprit else ""}')
        # Inputs from outside that look alike, such as a norm's four vectors, share one node.
        alike: dict[str, list[int]] = {}
        for value in list({value.id: value for value in op.inputs}.values())[:MAX_VALUES_AN_OP]:
            if makers.get(value.id, number) < number:
                lines.append(f'op{makers[value.id]} -- "{_describe(value)}" --> op{number}')
            else:
                alike.setdefault(_describe(value), []).append(value.id)
        for label, ids in alike.items():
            node = outside.setdefault(tuple(ids), f"in{len(outside)}")
            several = f" ({len(ids)} inputs)" if ids[1:] else ""
            lines.append(f'{node}(["{label}{several}"]) --> op{number}')
        # Ops such as batch_norm have side results that nobody reads; the first is the one that matters.
        if op.outputs and not any(value.id in used for value in op.outputs):
            lines.append(f'op{number} --> out{number}(["{_describe(op.outputs[0])}"])')
    lines.append("classDef culprit stroke:#cf222e,stroke-width:3px")
    return "```mermaid\n" + "\n  ".join(lines) + "\n```"


def _describe(value: SliceValue) -> str:
    return _label(f"{numbers.shape(value.shape)} {value.dtype}")


def _label(text: str) -> str:
    # Mermaid has its own HTML, links and directives; none can be spelt with these characters.
    return re.sub(r"[^A-Za-z0-9_ ×?.]", "?", text[:60]).strip() or "?"
