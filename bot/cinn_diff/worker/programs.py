"""Reads PIR programs: their ops, their values, and a captured one from disk."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import paddle

from ..core.graph import Graph
from ..wire.capture_files import PROGRAM, read_graph
from .downgrade import deserialise


@dataclass
class LoadedProgram:
    """A captured program. `ops` and `values` line up with the graph's."""

    graph: Graph
    # The ops point into the program, so it must outlive them.
    program: Any
    ops: list[Any]
    values: list[Any]


def serialise(program: Any, path: Path) -> None:
    paddle.base.core.serialize_pir_program(program, str(path))
    # Paddle writes a NaN attribute in one spelling and, up to 3.3 at least, reads only another.
    text = path.read_text()
    if '"VD":"NaN"' in text:
        try:
            paddle.base.core.deserialize_pir_program(str(path), paddle.pir.Program())
        except RuntimeError:
            path.write_text(text.replace('"VD":"NaN"', '"VD":"NAN"'))


def load_program(folder: Path) -> LoadedProgram:
    program = deserialise(folder / PROGRAM)
    ops = list(program.global_block().ops)
    graph = read_graph(folder)
    if [op.name() for op in ops] != [op.name for op in graph.ops]:
        raise ValueError("Paddle read the captured program back with other ops than it had.")
    return LoadedProgram(graph, program, ops, [value for op in ops for value in op.results()])


def nested_ops(op: Any) -> Iterator[Any]:
    if op.num_regions():
        for block in op.blocks():
            for inner in block.ops:
                yield inner
                yield from nested_ops(inner)


def all_ops(program: Any) -> Iterator[Any]:
    """Every op, those in the arms of an `if` and the body of a `while` too."""
    for op in program.global_block().ops:
        yield op
        yield from nested_ops(op)
