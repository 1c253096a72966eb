"""Captures a Layer: its program, its inputs at each size, and what it gives when it is run eagerly."""

from __future__ import annotations

import copy
import random
import time
import traceback
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle.base import framework

from ..core.arrays import Array, dtype_name, precision, same_bits
from ..core.resize import common_shape, resize_inputs
from ..wire.capture_files import TENSORS, Call, ModelFacts, write_call, write_facts
from ..wire.capture_request import Capture
from ..wire.tensors import append_tensor
from .arguments import returned_tensors, tensors_in, with_tensors
from .containment import contained, paddle_functions, seed_everything, was_patched
from .describe_program import model_line
from .device import require_supported, without_tf32
from .eager import Arguments, EagerCheck, OtherDraws, auto_cast, eagerly, gradients, writable
from .random_ops import next_draw
from .recorder import Recorder, intercept_runs, to_array
from .sources.model import Model, load_model, model_with
from .tracing import tracing

NOT_CHECKED = "so to_static was not checked against eager mode."
NOT_DIFFERENTIATED = "so to_static's gradients were not checked against eager mode."


class Caller(paddle.nn.Layer):
    """Calls a model with a flat list of tensors, whatever its signature, and returns a flat list."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model.layer
        self.arguments = model.inputs
        self.unpacked: list[str] = []

    @paddle.jit.not_to_static
    def fill(self, tensors: list[Any]) -> Arguments:
        filled = with_tensors(self.arguments, tensors)
        return ([], filled) if isinstance(filled, dict) else (filled, {})

    @paddle.jit.not_to_static
    def flatten(self, returned: Any) -> list[Any]:
        found = list(returned_tensors(returned))
        self.unpacked[:] = [f"output {place} is {path}" for place, (path, _) in enumerate(found) if path]
        return [tensor for _, tensor in found]

    def forward(self, tensors):  # type: ignore[no-untyped-def]  # to_static recompiles this from its source
        args, kwargs = self.fill(tensors)
        return self.flatten(self.model(*args, **kwargs))


def capture(request: Capture) -> None:
    functions, facts = paddle_functions(), ModelFacts()
    try:
        with contained(request.root, request.seed):
            facts = _LayerCapture(request, load_model(request)).run()
    except Exception as problem:
        # to_static moves the model's own frames from the traceback into the message.
        stack = "".join([*traceback.format_tb(problem.__traceback__), str(problem)]).splitlines()
        vars(problem)["model_line"] = model_line(stack, Path(request.root).resolve())
        raise
    finally:
        write_facts(Path(request.out), replace(facts, patched_paddle=was_patched(functions)))


def capture_here(request: Capture, layer: Any, inputs: Any) -> None:
    """Captures a copy of a layer in the caller's own process, and leaves that process as it was."""
    require_supported()
    generators = paddle.get_rng_state(), np.random.get_state(), random.getstate()
    try:
        with paddle.set_grad_enabled(True), without_tf32():
            write_facts(
                Path(request.out), _LayerCapture(request, model_with(copy.deepcopy(layer), inputs)).run()
            )
    finally:
        paddle.set_rng_state(generators[0])
        np.random.set_state(generators[1])
        random.setstate(generators[2])


