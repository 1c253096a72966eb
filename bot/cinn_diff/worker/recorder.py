"""Writes to_static programs to disk with the real inputs and weights of their calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import paddle
from paddle.jit.dy2static.pir_partial_program import PartialProgramLayer

from ..core.arrays import Array, same_bits
from ..core.graph import Graph
from ..wire.capture_files import PROGRAM, TENSORS, Call, write_graph
from ..wire.tensors import Stored, append_tensor
from .describe_program import describe
from .programs import serialise

# Takes Paddle's own runner, bound to the program's layer, then the inputs, the weights and the attributes.
RunHook = Callable[[Any, list[Any], list[Any], Any], Any]


@dataclass
class Recorded:
    # Held so that its id is not given to another layer.
    partial: Any
    folder: Path
    graph: Graph
    inputs: list[int]
    parameters: list[int]
    weights: dict[int, Stored] = field(default_factory=dict)


class Recorder:
    def __init__(self, out: Path, root: Path, weight_names: Mapping[str, str] | None = None) -> None:
        self.out = out
        self.root = root.resolve()
        self.weight_names = weight_names or {}
        self.programs: dict[int, Recorded] = {}
        self.calls = 0

    def begin(self, partial: Any, inputs: Sequence[Any], seed: int) -> Call:
        """Saves a call's inputs. This comes before it runs, because it may overwrite them."""
        compiled = id(partial) not in self.programs
        if compiled:
            self.programs[id(partial)] = self._record_program(partial)
        program = self.programs[id(partial)]
        file = program.folder / TENSORS
        feeds = {
            value: append_tensor(file, to_array(t)) for value, t in zip(program.inputs, inputs, strict=True)
        }
        for value, tensor in zip(program.parameters, partial._params, strict=True):
            array = to_array(tensor)
            if value not in program.weights or not same_bits(program.weights[value].read(), array):
                program.weights[value] = append_tensor(file, array)
        self.calls += 1
        training = bool(partial.training and paddle.is_grad_enabled())
        return Call(
            program.folder, feeds | program.weights, {}, training, seed, self.calls, compiled=compiled
        )

    def keep_reference(self, call: Call, partial: Any, outputs: Sequence[Any]) -> None:
        """`outputs` lines up with the program's own. A random program's would not repeat."""
        graph = self.graph(partial)
        for value, tensor in zip(graph.outputs, outputs, strict=True):
            if graph.values[value].dtype and not graph.is_random:
                call.reference[value] = append_tensor(call.folder / TENSORS, to_array(tensor))

    def run_for_reference(
        self, call: Call, run: Any, inputs: list[Any], weights: list[Any], attrs: Any
    ) -> Any:
        """Finishes a call inside a RunHook: the reference is what the program itself returns."""
        outputs = run(inputs, weights, attrs)
        self.keep_reference(call, run.__self__, outputs or [])
        return outputs

    def graph(self, partial: Any) -> Graph:
        return self.programs[id(partial)].graph

    def _record_program(self, partial: Any) -> Recorded:
        runnable = partial.origin_runnable_program
        folder = self.out / f"graph-{len(self.programs)}"
        folder.mkdir(parents=True)
        # Serialising edits control-flow ops, so it gets a copy.
        serialise(runnable.program.clone(), folder / PROGRAM)
        graph, ids = describe(runnable.program, runnable.out_values, folder / PROGRAM, self.root)
        inputs, parameters = (
            [ids[value] for value in group] for group in (runnable.x_values, runnable.param_values)
        )
        for place, value in enumerate(inputs):
            graph.values[value].name = f"input {place}"
        for value, tensor in zip(parameters, partial._params, strict=True):
            graph.values[value].name = self.weight_names.get(tensor.name, tensor.name)
        write_graph(folder, graph)
        return Recorded(partial, folder, graph, inputs, parameters)


def to_array(tensor: Any) -> Array:
    array: Array = tensor.numpy()
    return array


@contextmanager
def intercept_runs(hook: RunHook) -> Iterator[None]:
    previous = PartialProgramLayer.HOOKED_RUN_IMPL
    PartialProgramLayer.HOOKED_RUN_IMPL = hook
    try:
        yield
    finally:
        PartialProgramLayer.HOOKED_RUN_IMPL = previous


def keep_sot_source_lines() -> None:
    """SOT notes each op's line only at log level 3; this asks for that without the logging."""
    from paddle.jit.sot.opcode_translator.executor import function_graph
    from paddle.jit.sot.symbolic import interpreter
    from paddle.jit.sot.utils import log_do

    def log_or_note_line(level: int, action: Any) -> None:
        notes_line = {"get_opcode_executor_stack", "_append_opstack_between"} & set(action.__code__.co_names)
        log_do(0 if notes_line else level, action)

    function_graph.log_do = interpreter.log_do = log_or_note_line
