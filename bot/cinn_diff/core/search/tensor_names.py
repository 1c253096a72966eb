"""Names the wrong tensor of a failing slice as the model's author knows it."""

from __future__ import annotations

from collections.abc import Sequence

from ..graphs.graph import Op
from ..graphs.subgraphs import Extractor, Reading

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


def describe_tensor(extractor: Extractor, nodes: Sequence[int], read: Reading) -> str:
    """Return words such as "the gradient of the exponent". Names from the model are in backticks."""
    graph = extractor.graph
    if read.role == "output":
        maker = extractor.owner(read.value)
        if maker is None:
            return f"`{graph.name(read.value)}`"
        results = extractor.gives[maker]
        place = results.index(read.value)
        result = f"{_ordinal(place)} result" if place else "result"
        return f"the {result} of `{_bare_name(graph.ops[maker])}`"
    name = graph.values[read.value].name
    readers = [node for node in nodes if read.value in extractor.needs[node]]
    if readers and not (name and graph.values[read.value].parameter):
        tensor = _as_input(extractor, readers[0], read.value)
    else:
        tensor = f"`{graph.name(read.value)}`"
    return f"the gradient of {tensor}" if read.role == "gradient" else f"the new value of {tensor}"


def _as_input(extractor: Extractor, node: int, value: int) -> str:
    """Name a value by its role in the op that reads it, such as "the divisor" or "the input of `exp`"."""
    op = extractor.graph.ops[node]
    names = INPUT_NAMES.get(_bare_name(op), ())
    if value in op.inputs[: len(names)]:
        return f"the {names[op.inputs.index(value)]}"
    tensors = extractor.needs[node]
    which = f"{_ordinal(tensors.index(value))} input" if len(tensors) > 1 else "input"
    return f"the {which} of `{_bare_name(op)}`"


def _ordinal(place: int) -> str:
    """Return the word for a place that is counted from 0, such as "first"."""
    return ORDINALS[place] if place < len(ORDINALS) else f"no. {place + 1}"


def _bare_name(op: Op) -> str:
    """Return the op's name without its dialect and the `_` of an in-place op."""
    return op.name.rpartition(".")[2].rstrip("_")