class _LayerCapture:
    def __init__(self, request: Capture, model: Model) -> None:
        self.request = request
        self.model = model
        if request.amp and request.amp[0] == "O2":
            model.layer = paddle.amp.decorate(model.layer, level="O2", dtype=request.amp[1])
        self.caller = Caller(model)
        for layer in (self.caller, model.layer):
            if isinstance(layer, paddle.nn.Layer):
                layer.train() if request.training else layer.eval()
        weights = (*self.caller.named_parameters(), *self.caller.named_buffers())
        names = {tensor.name: name.removeprefix("model.") for name, tensor in weights}
        self.recorder = Recorder(Path(request.out), Path(request.root), request.exported, names)
        self.facts = ModelFacts(weights=[weight.name for weight in self.caller.parameters()])

        arrays = _arrays(model.inputs)
        self.rows = [resize_inputs(arrays, size, request.seed) for size in request.sizes] or [arrays]
        self.stop_gradient = [
            place in model.frozen_inputs or not (request.training and precision(dtype_name(array)))
            for place, array in enumerate(arrays)
        ]

    def run(self) -> ModelFacts:
        request, model = self.request, self.model
        traced = request.full_graph and not model.is_program
        tracing().decompose_gradients = request.decompose_gradients
        try:
            # A traced model is compared through its replay, which saves a compile.
            compared = not model.is_program and (request.explain or not traced)
            untouched = self._copy() if compared else None
            for call in self._trace() if traced else self._intercept():
                write_call(call)
            if untouched is not None:
                self._compare_with_eager_mode(untouched, quietly=traced)
        finally:
            tracing().decompose_gradients = False
        if self.caller.unpacked:
            self.facts.notes.append(
                f"Tensors inside objects were compared too: {', '.join(self.caller.unpacked[:5])}."
            )
        return self.facts

    def _trace(self) -> Iterator[Call]:
        """Traces without compiling; the replay compiles."""
        request, decomposed = self.request, tracing().decomposed
        function = paddle.jit.to_static(self.caller.forward, backend=None, full_graph=True)
        for row, arrays in enumerate(self.rows):
            _restart_layer_numbers()
            start = time.perf_counter()
            with auto_cast(request):
                _, partial = function.get_concrete_program(self._specs(arrays), is_train=request.training)
            seconds = time.perf_counter() - start
            partial.training = request.training
            call = self.recorder.begin(partial, self._leaves(arrays), request.seed)
            call.row, call.trace_seconds = row, seconds
            call.recompiled = call.compiled and row > 0 and request.dynamic
            call.decomposed_gradients = tracing().decomposed > decomposed
            self.facts.reached = [weight.name for weight in partial._params]
            if request.second_set:
                given = None if self.model.other_inputs is None else _arrays(self.model.other_inputs)
                self.recorder.add_second_set(call, partial, given)
            if self.recorder.programs[id(partial)].as_traced:
                self._add_reference(call, partial)
                if call.second and request.eager_baseline:
                    self._load_weights(call.second, partial)
                    self._add_reference(call.second, partial)
                    self._load_weights(call, partial)
            yield call

    def _add_reference(self, call: Call, partial: Any) -> None:
        program = self.recorder.programs[id(partial)]
        arrays = [call.feeds[value].read() for value in program.inputs]
        try:
            outputs, leaves = self._run_eagerly(arrays)
            call.eager, call.next_draw = True, next_draw()
        except Exception as problem:
            # Some op bindings take arguments in a static program that they refuse eagerly.
            call.note = f"It cannot run eagerly ({type(problem).__name__}), {NOT_CHECKED}"
            partial.training = False
            outputs, leaves = partial([writable(self._leaves(arrays))]), []
        outputs = _as_the_program_returns(outputs, partial)
        self.recorder.keep_reference(call, partial, outputs)
        if call.eager and call.training:
            try:
                found = gradients(
                    dict(zip(program.graph.outputs, outputs, strict=True)),
                    [*leaves, *partial._params],
                    call.seed,
                )
            except Exception as problem:
                call.note = (
                    f"Its backward cannot run eagerly ({type(problem).__name__}), {NOT_DIFFERENTIATED}"
                )
            else:
                pairs = zip((*program.inputs, *program.parameters), found, strict=True)
                call.gradients = {
                    v: append_tensor(call.folder / TENSORS, it) for v, it in pairs if it is not None
                }
        if call.eager and program.graph.is_random:
            # Some ops draw from a generator that no seed reaches.
            self._load_weights(call, partial)
            again = dict(
                zip(
                    program.graph.outputs,
                    _as_the_program_returns(self._run_eagerly(arrays)[0], partial),
                    strict=True,
                )
            )
            if not all(same_bits(at.read(), to_array(again[value])) for value, at in call.reference.items()):
                call.next_draw = None

    def _run_eagerly(self, arrays: list[Array]) -> tuple[list[Any], list[Any]]:
        leaves = self._leaves(arrays)
        seed_everything(self.request.seed)
        with eagerly(), auto_cast(self.request):
            return self.caller(writable(leaves)), leaves

    def _load_weights(self, call: Call, partial: Any) -> None:
        place = paddle.framework._current_expected_place()
        for value, weight in zip(
            self.recorder.programs[id(partial)].parameters, partial._params, strict=True
        ):
            weight.get_tensor().set(call.feeds[value].read(), place)

    def _intercept(self) -> Iterator[Call]:
        """Runs the model and takes whichever programs it runs. Each size runs twice, to show recompiling."""
        request, function = self.request, self.model.layer
        fallbacks: dict[str, None] = {}
        if not self.model.is_program:
            tracing().watch_sot()
            tracing().on_fallback = fallbacks.setdefault
            dynamic = request.dynamic and isinstance(self.model.inputs, list)
            specs = self._specs(self.rows[0]) if dynamic else None
            function = paddle.jit.to_static(function, specs, backend=None, full_graph=False)
        calls: list[Call] = []
        reached: set[str] = set()

        def hook(run: Any, inputs: list[Any], weights: list[Any], attrs: Any) -> Any:
            calls.append(call := self.recorder.begin(run.__self__, inputs, request.seed))
            reached.update(tensor.name for tensor in (*inputs, *weights))
            if request.second_set and call.compiled:
                self.recorder.add_second_set(call, run.__self__)
            return self.recorder.run_for_reference(call, run, inputs, weights, attrs)

        for row, arrays in enumerate(self.rows):
            for repeat in (False, True):
                args, kwargs = self.caller.fill(writable(self._leaves(arrays)))
                _restart_layer_numbers()
                with intercept_runs(hook), auto_cast(request):
                    function(*args, **kwargs)
                for call in calls:
                    call.row = row
                    call.recompiled = call.compiled and (repeat or (row > 0 and request.dynamic))
                    if call.compiled or not repeat:
                        yield call
                calls.clear()
        self.facts.reached = sorted(reached)
        self.facts.fallbacks = None if self.model.is_program else list(fallbacks)

    def _copy(self) -> Any:
        try:
            return copy.deepcopy(self.model.layer)
        except Exception as problem:
            self.facts.notes.append(f"It cannot be copied ({type(problem).__name__}), {NOT_CHECKED}")
            return None

    def _compare_with_eager_mode(self, layer: Any, quietly: bool) -> None:
        check = EagerCheck(self.request)
        try:
            rows = [self.caller.fill(self._leaves(arrays)) for arrays in self.rows]
            if not quietly:
                self._leave_out(check.idle_sublayers(layer, rows[0]))
            self.facts.differences = [check.explain(layer, arguments) for arguments in rows]
        except OtherDraws:
            reason = "Its random ops draw other numbers in eager mode"
        except Exception as problem:
            reason = f"It cannot run eagerly ({type(problem).__name__})"
        else:
            self.facts.checked_eagerly = not quietly
            return
        if not quietly:
            self.facts.notes.append(f"{reason}, {NOT_CHECKED}")

    def _leave_out(self, idle: set[str]) -> None:
        """A weight that nothing uses did not run eagerly either."""
        unused = {
            weight.name
            for name, weight in self.caller.named_parameters()
            if name.removeprefix("model.").rpartition(".")[0] in idle
        }
        self.facts.weights = [
            name for name in self.facts.weights if name not in unused or name in self.facts.reached
        ]

    def _specs(self, arrays: list[Array]) -> list[Any]:
        shapes = [list(array.shape) for array in arrays]
        if self.request.dynamic:
            shapes = [
                common_shape([array.shape for array in column]) for column in zip(*self.rows, strict=True)
            ]
        elif self.model.declared and not self.request.sizes:
            shapes = self.model.declared
        return [
            paddle.static.InputSpec(shape, array.dtype.name, f"x{place}", self.stop_gradient[place])
            for place, (shape, array) in enumerate(zip(shapes, arrays, strict=True))
        ]

    def _leaves(self, arrays: list[Array]) -> list[Any]:
        return [
            paddle.to_tensor(a, stop_gradient=stop)
            for a, stop in zip(arrays, self.stop_gradient, strict=True)
        ]


def _arrays(arguments: Any) -> list[Array]:
    return [to_array(it) if isinstance(it, paddle.Tensor) else np.asarray(it) for it in tensors_in(arguments)]


def _as_the_program_returns(returned: Any, partial: Any) -> list[Any]:
    """It returns a repeated value once."""
    tensors = [leaf for leaf in paddle.utils.flatten(returned) if isinstance(leaf, paddle.Tensor)]
    places, values = partial._outputs._var_map, paddle.utils.flatten(partial._outputs._raw_input)
    values = [leaf for leaf in values if isinstance(leaf, paddle.pir.Value)]
    if len(tensors) != len(values):
        raise ValueError(
            f"The model returns {len(tensors)} tensors eagerly and {len(values)} under to_static."
        )
    by_place = {places[value]: tensor for value, tensor in zip(values, tensors, strict=True)}
    return [by_place[place] for place in range(len(by_place))]


def _restart_layer_numbers() -> None:
    """Paddle numbers layer paths across the process, and a model's must not depend on those before it."""
    framework._name_struct = framework.NameStruct()
