"""Calls a model several times, as a user's loop does, and reads what each call gives and leaves behind."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import paddle
from paddle.base.framework import flag_guard

from ...core.arrays import Array, precision
from ...core.graphs.made_up_data import output_gradient
from ...core.judge.noise import jittered
from ...core.judge.runs import Jitter
from ...wire.capture_request import Capture
from ..arguments import returned_tensors, with_tensors
from ..containment import seed_everything
from ..pir.random_ops import next_draw
from ..sources.model import Model
from ..tensors import dense_gradient, to_array
from .inputs import Inputs
from .ranks import data_parallel
from .state import changed, state_of, tensors_of

# The positional arguments and the keyword arguments.
Arguments = tuple[list[Any], dict[str, Any]]


class Caller(paddle.nn.Layer):
    """Calls a model with a flat list of tensors, whatever its signature, and returns a flat list."""

    def __init__(self, model: Model, arguments: Arguments | None = None) -> None:
        super().__init__()
        self.model = model.layer
        given = model.inputs
        self.arguments = arguments or (([], given) if isinstance(given, dict) else (given, {}))
        self.unpacked: list[str] = []

    @paddle.jit.not_to_static
    def fill(self, tensors: list[Any]) -> Arguments:
        filled: Arguments = with_tensors(self.arguments, tensors)
        return filled

    @paddle.jit.not_to_static
    def flatten(self, returned: Any) -> list[Any]:
        found = list(returned_tensors(returned))
        self.unpacked[:] = [f"output {place} is {path}" for place, (path, _) in enumerate(found) if path]
        return [tensor for _, tensor in found]

    def forward(self, tensors):  # type: ignore[no-untyped-def]  # to_static recompiles this from its source
        args, kwargs = self.fill(tensors)
        return self.flatten(self.model(*args, **kwargs))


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


@dataclass
class Ran:
    """What one call gave."""

    outputs: list[Array]
    next_draw: float
    # By input or by path. None when they were not taken.
    gradients: dict[str, Array] | None = None
    state: dict[str, Array] = field(default_factory=dict)

    @property
    def named_gradients(self) -> dict[str, Array]:
        return {f"gradient of {name}": it for name, it in (self.gradients or {}).items()}

    @property
    def tensors(self) -> dict[str, Array]:
        return {f"output {at}": it for at, it in enumerate(self.outputs)} | self.named_gradients | self.state


class LiveModel:
    """One side of a comparison. Each call is a `forward` and then, in training, a `backward`."""

    def __init__(
        self,
        request: Capture,
        caller: Caller,
        inputs: Inputs,
        static: Callable[[list[Any]], Any] | None = None,
        state: dict[str, Any] | None = None,
    ) -> None:
        """`static` runs the model under to_static. A `state` that is given is not read after a call."""
        self.request, self.caller, self.inputs = request, caller, inputs
        self.is_static, self._function = static is not None, static or caller
        self._reads_state = state is None
        self._at_first = state_of(caller.model) if state is None else state
        self.tensors = tensors_of(self._at_first)
        self.calls = 0
        self._jitter: Jitter | None = None

    def in_data_parallel(self) -> LiveModel:
        if self.request.world_size > 1 and self.request.training:
            self._function = data_parallel(self._function, self.tensors.values(), some_unused=True)
        return self

    def jitter(self, jitter: Jitter) -> None:
        self._jitter = jitter
        for tensor in self.tensors.values():
            set_value(tensor, jittered(to_array(tensor), jitter))

    def forward(self, other_data: bool = False) -> Ran:
        """What a call writes into the model's own inputs is there on the next call with those."""
        request = self.request
        given = self.inputs.other(request.seed) if other_data else self.inputs
        if jitter := self._jitter:
            given = replace(given, storages={at: jittered(it, jitter) for at, it in given.storages.items()})
        self._made = made = given.made()
        seed_everything(request.seed + self.calls)
        self.calls += 1
        # In program order, so that random ops draw as they do eagerly.
        mode = flag_guard("FLAGS_new_executor_sequential_run", True) if self.is_static else eagerly()
        with mode, auto_cast(request):
            returned = paddle.utils.flatten(self._function(made.arguments))
        # A tensor inside an object is not filled in under full-graph to_static.
        self._outputs = [it for it in returned if isinstance(it, paddle.Tensor)]
        ran = Ran([to_array(it) for it in self._outputs], next_draw())
        if self._reads_state:
            written = made.written(given)
            self.inputs = self.inputs if other_data else written
            # A write through a view is meant for whoever holds the memory.
            ran.state = {f"memory of input {at}": written.storages[at] for at, view in given.views if view}
            kept = tensors_of(state_of(self.caller.model)).items()
            ran.state |= {f"buffer {path}": to_array(it) for path, it in kept if it.stop_gradient}
        if not request.training:
            self._outputs = []
        return ran

    def backward(self, ran: Ran, keys: Sequence[int] | None = None) -> Ran:
        """Each output's key chooses its gradient. Outputs with one key are one value."""
        outputs, self._outputs = self._outputs, []
        if self.request.training:
            wanted = {f"input {at}": leaf for at, leaf in self._made.leaves.items()}
            wanted |= {path: it for path, it in self.tensors.items() if it.is_leaf}
            keyed = dict(zip(keys or range(len(outputs)), outputs, strict=False))
            ran.gradients = _gradients(keyed, wanted, self.request.seed)
        return ran

    def changed_attributes(self) -> list[str]:
        return changed(self._at_first, state_of(self.caller.model))


def set_value(tensor: Any, array: Array) -> None:
    tensor.get_tensor().set(array, paddle.framework._current_expected_place())


def _gradients(outputs: Mapping[int, Any], tensors: Mapping[str, Any], seed: int) -> dict[str, Array]:
    live = {key: out for key, out in outputs.items() if not out.stop_gradient and precision(_dtype(out))}
    weights = [
        paddle.to_tensor(output_gradient(seed, key, out.shape, _dtype(out))) for key, out in live.items()
    ]
    wanted = {name: tensor for name, tensor in tensors.items() if not tensor.stop_gradient}
    try:
        if live:
            paddle.autograd.backward(list(live.values()), weights)
        found = ((name, dense_gradient(tensor.grad, tensor)) for name, tensor in wanted.items())
        return {name: gradient for name, gradient in found if gradient is not None}
    finally:
        for tensor in wanted.values():
            tensor.clear_gradient(False)


def _dtype(tensor: Any) -> str:
    return str(paddle.base.data_feeder.convert_dtype(tensor.dtype)).replace("uint16", "bfloat16")
