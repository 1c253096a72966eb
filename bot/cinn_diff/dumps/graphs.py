"""Parses a dump's text files: name lists, a cluster's subgraph, the variable map and CINN's .dot files."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from .tensor_file import Damaged

_KEY_LINE = "graph_compilation_key"
_STRING = r'"(?:[^"\\]|\\.)*"'
# CINN writes these files in one fixed form, so they need no full DOT parser.
_DOT_STATEMENT = re.compile(
    rf"""subgraph\s+"?cluster_(?P<group>\w+)"?\s*\{{
    | \b(?P<source>\w+)\s*->\s*(?P<target>\w+)(?:\s*\[(?:{_STRING}|[^\]["])*\])?
    | \b(?P<node>\w+)\s*\[(?P<attributes>(?:{_STRING}|[^\]["])*)\]
    | {_STRING} | (?P<close>\}})""",
    re.VERBOSE | re.DOTALL,
)


@dataclass
class DumpedOp:
    name: str
    # The fusion group, in a graph from a .dot file.
    group: str | None = None
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)


def variables(ops: Iterable[DumpedOp]) -> set[str]:
    return {name for op in ops for name in op.inputs + op.outputs}


def parse_names(text: str) -> list[str]:
    """Return the sorted names in a list of the form `(a, b, )`."""
    text = text.strip()
    if not (text.startswith("(") and text.endswith(")")):
        raise Damaged("is truncated, or not a list in brackets")
    return sorted(filter(None, (name.strip() for name in text[1:-1].split(","))))


def parse_subgraph(text: str) -> list[DumpedOp]:
    """Return the ops of a cluster, from the text that lists its nodes and edges."""
    ops: dict[str, DumpedOp] = {}
    names: dict[str, str] = {}
    edges = []
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    for line in lines:
        if node := re.fullmatch(r"(\w+) : \[(.*), (op|var)\]", line):
            if node[3] == "op":
                ops[node[1]] = DumpedOp(node[2])
            else:
                names[node[1]] = node[2]
        elif edge := re.fullmatch(r"(\w+) -> (\w+)", line):
            edges.append((edge[1], edge[2]))
        elif line not in ("nodes:", "edges:"):
            raise Damaged("has a line that is neither a node nor an edge")
    if "edges:" not in lines:
        raise Damaged("is truncated")
    return _connect(ops, names, edges)


def parse_variable_maps(text: str) -> dict[str, dict[str, str]]:
    """Return the map from Paddle's names to CINN's names, for each compilation key.

    Paddle appends to the file, so a later block overrides an earlier block.
    """
    maps: dict[str, dict[str, str]] = {}
    block = None
    for line in filter(None, map(str.strip, text.splitlines())):
        name, _, value = line.rpartition(":")
        if name == _KEY_LINE:
            block = maps[value] = {}
        elif block is None or not (name and value):
            raise Damaged("is truncated, or has a line that is not `name:name` under a key")
        else:
            block[name] = value
    return maps


def parse_dot(text: str) -> list[DumpedOp]:
    """Return the ops of a pass's graph, each with its fusion group."""
    ops: dict[str, DumpedOp] = {}
    names: dict[str, str] = {}
    edges = []
    group = None
    closed = False
    for statement in _DOT_STATEMENT.finditer(text):
        closed = bool(statement["close"]) and group is None
        if statement["group"] or statement["close"]:
            group = statement["group"]
        elif statement["source"]:
            edges.append((statement["source"], statement["target"]))
        elif statement["node"] and (
            label := re.search(rf"label\s*=\s*({_STRING})", statement["attributes"], re.S)
        ):
            # The shape and dtype follow the name in a label. A node recomputed in another group ends in /N.
            name = re.sub(r"/\d+$", "", re.split(r"\\n|\n", label[1][1:-1])[0])
            if "Mrecord" in statement["attributes"]:
                ops[statement["node"]] = DumpedOp(name, group)
            else:
                names[statement["node"]] = name
    if not closed:
        raise Damaged("is truncated, or not a graph")
    return _connect(ops, names, edges)


def _connect(ops: dict[str, DumpedOp], names: dict[str, str], edges: list[tuple[str, str]]) -> list[DumpedOp]:
    """Give each op its inputs and outputs from the edges, and return the ops except feed and fetch."""
    for source, target in edges:
        if source in names and target in ops:
            ops[target].inputs.append(names[source])
        elif source in ops and target in names:
            ops[source].outputs.append(names[target])
    return [op for op in ops.values() if op.name not in ("feed", "fetch")]
