"""Captures a Layer: its program, its inputs at each size, and what it returns eagerly."""

from __future__ import annotations

import copy
import os
import random
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle.base import core, framework

from ..core.arrays import Array, dtype_name, precision
from ..core.resize import common_shape, resize_inputs
from ..wire.capture_files import Call, write_call
from ..wire.requests import Capture
from .device import require_supported
from .recorder import Recorder, intercept_runs, keep_sot_source_lines, to_array
from .replay import forget_programs
from .sources.model import Model, as_arguments, load_model


class Caller(paddle.nn.Layer):
    """Calls a model with a flat list of tensors, whatever its signature, and through its own hooks."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model.layer
        self.arguments = model.inputs

    @paddle.jit.not_to_static
    def fill(self, tensors: list[Any]) -> tuple[list[Any], dict[str, Any]]:
        given = iter(tensors)
        filled = paddle.utils.map_structure(
            lambda leaf: next(given) if _is_tensor(leaf) else leaf, self.arguments
        )
        return ([], filled) if isinstance(filled, dict) else (filled, {})

    def forward(self, tensors):  # type: ignore[no-untyped-def]  # to_static recompiles this from its source
        args, kwargs = self.fill(tensors)
        return self.model(*args, **kwargs)


def capture(request: Capture) -> None:
    with _contained(request):
        _LayerCapture(request, load_model(request)).run()


def capture_here(request: Capture, layer: Any, inputs: Any) -> None:
    """Captures a copy of a layer in the caller's own process, and leaves that process as it was."""
    require_supported()
    generators = paddle.get_rng_state()
    try:
        _LayerCapture(request, Model(copy.deepcopy(layer), as_arguments(inputs))).run()
    finally:
        paddle.set_rng_state(generators)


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
        self.recorder = Recorder(Path(request.out), Path(request.root), names)

        leaves = [leaf for leaf in paddle.utils.flatten(model.inputs) if _is_tensor(leaf)]
        arrays = [leaf if isinstance(leaf, np.ndarray) else to_array(leaf) for leaf in leaves]
        self.rows = [resize_inputs(arrays, size, request.seed) for size in request.sizes] or [arrays]

    def run(self) -> None:
        traced = self.request.full_graph and not self.model.is_program
        for call in self._trace() if traced else self._intercept():
            write_call(call)

    def _trace(self) -> Iterator[Call]:
        """Traces without compiling; the replay compiles."""
        function = paddle.jit.to_static(self.caller.forward, backend=None, full_graph=True)
        for row, arrays in enumerate(self.rows):
            _restart_layer_numbers()
            start = time.perf_counter()
            with self._amp():
                partial = function.get_concrete_program(self._specs(arrays), is_train=self.request.training)[
                    1
                ]
            seconds = time.perf_counter() - start
            partial.training = self.request.training
            call = self.recorder.begin(partial, self._tensors(arrays), self.request.seed)
            self.recorder.keep_reference(call, partial, self._original_outputs(call, partial, arrays))
            call.row, call.trace_seconds = row, seconds
            call.recompiled = call.compiled and row > 0 and self.request.dynamic
            yield call

    def _original_outputs(self, call: Call, partial: Any, arrays: list[Array]) -> list[Any]:
        try:
            with _eagerly(), self._amp():
                returned = self.caller(self._tensors(arrays))
        except Exception as problem:
            # Some op bindings take arguments in a static program that they refuse eagerly.
            call.note = (
                f"It cannot run eagerly ({type(problem).__name__}), so its own program was the reference."
            )
            partial.training = False
            returned = partial([self._tensors(arrays)])
        tensors = [leaf for leaf in paddle.utils.flatten(returned) if isinstance(leaf, paddle.Tensor)]
        # The program returns a repeated value once.
        places = partial._outputs._var_map
        values = [
            leaf
            for leaf in paddle.utils.flatten(partial._outputs._raw_input)
            if isinstance(leaf, paddle.pir.Value)
        ]
        if len(tensors) != len(values):
            raise ValueError(
                f"The model returns {len(tensors)} tensors eagerly and {len(values)} under to_static."
            )
        by_place = {places[value]: tensor for value, tensor in zip(values, tensors, strict=True)}
        return [by_place[place] for place in range(len(by_place))]

    def _intercept(self) -> Iterator[Call]:
        """Runs the model and takes whichever programs it runs. Each size runs twice, to show recompiling."""
        function = self.model.layer
        if not self.model.is_program:
            keep_sot_source_lines()
            specs = (
                self._specs(self.rows[0])
                if self.request.dynamic and isinstance(self.model.inputs, list)
                else None
            )
            function = paddle.jit.to_static(function, specs, backend=None, full_graph=False)
        calls: list[Call] = []

        def hook(run: Any, inputs: list[Any], weights: list[Any], attrs: Any) -> Any:
            calls.append(self.recorder.begin(run.__self__, inputs, self.request.seed))
            return self.recorder.run_for_reference(calls[-1], run, inputs, weights, attrs)

        for row, arrays in enumerate(self.rows):
            for repeat in (False, True):
                args, kwargs = self.caller.fill(self._tensors(arrays))
                _restart_layer_numbers()
                with intercept_runs(hook), self._amp():
                    function(*args, **kwargs)
                for call in calls:
                    call.row = row
                    call.recompiled = call.compiled and (repeat or (row > 0 and self.request.dynamic))
                    if call.compiled or not repeat:
                        yield call
                calls.clear()

    def _specs(self, arrays: list[Array]) -> list[Any]:
        shapes = [list(array.shape) for array in arrays]
        if self.request.dynamic:
            shapes = [
                common_shape([array.shape for array in column]) for column in zip(*self.rows, strict=True)
            ]
        elif self.model.declared and not self.request.sizes:
            shapes = self.model.declared
        return [
            paddle.static.InputSpec(shape, array.dtype.name, f"x{place}", self._stops_gradient(array))
            for place, (shape, array) in enumerate(zip(shapes, arrays, strict=True))
        ]

    def _tensors(self, arrays: list[Array]) -> list[Any]:
        tensors = [paddle.to_tensor(array, stop_gradient=self._stops_gradient(array)) for array in arrays]
        # A model may write to its input, which Paddle allows on anything but a leaf.
        return [tensor if tensor.stop_gradient else tensor.clone() for tensor in tensors]

    def _stops_gradient(self, array: Array) -> bool:
        return not (self.request.training and precision(dtype_name(array)))

    def _amp(self) -> AbstractContextManager[Any]:
        if not self.request.amp:
            return nullcontext()
        cast: AbstractContextManager[Any] = paddle.amp.auto_cast(
            level=self.request.amp[0], dtype=self.request.amp[1]
        )
        return cast


