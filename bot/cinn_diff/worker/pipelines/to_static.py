"""The `static` and `prim` pipelines: a subgraph's ops, cloned inside a function given to `to_static`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, ClassVar

import paddle
from paddle.base.framework import EagerParamBase, flag_guard
from paddle.jit.dy2static.utils import prim_guard
from paddle.pir import is_fake_value

from ...core.arrays import Array
from ...core.compare.runs import CompileStats
from ..pir.call_stacks import without_call_stacks
from ..pir.clone_ops import must_run_in_order
from ..pir.dimensions import bounded, declared_shapes, equal_to, tied
from ..pir.programs import all_ops
from ..tensors import dense_gradient, to_array
from .build import Build, BuildRequest, Cotangent, Feed

PLUMBING = ("pd_op.data", "pd_op.full", "pd_op.full_int_array")


class ReplayLayer(paddle.nn.Layer):
    def __init__(self, body: Callable[[list[Any]], list[Any]]) -> None:
        super().__init__()
        self.body = body

    # This method has no Python that to_static must convert. Converting would take a third of a small build.
    @paddle.jit.not_to_static
    def forward(self, inputs: list[Any]) -> list[Any]:
        return self.body(inputs)


class StaticBuild(Build):
    backend: ClassVar[str | None] = None

    def __init__(
        self, request: BuildRequest, emitter: Callable[[list[Any]], list[Any]] | None = None
    ) -> None:
        subgraph = request.workload.subgraph
        values = request.source.graph.values
        self._gradients = [subgraph.inputs.index(value) for value in subgraph.gradients]
        self._updated = [subgraph.inputs.index(value) for value in subgraph.updated]
        self._stop_gradient = [values[value].stop_gradient for value in subgraph.inputs]
        self._differentiable = [
            place for place, value in enumerate(subgraph.outputs) if values[value].differentiable
        ]
        # Live random ops must draw in the order in which eager mode does, and not as threads reach them.
        self._in_order = emitter is not None or must_run_in_order(request.source.graph, subgraph)
        self._weights: dict[int, Any] = {}
        specs = []
        shapes = declared_shapes(request.source.graph, request.workload)
        equal = equal_to(request.source.graph, request.workload) if self.has_symbolic_shapes else {}
        for place, value in enumerate(subgraph.inputs):
            stored = request.workload.feeds[value]
            stop_gradient = values[value].stop_gradient
            if values[value].parameter:
                self._weights[place] = EagerParamBase(
                    shape=list(stored.shape), dtype=stored.dtype, trainable=not stop_gradient
                )
            else:
                specs.append(paddle.static.InputSpec(shapes[place], stored.dtype, f"x{place}", stop_gradient))

        self.input_names = [
            self._weights[place].name if place in self._weights else f"x{place}"
            for place in range(len(shapes))
        ]

        def body(inputs: list[Any]) -> list[Any]:
            """Clone the subgraph's ops onto the traced inputs and weights, and return the outputs."""
            plain = iter(inputs)
            held = map(paddle.pir.core._convert_into_value, self._weights.values())
            fed = [next(held if place in self._weights else plain) for place in range(len(subgraph.inputs))]
            return (emitter or request.emit)(tied(fed, equal))

        training = bool(subgraph.gradients)
        with self.compiling(), without_call_stacks():
            layer = paddle.jit.to_static(ReplayLayer(body), backend=self.backend, full_graph=True)
            self.partial = layer.forward.get_concrete_program(specs, is_train=training)[1]
            self.partial.training = training
            self.partial._constraints = [
                (f"x{place}", (axis, request.source.graph.least_size, None))
                for place, axis in bounded(request.source.graph, request.workload)
            ]
            self.traced()
            if request.ir_folder:
                (request.ir_folder / "before.ir").write_text(
                    str(self.partial.origin_runnable_program.program)
                )
            compiled = self.partial.program
        place_of = {weight.name: place for place, weight in self._weights.items()}
        # In the order in which the program takes its weights.
        self._weight_places = [place_of[weight.name] for weight in self.partial._params]
        self.programs = [compiled.forward_program, *([compiled.backward_program] if training else [])]
        self._undefined = self._without_gradient(compiled, len(subgraph.inputs)) if training else set()
        if request.ir_folder:
            (request.ir_folder / "after.ir").write_text("\n".join(map(str, self.programs)))
        self.op_names = [op.name() for program in self.programs for op in all_ops(program)]
        self.compile_stats = self.prove()

    def _without_gradient(self, compiled: Any, count: int) -> set[int]:
        """Return the inputs for which the backward program has no gradient.

        Running it gives zeros for those.
        """
        plain = [place for place in range(count) if place not in self._weights]
        places = [*plain, *self._weight_places]
        gradients = [*compiled.x_grad_values, *compiled.param_grad_values]
        return {place for place, value in zip(places, gradients, strict=True) if is_fake_value(value)}

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """Let a subclass switch its compiler on while the block traces and compiles."""
        yield

    def code(self) -> str:
        """Return the text of the forward program and of any backward program."""
        return "\n".join(map(str, self.programs))

    def traced(self) -> None:
        """Let a subclass act after `partial` has its program, and before any pass has run."""

    def prove(self) -> CompileStats:
        """Return the evidence that this pipeline ran: for `static`, that decomposition was off."""
        return CompileStats(switched_on=not self.decomposes, cinn_kernels=self.cinn_kernels)

    @property
    def decomposes(self) -> bool:
        """Return whether to_static has installed its hook that decomposes ops."""
        return any(type(hook).__name__ == "PirPrimHooker" for hook in self.partial._hookers)

    @property
    def cinn_kernels(self) -> int:
        """Return the number of CINN kernels in the compiled programs."""
        # Look only at op names, because attrs() raises on a cinn_runtime.jit_kernel op.
        return sum("jit_kernel" in name for name in self.op_names)

    def call(self, tensors: Sequence[Any]) -> list[Any]:
        """Run on live tensors, one for each input of the subgraph. Backward then leads to those tensors."""
        self.partial._params = [tensors[place] for place in self._weight_places]
        arguments = [tensor for place, tensor in enumerate(tensors) if place not in self._weights]
        return self._forward(arguments)

    def _forward(self, arguments: list[Any]) -> list[Any]:
        """Run the compiled forward program, and return its outputs as a flat list."""
        with flag_guard("FLAGS_new_executor_sequential_run", True) if self._in_order else nullcontext():
            outputs: list[Any] = paddle.utils.flatten(self.partial([arguments]))
        return outputs

    def unload(self) -> None:
        self._inputs: list[Any] = []
        self._arguments: list[Any] = []
        self._outputs: list[Any] = []
        self._found: list[Any] = []
        self._cotangents: dict[int, Any] = {}

    def load(self, feed: Feed, cotangent: Cotangent) -> None:
        """Set the inputs and weights that the next steps use."""
        place = paddle.framework._current_expected_place()
        self.unload()
        for position, stop_gradient in enumerate(self._stop_gradient):
            if position in self._weights:
                self._weights[position].get_tensor().set(feed(position), place)
                self._inputs.append(self._weights[position])
            else:
                self._inputs.append(paddle.to_tensor(feed(position), stop_gradient=stop_gradient))
        self._arguments = [
            tensor for position, tensor in enumerate(self._inputs) if position not in self._weights
        ]
        self._cotangent = cotangent

    def step(self) -> None:
        """Run the forward pass, and the backward pass if gradients are wanted. Keep the results."""
        # Release the last step's results first, or the results of two steps would be in memory at once.
        self._outputs = []
        self._found = []
        self._outputs = self._forward(self._arguments)
        live = [
            place
            for place in self._differentiable
            if self._gradients and not self._outputs[place].stop_gradient
        ]
        for place in live:
            if place not in self._cotangents:
                output = self._outputs[place]
                dtype = paddle.base.data_feeder.convert_dtype(output.dtype)
                self._cotangents[place] = paddle.to_tensor(self._cotangent(place, output.shape, dtype))
        wanted = [self._inputs[place] for place in self._gradients]
        if live:
            outputs = [self._outputs[place] for place in live]
            cotangents = [self._cotangents[place] for place in live]
            self._found = paddle.grad(outputs, wanted, cotangents, allow_unused=True)
        else:
            self._found = [None] * len(wanted)

    def results(self) -> Iterator[Array | None]:
        yield from map(to_array, self._outputs)
        for place, gradient in zip(self._gradients, self._found, strict=True):
            yield None if place in self._undefined else dense_gradient(gradient, self._inputs[place])
        yield from (to_array(self._inputs[place]) for place in self._updated)


