"""Reads PIR programs: their ops, their values, and a captured one from disk."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import paddle

from ..core.graphs.cut import Piece
from ..core.graphs.graph import Graph
from ..core.graphs.packing import pack
from ..wire.capture_files import PROGRAM, read_graph
from .downgrade import deserialise


@dataclass
class LoadedProgram:
    """A captured program. `ops` and `values` line up with the graph's, with None for a recorded mask."""

    graph: Graph
    # The ops point into the program, so it must outlive them.
    program: Any
    ops: list[Any]
    values: list[Any]
    # In a pack: for each value, its id in the captured graph.
    origins: list[int] | None = None

    def packed(self, pieces: Sequence[Piece]) -> LoadedProgram:
        found = pack(self.graph, pieces)
        ops = [self.ops[index] for index in found.op_origins]
        values = [self.values[value] for value in found.value_origins]
        return LoadedProgram(found.graph, self.program, ops, values, found.value_origins)


def serialise(program: Any, path: Path) -> None:
    paddle.base.core.serialize_pir_program(program, str(path))
    # Paddle writes a NaN attribute in one spelling and, up to 3.3 at least, reads only another.
    text = path.read_text()
    if '"VD":"NaN"' in text:
        try:
            paddle.base.core.deserialize_pir_program(str(path), paddle.pir.Program())
        except RuntimeError:
            path.write_text(text.replace('"VD":"NaN"', '"VD":"NAN"'))


def load_program(folder: Path, double_precision: bool = False) -> LoadedProgram:
    graph = read_graph(folder)
    if double_precision:
        graph.values = [replace(v, dtype="float64") if v.dtype == "float32" else v for v in graph.values]
        text = (folder / PROGRAM).read_text().replace('"0.t_f32"', '"0.t_f64"')
        with tempfile.NamedTemporaryFile("w", suffix=".json") as copy:
            print(text.replace('_dtype","D":"float32"', '_dtype","D":"float64"'), file=copy, flush=True)
            program = deserialise(Path(copy.name))
    else:
        program = deserialise(folder / PROGRAM)
    ops = list(program.global_block().ops)
    if [op.name() for op in ops] != [op.name for op in graph.ops]:
        raise ValueError("Paddle read the captured program back with other ops than it had.")
    values = [value for op in ops for value in op.results()]
    return LoadedProgram(graph, program, ops, values + [None] * (len(graph.values) - len(values)))


def as_exported(program: Any) -> Any | None:
    """A copy in which dropout and batch norm are in test mode, as jit.save leaves them. None if they are."""
    copy = program.clone()
    training = [op for op in all_ops(copy) if op.has_attr("is_test") and not _is_as_in_test(op)]
    for op in training:
        op.set_bool_attr("is_test", True)
    return copy if training else None


def _is_as_in_test(op: Any) -> bool:
    attributes = op.attrs()
    return bool(attributes["is_test"] or attributes.get("use_global_stats"))


def is_dense(value: Any) -> bool:
    return bool(value.initialized() and value.is_dense_tensor_type())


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
