"""Writes to_static programs to disk with the real inputs and weights of their calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle.autograd.backward_utils import ValueDict
from paddle.jit.dy2static.pir_partial_program import PartialProgramLayer

from ...core.arrays import Array, dtype_name, is_float, narrow, same_bits, widen
from ...core.checks import not_applicable
from ...core.graphs.graph import Graph
from ...core.graphs.made_up_data import moved_weight, other_inputs
from ...wire.capture_files import PROGRAM, TENSORS, Call, write_graph
from ...wire.tensors import Stored, append_tensor
from ..pir.describe_program import describe
from ..pir.programs import as_exported, serialise
from ..tensors import to_array
from .value_reader import ValueReader

EXPORTED = (
    "The model's dropout and batch norm were put into test mode, as paddle.jit.save does, so there was no "
    "eager reference to check the baseline against."
)


@dataclass(frozen=True)
class ProgramRun:
    """A run that Paddle is about to make."""

    partial: Any
    inputs: list[Any]
    weights: list[Any]
    # Makes the run, and returns its outputs.
    execute: Callable[[], Any]


RunHook = Callable[[ProgramRun], Any]


@dataclass
class Recorded:
    # The program is kept, so that Python does not reuse its id for another layer.
    partial: Any
    folder: Path
    graph: Graph
    inputs: list[int]
    parameters: list[int]
    # False if the program was put into test mode, so that the model itself gives other results.
    as_traced: bool
    weights: dict[int, Stored] = field(default_factory=dict)
    collectives: ValueReader | None = None
    has_call: bool = False


class Recorder:
    def __init__(self, out: Path, root: Path, exported: bool, rank: int | None = None) -> None:
        self.exported = exported
        self.out = out
        self.root = root.resolve()
        self.rank = rank
        # The path in the model of each tensor, by Paddle's name for it.
        self.weight_names: dict[str, str] = {}
        self.programs: dict[int, Recorded] = {}
        self.calls = 0

    def begin(self, partial: Any, inputs: Sequence[Any], seed: int) -> Call:
        """Save a call's inputs and weights.

        Call this before the program runs, since it may overwrite them.
        """
        program = self.program(partial)
        if len(inputs) != len(program.inputs):
            raise ValueError(
                f"The function got {len(inputs)} tensors, and its program takes {len(program.inputs)}. "
                "Give input_spec one entry for each tensor."
            )
        compiled = not program.has_call
        program.has_call = True
        file = program.folder / TENSORS
        feeds = {
            value: append_tensor(file, to_array(tensor))
            for value, tensor in zip(program.inputs, inputs, strict=True)
        }
        for value, tensor in zip(program.parameters, partial._params, strict=True):
            array = to_array(tensor)
            if value not in program.weights or not same_bits(program.weights[value].read(), array):
                program.weights[value] = append_tensor(file, array)
        self.calls += 1
        if program.graph.collectives:
            program.collectives = program.collectives or ValueReader(program.folder, program.graph.received)
            with intercept_runs(None):
                found = program.collectives.read(feeds | program.weights)
            feeds |= {value: append_tensor(file, to_array(tensor)) for value, tensor in found.items()}
        training = bool(partial.training and paddle.is_grad_enabled())
        call = Call(
            program.folder,
            feeds | program.weights,
            {},
            training,
            seed,
            self.calls,
            compiled=compiled,
            rank=self.rank,
        )
        call.note = None if program.as_traced else EXPORTED
        return call

    def add_second_set(self, call: Call, partial: Any, given: Sequence[Array] | None = None) -> None:
        """Give a call its second input set. If the inputs are `given`, the weights stay unchanged."""
        program = self.programs[id(partial)]
        if given is not None:
            changed = dict(zip(program.inputs, given, strict=True))
        else:
            data = (*program.inputs, *program.graph.received)
            changed = other_inputs({value: call.feeds[value].read() for value in data}, call.seed)
            for value in program.parameters:
                if (moved := moved_weight(call.feeds[value].read(), call.seed, value)) is not None:
                    changed[value] = moved
            changed = changed or _changed_anyhow({value: at.read() for value, at in call.feeds.items()})
        if not changed:
            call.checks = [*call.checks, not_applicable("second_inputs", "nothing_to_check")]
        else:
            feeds = {value: append_tensor(call.folder / TENSORS, array) for value, array in changed.items()}
            call.second = replace(call, feeds=call.feeds | feeds, reference={}, note=None, checks=[])

    def keep_reference(self, call: Call, partial: Any, outputs: Mapping[int, Any]) -> None:
        """Save `outputs`, which are tensors or arrays by value id, as the call's reference.

        A random program gets a reference only from a seeded eager run, since no other run can be repeated.
        """
        graph = self.graph(partial)
        as_traced = self.programs[id(partial)].as_traced
        for value, tensor in outputs.items():
            if graph.values[value].dtype and as_traced and (call.eager or not graph.is_random):
                call.reference[value] = append_tensor(call.folder / TENSORS, to_array(tensor))

    def run_for_reference(self, call: Call, run: ProgramRun) -> Any:
        """Run the program inside a RunHook, save its outputs as the call's reference, and return them."""
        outputs = run.execute()
        values = self.graph(run.partial).returned
        self.keep_reference(call, run.partial, dict(zip(values, outputs or [], strict=True)))
        return outputs

    def program(self, partial: Any) -> Recorded:
        """Return the record of a program, which is written when it is first asked for."""
        if id(partial) not in self.programs:
            self.programs[id(partial)] = self._record_program(partial)
        return self.programs[id(partial)]

    def graph(self, partial: Any) -> Graph:
        """Return the Graph of a program that has already been recorded."""
        return self.programs[id(partial)].graph

    def _record_program(self, partial: Any) -> Recorded:
        """Write the program and its Graph to a new folder, and return their record."""
        runnable = partial.origin_runnable_program
        folder = self.out / f"graph-{len(self.programs)}"
        folder.mkdir(parents=True)
        exported = as_exported(runnable.program) if self.exported else None
        program = exported or runnable.program
        # Serialising edits control-flow ops, so it gets a copy.
        serialise(program.clone(), folder / PROGRAM)
        recorded_value = ValueDict()
        for ours, theirs in zip(runnable.program.global_block().ops, program.global_block().ops, strict=True):
            for value, other in zip(ours.results(), theirs.results(), strict=True):
                recorded_value[value] = other
        graph, ids = describe(
            program,
            [recorded_value[value] if value.initialized() else value for value in runnable.out_values],
            folder / PROGRAM,
            self.root,
            partial.training,
        )
        inputs, parameters = (
            [ids[recorded_value[value]] for value in group]
            for group in (runnable.x_values, runnable.param_values)
        )
        for place, value in enumerate(inputs):
            graph.values[value].name = f"input {place}"
        for value, tensor in zip(parameters, partial._params, strict=True):
            graph.values[value].name = self.weight_names.get(tensor.name, tensor.name)
        graph.least_size = min(
            (low for _, (_, low, _) in getattr(partial, "_constraints", ()) if low), default=None
        )
        write_graph(folder, graph)
        return Recorded(partial, folder, graph, inputs, parameters, exported is None)


