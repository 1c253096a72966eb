"""Finds the ops that turn floats into something *discrete*: an argmax, a rank, a comparison, a cast.

Such a result may flip where two floats are within their noise, and may hide floats that are far off. So the
floats that feed it are judged, and the op itself is judged on equal inputs.
"""

from __future__ import annotations

from collections.abc import Sequence

from .cut import Cutter

# They give floats, but in steps.
STEPPED = ("ceil", "floor", "floor_divide", "round", "sign", "trunc", "unique", "unique_consecutive")
# They read a tensor's form and not its values.
FORM_ONLY = ("empty_like", "full_like", "is_empty", "numel", "shape", "shape64")


def is_discrete(cutter: Cutter, node: int) -> bool:
    values, name = cutter.graph.values, _name(cutter, node)
    if name in FORM_ONLY or not any(values[value].is_float for value in cutter.needs[node]):
        return False
    return name in STEPPED or not all(values[value].is_float for value in cutter.used_results(node))


def hiding_nodes(cutter: Cutter, nodes: Sequence[int], outputs: Sequence[int]) -> set[int]:
    """The discrete nodes whose computed floats reach no output in any other way."""
    values, chosen = cutter.graph.values, set(nodes)
    # Floats made from sizes and constants alone are left out, as they cost a compile and hold no data.
    from_data: set[int] = set()
    for node in nodes:
        fed = (v for v in cutter.needs[node] if v in from_data or cutter.owner(v) not in chosen)
        if _name(cutter, node) not in FORM_ONLY and any(values[value].is_float for value in fed):
            from_data.update(value for value in cutter.gives[node] if values[value].is_float)
    seen, hiding = set(outputs), set()
    for node in reversed(nodes):
        if _name(cutter, node) in FORM_ONLY:
            continue
        passes_on = any(value in seen and values[value].is_float for value in cutter.gives[node])
        if passes_on and _name(cutter, node) not in STEPPED:
            seen.update(cutter.needs[node])
    for node in nodes:
        if is_discrete(cutter, node) and (from_data - seen).intersection(cutter.needs[node]):
            hiding.add(node)
    return hiding


def _name(cutter: Cutter, node: int) -> str:
    return cutter.graph.ops[node].name.partition(".")[2].rstrip("_")
