"""Runs a model eagerly, and compares that with the same model under to_static.

to_static is part of the compiler, and both sides of a row share it. Eager mode has no ops to slice, so a
difference is located by trying sublayers on the inputs that they get.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

import paddle
from paddle.base.framework import flag_guard

from ..core.arrays import Array, precision
from ..core.graphs.made_up_data import output_gradient
from ..core.judge.agreement import agreement_of, comparisons_of
from ..core.judge.noise import NoiseSource, jittered
from ..core.judge.runs import Jitter
from ..core.search.eager_difference import Difference
from ..wire.capture_request import Capture
from .arguments import returned_tensors, tensors_in, with_tensors
from .containment import seed_everything
from .random_ops import next_draw
from .recorder import dense_gradient, to_array

# The positional arguments and the keyword arguments.
Arguments = tuple[list[Any], dict[str, Any]]


class OtherDraws(Exception):
    """The two runs did not draw the same random numbers, so they cannot be compared."""


@contextmanager
def eagerly() -> Iterator[None]:
    """Parts of the model may be decorated with to_static themselves."""
    paddle.jit.enable_to_static(False)
    try:
        yield
    finally:
        paddle.jit.enable_to_static(True)


def auto_cast(request: Capture) -> AbstractContextManager[Any]:
    cast: AbstractContextManager[Any] = nullcontext()
    if request.amp:
        cast = paddle.amp.auto_cast(level=request.amp[0], dtype=request.amp[1])
    return cast


def writable(leaves: Sequence[Any]) -> list[Any]:
    """A model may write to its input, which Paddle allows on anything but a leaf."""
    return [leaf if leaf.stop_gradient else leaf.clone() for leaf in leaves]


def gradients(outputs: Mapping[int, Any], wanted: Sequence[Any], seed: int) -> list[Array | None]:
    """Each output's key chooses its gradient."""
    live = {key: out for key, out in outputs.items() if not out.stop_gradient and precision(_dtype(out))}
    weights = [
        paddle.to_tensor(output_gradient(seed, key, out.shape, _dtype(out))) for key, out in live.items()
    ]
    try:
        if live:
            paddle.autograd.backward(list(live.values()), weights)
        return [None if tensor.stop_gradient else dense_gradient(tensor.grad, tensor) for tensor in wanted]
    finally:
        for tensor in wanted:
            if not tensor.stop_gradient:
                tensor.clear_gradient(False)


def _dtype(tensor: Any) -> str:
    return str(paddle.base.data_feeder.convert_dtype(tensor.dtype)).replace("uint16", "bfloat16")


@dataclass
class _Ran:
    outputs: dict[str, Array]
    gradients: dict[str, Array]
    next_draw: float

    @property
    def tensors(self) -> dict[str, Array]:
        return self.outputs | self.gradients