def _changed_anyhow(feeds: Mapping[int, Array]) -> dict[int, Array]:
    """Make a second input set when the usual changes have no effect, such as with a single row of ids."""
    rolled = {value: np.roll(array, 1, -1) for value, array in feeds.items() if array.ndim > 1}
    ids = {value: array for value, array in rolled.items() if not is_float(array)}
    floats = {
        value: narrow(0.9 * widen(array), dtype_name(array))
        for value, array in feeds.items()
        if is_float(array)
    }
    # A vector of integers may be a shape, so it moves only when nothing else can.
    vectors = {value: np.roll(array, 1) for value, array in feeds.items() if array.ndim == 1}
    for changed in (ids, floats, vectors):
        if others := {value: array for value, array in changed.items() if not same_bits(array, feeds[value])}:
            return others
    return {}


def _set_run_hook(hook: RunHook | None) -> None:
    """Make Paddle hand each run of a to_static program to `hook`. None removes the hook."""

    def paddles_hook(run: Any, inputs: Any, weights: Any, *rest: Any) -> Any:
        """Pass Paddle's arguments to `hook` as a ProgramRun, and return the outputs."""

        def execute() -> Any:
            """Run the program, and return its outputs on any supported Paddle."""
            returned = run(inputs, weights, *rest)
            # Paddle 3.1.0 passes the outputs before the attributes, and fills them in.
            return rest[0] if len(rest) > 1 else returned

        outputs = hook and hook(ProgramRun(run.__self__, inputs or [], weights or [], execute))
        if outputs and len(rest) > 1:
            rest[0][:] = outputs
        return outputs

    PartialProgramLayer.HOOKED_RUN_IMPL = paddles_hook if hook else None


@contextmanager
def intercept_runs(hook: RunHook | None) -> Iterator[None]:
    """Hand each run of a to_static program to `hook` during the block. None means no hook."""
    previous = PartialProgramLayer.HOOKED_RUN_IMPL
    _set_run_hook(hook)
    try:
        yield
    finally:
        PartialProgramLayer.HOOKED_RUN_IMPL = previous
