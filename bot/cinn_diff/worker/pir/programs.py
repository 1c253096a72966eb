"""Reads PIR programs: their ops, their values, and a captured one from disk."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import paddle
from paddle.base.libpaddle import pir

from ...core.compare.runs import NARROWER, WideType
from ...core.graphs.graph import Graph
from ...core.graphs.packing import pack
from ...core.graphs.subgraphs import Subgraph
from ...wire.capture_files import PROGRAM, read_graph
from .custom_ops import load_library
from .downgrade import deserialise

# As a serialised program spells them.
TYPE_NAMES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64"}
WITH_OPERANDS_AND_REGIONS = pir.CloneOptions(True, True, True)


class Body(paddle.nn.Layer):
    """Lets to_static trace a function as it is, without converting its source."""

    def __init__(self, body: Callable[[list[Any]], Any]) -> None:
        super().__init__()
        self.body = body

    @paddle.jit.not_to_static
    def trace(self, inputs: list[Any]) -> Any:
        return self.body(inputs)

    def forward(self, inputs):  # type: ignore[no-untyped-def]  # to_static recompiles this from its source
        return self.trace(inputs)


@dataclass
class LoadedProgram:
    """A captured program. `ops` and `values` line up with the graph's, with None for a recorded mask."""

    graph: Graph
    # The ops point into the program, so it must outlive them.
    program: Any
    ops: list[Any]
    values: list[Any]
    # For a pack: the id that each value has in the captured graph.
    origins: list[int] | None = None

    def packed(self, subgraphs: Sequence[Subgraph]) -> LoadedProgram:
        """Return the program that holds these subgraphs side by side."""
        found = pack(self.graph, subgraphs)
        ops = [self.ops[index] for index in found.op_origins]
        values = [self.values[value] for value in found.value_origins]
        return LoadedProgram(found.graph, self.program, ops, values, found.value_origins)


def serialise(program: Any, path: Path) -> None:
    """Write a program to a file, with NaN spelled so that Paddle can read the file back."""
    paddle.base.core.serialize_pir_program(program, str(path))
    # Paddle writes a NaN attribute in one spelling and, up to 3.3 at least, reads only another.
    text = path.read_text()
    if '"VD":"NaN"' in text:
        try:
            paddle.base.core.deserialize_pir_program(str(path), paddle.pir.Program())
        except RuntimeError:
            path.write_text(text.replace('"VD":"NaN"', '"VD":"NAN"'))


def load_program(folder: Path, widened_to: WideType | None = None) -> LoadedProgram:
    """Read the captured program in a folder, with its floats widened if `widened_to` is given."""
    graph = read_graph(folder)
    for library in graph.libraries:
        load_library(library)
    if widened_to:
        graph.values = [
            replace(value, dtype=widened_to) if value.dtype in NARROWER[widened_to] else value
            for value in graph.values
        ]
        for backward in (traced for op in graph.ops for traced in op.backwards if traced):
            backward["program"] = _widened(backward["program"], widened_to)
        program = from_text(_widened((folder / PROGRAM).read_text(), widened_to))
    else:
        program = deserialise(folder / PROGRAM)
    ops = list(program.global_block().ops)
    if [op.name() for op in ops] != [op.name for op in graph.ops]:
        raise ValueError("Paddle read the captured program back with other ops than it had.")
    values = results_of(ops)
    for added in graph.values[len(values) :]:
        values.append(None if added.overwrites is None else values[added.overwrites])
    return LoadedProgram(graph, program, ops, values)


def to_text(program: Any) -> str:
    """Return the program serialised as JSON."""
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        serialise(program, Path(file.name))
        return Path(file.name).read_text()


def from_text(text: str) -> Any:
    """Return the program that `to_text` serialised."""
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        print(text, file=file, flush=True)
        return deserialise(Path(file.name))


def _widened(text: str, dtype: WideType) -> str:
    """Return a serialised program with each narrower float type replaced by `dtype`."""
    for narrow in NARROWER[dtype]:
        text = text.replace(f'"0.t_{TYPE_NAMES[narrow]}"', f'"0.t_{TYPE_NAMES[dtype]}"')
        text = text.replace(f'_dtype","D":"{narrow}"', f'_dtype","D":"{dtype}"')
    return text


def results_of(ops: Iterable[Any]) -> list[Any]:
    return [value for op in ops for value in op.results()]


def as_exported(program: Any) -> Any | None:
    """Return a copy with dropout and batch norm in test mode, as jit.save makes. None if they already are."""
    copy = program.clone()
    training = [op for op in all_ops(copy) if op.has_attr("is_test") and not _is_as_in_test(op)]
    for op in training:
        op.set_bool_attr("is_test", True)
    return copy if training else None


def _is_as_in_test(op: Any) -> bool:
    """Return whether a dropout or batch norm op already behaves as in test mode."""
    attributes = op.attrs()
    return bool(attributes["is_test"] or attributes.get("use_global_stats"))


def is_dense(value: Any) -> bool:
    return bool(value.initialized() and value.is_dense_tensor_type())


def nested_ops(op: Any) -> Iterator[Any]:
    """Yield the ops inside the op's blocks, at any depth."""
    if op.num_regions():
        for block in op.blocks():
            for inner in block.ops:
                yield inner
                yield from nested_ops(inner)


def all_ops(program: Any) -> Iterator[Any]:
    """Yield every op, including those in the branches of an `if` and the body of a `while`."""
    for op in program.global_block().ops:
        yield op
        yield from nested_ops(op)
