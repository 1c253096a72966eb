"""Names the wrong tensor of a failing slice as the model's author knows it."""

from __future__ import annotations

from collections.abc import Sequence

from ..graphs.cut import Cutter, Reading
from ..graphs.graph import Op

ORDINALS = ("first", "second", "third", "fourth", "fifth")
# What people call the first inputs of some ops.
INPUT_NAMES = {
    "elementwise_pow": ("base", "exponent"),
    "pow": ("base",),
    **dict.fromkeys(("divide", "floor_divide", "remainder"), ("dividend", "divisor")),
    **dict.fromkeys(("conv2d", "conv3d", "conv2d_transpose", "depthwise_conv2d"), ("input", "filter")),
    "batch_norm": ("input", "running mean", "running variance"),
    "embedding": ("ids", "table"),
}


def describe_tensor(cutter: Cutter, nodes: Sequence[int], read: Reading) -> str:
    """Return words such as "the gradient of the exponent". Names from the model are in backticks."""
    graph = cutter.graph
    if read.role == "output":
        maker = cutter.owner(read.value)
        if maker is None:
            return f"`{graph.name(read.value)}`"
        results = cutter.gives[maker]
        place = results.index(read.value)
        result = f"{_ordinal(place)} result" if place else "result"
        return f"the {result} of `{_bare_name(graph.ops[maker])}`"
    name = graph.values[read.value].name
    readers = [node for node in nodes if read.value in cutter.needs[node]]
    if readers and not (name and graph.values[read.value].parameter):
        tensor = _as_input(cutter, readers[0], read.value)
    else:
        tensor = f"`{graph.name(read.value)}`"
    return f"the gradient of {tensor}" if read.role == "gradient" else f"the new value of {tensor}"


def _as_input(cutter: Cutter, node: int, value: int) -> str:
    op = cutter.graph.ops[node]
    names = INPUT_NAMES.get(_bare_name(op), ())
    if value in op.inputs[: len(names)]:
        return f"the {names[op.inputs.index(value)]}"
    tensors = cutter.needs[node]
    which = f"{_ordinal(tensors.index(value))} input" if len(tensors) > 1 else "input"
    return f"the {which} of `{_bare_name(op)}`"


def _ordinal(place: int) -> str:
    return ORDINALS[place] if place < len(ORDINALS) else f"no. {place + 1}"


def _bare_name(op: Op) -> str:
    return op.name.rpartition(".")[2].rstrip("_")