@dataclass(frozen=True)
class EagerCheck:
    """Every run gets its own copy of the layer, so that no state passes between them."""

    request: Capture

    def explain(self, layer: Any, arguments: Arguments) -> Difference | None:
        if found := self._difference(layer, arguments):
            return replace(
                found, layer="/".join([type(layer).__name__, *self._first_to_differ(layer, arguments)])
            )
        return None

    def _difference(self, layer: Any, arguments: Arguments) -> Difference | None:
        rules = self.request.rules
        eager, static = self._run(layer, arguments, False), self._run(layer, arguments, True)
        expected, actual, gradients = eager.tensors, static.tensors, {*eager.gradients, *static.gradients}
        found = comparisons_of(expected, actual, gradients, rules)
        if static.next_draw != eager.next_draw and any(it.mismatch for it in found):
            raise OtherDraws
        # Eager mode shows no ops, so any gradient may be a long sum.
        source = NoiseSource(
            lambda jitter: self._run(layer, arguments, False, jitter).tensors,
            gradients,
            gradients,
            rules.coarse,
            inputs=lambda: map(to_array, _leaves(arguments)),
        )
        agreement = agreement_of(
            found, expected, actual, gradients, lambda: source, replace(rules, by_element=False)
        )
        for mismatch in agreement.mismatches[:1]:
            error = next(it.max_abs_error for it in found if it.tensor == mismatch.tensor)
            return Difference(mismatch, error, mismatch.tensor in gradients)
        return None

    def _first_to_differ(self, layer: Any, arguments: Arguments) -> list[str]:
        """The path from a layer that differs down to its first sublayer that does so on its own."""
        for name, given in self._sublayer_calls(layer, arguments).items():
            sublayer = dict(layer.named_sublayers())[name]
            # A sublayer that cannot run out of its context is no evidence either way.
            with suppress(Exception):
                if given and self._difference(sublayer, given):
                    return [f"{name} ({type(sublayer).__name__})", *self._first_to_differ(sublayer, given)]
        return []

    def idle_sublayers(self, layer: Any, arguments: Arguments) -> set[str]:
        """Those that could be called and are not, such as a head for another task."""
        called = self._sublayer_calls(layer, arguments)
        sublayers = layer.named_sublayers() if isinstance(layer, paddle.nn.Layer) else ()
        return {
            name
            for name, it in sublayers
            if name not in called and type(it).forward is not paddle.nn.Layer.forward
        }

    def _sublayer_calls(self, layer: Any, arguments: Arguments) -> dict[str, Arguments | None]:
        """In order. The outermost ones come with what they were first given."""
        calls: dict[str, Arguments | None] = {}
        inside: list[str] = []

        def watched(name: str, forward: Callable[..., Any]) -> Callable[..., Any]:
            def call(*args: Any, **kwargs: Any) -> Any:
                if name not in calls:
                    calls[name] = (
                        None if inside else with_tensors((list(args), kwargs), _leaves((args, kwargs)))
                    )
                inside.append(name)
                try:
                    return forward(*args, **kwargs)
                finally:
                    inside.pop()

            return call

        twin = copy.deepcopy(layer)
        for name, sublayer in twin.named_sublayers() if isinstance(twin, paddle.nn.Layer) else ():
            sublayer.forward = watched(name, sublayer.forward)
        args, kwargs = with_tensors(arguments, writable(_leaves(arguments)))
        with eagerly(), auto_cast(self.request):
            twin(*args, **kwargs)
        return calls

    def _run(self, layer: Any, arguments: Arguments, static: bool, jitter: Jitter | None = None) -> _Ran:
        request, twin = self.request, copy.deepcopy(layer)
        leaves = _leaves(arguments)
        named = {f"input {place}": leaf for place, leaf in enumerate(leaves)}
        named |= dict(twin.named_parameters()) if isinstance(twin, paddle.nn.Layer) else {}
        for tensor in named.values() if jitter else ():
            assert jitter
            tensor.set_value(jittered(to_array(tensor), jitter))
        args, kwargs = with_tensors(arguments, writable(leaves))
        if static:
            twin = paddle.jit.to_static(twin, backend=None, full_graph=request.full_graph)
        seed_everything(request.seed)
        # In program order, so that random ops draw as they do eagerly.
        with (
            flag_guard("FLAGS_new_executor_sequential_run", True) if static else eagerly(),
            auto_cast(request),
        ):
            outputs = [tensor for _, tensor in returned_tensors(twin(*args, **kwargs))]
        # A tensor inside an object is not filled in under full-graph to_static.
        outputs = [tensor for tensor in outputs if isinstance(tensor, paddle.Tensor)]
        ran = _Ran({f"output {place}": to_array(out) for place, out in enumerate(outputs)}, {}, next_draw())
        if request.training:
            found = zip(
                named, gradients(dict(enumerate(outputs)), list(named.values()), request.seed), strict=True
            )
            ran.gradients = {f"gradient of {name}": it for name, it in found if it is not None}
        return ran


def _leaves(arguments: Any) -> list[Any]:
    return [
        paddle.to_tensor(to_array(it), stop_gradient=it.stop_gradient)
        if isinstance(it, paddle.Tensor)
        else paddle.to_tensor(it)
        for it in tensors_in(arguments)
    ]