class PrimBuild(StaticBuild):
    @contextmanager
    def compiling(self) -> Iterator[None]:
        """Switch decomposition on during the block."""
        # CINN's backend_guard sets the same flag. Without it, ops with unknown dimensions are not decomposed.
        with prim_guard(), flag_guard("FLAGS_prim_enable_dynamic", True):
            yield

    def prove(self) -> CompileStats:
        """Return whether decomposition was on, how many ops were decomposed, and the ops left."""
        traced_ops = [
            op for op in all_ops(self.partial.origin_runnable_program.program) if _computes(op.name())
        ]
        left = {name.rstrip("_") for name in self.op_names}

        def decomposed(op: Any) -> bool:
            """Return whether a traced op, or its needed gradient op, is gone after compiling."""
            name = op.name().rstrip("_")
            differentiated = len(self.programs) > 1 and not all(value.stop_gradient for value in op.results())
            return name not in left or (differentiated and f"{name}_grad" not in left)

        names = dict.fromkeys(name.partition(".")[2] for name in self.op_names if _computes(name))
        return CompileStats(
            self.decomposes, sum(map(decomposed, traced_ops)), self.cinn_kernels, tuple(names)
        )


def _computes(name: str) -> bool:
    """Return whether the named op is a Paddle op other than an input or a constant."""
    return name.startswith("pd_op.") and name not in PLUMBING