@contextmanager
def _eagerly() -> Iterator[None]:
    """Parts of the model may be decorated with to_static themselves."""
    paddle.jit.enable_to_static(False)
    try:
        yield
    finally:
        paddle.jit.enable_to_static(True)


def _restart_layer_numbers() -> None:
    """Paddle numbers layer paths across the process, and a model's must not depend on those before it."""
    framework._name_struct = framework.NameStruct()


def _is_tensor(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | paddle.Tensor)


@contextmanager
def _contained(request: Capture) -> Iterator[None]:
    """Seeds every generator, and afterwards undoes what a model file is likely to have changed."""
    path, modules, folder = list(sys.path), set(sys.modules), os.getcwd()
    dtype, device = paddle.get_default_dtype(), paddle.get_device()
    os.chdir(request.root)
    for seed in (random.seed, np.random.seed, paddle.seed):
        seed(request.seed)
    try:
        yield
    finally:
        # Two models may each have a helper module of the same name beside them.
        added = tuple(os.path.join(entry, "") for entry in sys.path if entry not in path)
        for name in set(sys.modules) - modules:
            file = getattr(sys.modules[name], "__file__", None) or ""
            if file.startswith(added) and "site-packages" not in file:
                del sys.modules[name]
        sys.path[:] = path
        os.chdir(folder)
        paddle.disable_static()
        paddle.jit.enable_to_static(True)
        paddle.set_default_dtype(dtype)
        paddle.set_device(device)
        core._set_prim_all_enabled(False)
        forget_programs()
