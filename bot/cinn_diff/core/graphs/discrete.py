"""Finds the ops that turn floats into something *discrete*: an argmax, a rank, a comparison, a cast.

Such a result may flip where two floats are within their noise, and may hide floats that are far off. So the
floats that feed it are compared, and the op itself is checked on equal inputs.
"""

from __future__ import annotations

from collections.abc import Sequence

from .subgraphs import Extractor

# These ops give floats, but in steps.
STEPPED = ("ceil", "floor", "floor_divide", "round", "sign", "trunc", "unique", "unique_consecutive")
# These ops read a tensor's shape and dtype, and not its values.
FORM_ONLY = ("empty_like", "full_like", "is_empty", "numel", "shape", "shape64")


def is_discrete(extractor: Extractor, node: int) -> bool:
    """Return whether the node turns floats into integers, booleans or steps, as argmax and floor do."""
    values = extractor.graph.values
    name = _name(extractor, node)
    if name in FORM_ONLY or not any(values[value].is_float for value in extractor.needs[node]):
        return False
    return name in STEPPED or not all(values[value].is_float for value in extractor.used_results(node))


def hiding_nodes(extractor: Extractor, nodes: Sequence[int], outputs: Sequence[int]) -> set[int]:
    """Return the discrete nodes whose computed float inputs reach no output in any other way."""
    values = extractor.graph.values
    chosen = set(nodes)
    # Floats made from sizes and constants alone are left out, as they cost a compile and hold no data.
    from_data: set[int] = set()
    for node in nodes:
        fed = (
            value_id
            for value_id in extractor.needs[node]
            if value_id in from_data or extractor.owner(value_id) not in chosen
        )
        if _name(extractor, node) not in FORM_ONLY and any(values[value].is_float for value in fed):
            from_data.update(value for value in extractor.gives[node] if values[value].is_float)
    seen = set(outputs)
    hiding = set()
    for node in reversed(nodes):
        if _name(extractor, node) in FORM_ONLY:
            continue
        passes_on = any(value in seen and values[value].is_float for value in extractor.gives[node])
        if passes_on and _name(extractor, node) not in STEPPED:
            seen.update(extractor.needs[node])
    for node in nodes:
        if is_discrete(extractor, node) and (from_data - seen).intersection(extractor.needs[node]):
            hiding.add(node)
    return hiding


def _name(extractor: Extractor, node: int) -> str:
    """Return the name of the node's op, without its dialect and the `_` of an in-place op."""
    return extractor.graph.ops[node].name.partition(".")[2].rstrip("_")
