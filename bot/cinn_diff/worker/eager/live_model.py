"""Calls a model several times, as a user's loop does, and reads what each call gives and leaves behind."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import paddle
from paddle.base.framework import flag_guard

from ...core.arrays import Array
from ...core.compare.noise import perturbed
from ...core.compare.runs import Perturbation
from ...wire.capture_request import Capture
from ..containment import seed_everything
from ..pir.random_ops import next_draw
from ..tensors import set_value, to_array
from .argument_writes import ArgumentWatch
from .caller import Caller
from .gradients import gradients_of, is_differentiable
from .inputs import Inputs
from .ranks import data_parallel
from .state import changed, state_of, tensors_of

# The attribute that marks an exception as raised by the model, and not by cinn-diff's own code.
IN_MODEL = "raised_in_model"


@contextmanager
def eagerly() -> Iterator[None]:
    """Switch to_static off, since parts of the model may be decorated with it themselves."""
    paddle.jit.enable_to_static(False)
    try:
        yield
    finally:
        paddle.jit.enable_to_static(True)


def auto_cast(request: Capture) -> AbstractContextManager[Any]:
    """Return the AMP context that the request asks for, or a context that does nothing."""
    cast: AbstractContextManager[Any] = nullcontext()
    if request.amp:
        cast = paddle.amp.auto_cast(level=request.amp[0], dtype=request.amp[1])
    return cast


@dataclass(frozen=True)
class CallSettings:
    """How one call is made."""

    other_data: bool = False
    # The indexes of the outputs from which backward starts. None means all the outputs.
    starts: tuple[int, ...] | None = None


@dataclass
class Ran:
    """The results of one call."""

    outputs: list[Array]
    next_draw: float
    # The indexes of the outputs from which backward can start.
    differentiable: list[int]
    # The gradients by input name or by weight path. None if no backward ran.
    gradients: dict[str, Array] | None = None
    # The buffers, and the memory of the inputs.
    state: dict[str, Array] = field(default_factory=dict)
    # What the call stored in the dicts, lists and objects that it was given.
    stored: dict[str, Array] = field(default_factory=dict)

    @property
    def named_outputs(self) -> dict[str, Array]:
        return {f"output {place}": array for place, array in enumerate(self.outputs)}

    @property
    def named_gradients(self) -> dict[str, Array]:
        return {f"gradient of {name}": array for name, array in (self.gradients or {}).items()}

    @property
    def tensors(self) -> dict[str, Array]:
        """Return the outputs, gradients, state and stored values together, by name."""
        return self.named_outputs | self.named_gradients | self.state | self.stored


class LiveModel:
    """One side of a comparison. Each call is a `forward` and then, in training, a `backward`."""

    def __init__(
        self,
        request: Capture,
        caller: Caller,
        inputs: Inputs,
        *,
        is_static: bool = False,
        program: Callable[[list[Any]], Any] | None = None,
        state: dict[str, Any] | None = None,
    ) -> None:
        """Wrap a model. If a traced `program` is given, it runs in the model's place.

        If `state` is given, it is used as the model's state, and no state is read after a call.
        """
        caller.resume()
        self.request = request
        self.caller = caller
        self.inputs = inputs
        self.is_static = is_static or program is not None
        self._program = program
        self._reads_state = state is None
        self._at_first = state_of(caller.model) if state is None else state
        self.tensors = tensors_of(self._at_first)
        self.calls = 0
        # When it is set, the model draws other random numbers than it otherwise would.
        self.other_seed: int | None = None
        self._outputs: list[Any] = []
        self._perturbation: Perturbation | None = None
        self._function: Callable[[list[Any]], Any] = self._call_model

    def in_data_parallel(self) -> LiveModel:
        """Make backward average gradients over the ranks where needed, and return this model."""
        if self.request.world_size > 1 and self.request.training and not self.caller.is_borrowed:
            self._function = data_parallel(self._function, self.tensors.values(), some_unused=True)
        return self

    def perturb(self, perturbation: Perturbation) -> None:
        """Perturb the model's tensors now, and the inputs of each later call, to measure noise."""
        self._perturbation = perturbation
        for tensor in self.tensors.values():
            set_value(tensor, perturbed(to_array(tensor), perturbation))

    def forward(self, step: CallSettings | None = None) -> Ran:
        """Call the model once.

        If it writes into its own inputs, the next call on those inputs sees the change.
        """
        request = self.request
        self._step = step = step or CallSettings()
        given = self.inputs.other(request.seed) if step.other_data else self.inputs
        if perturbation := self._perturbation:
            moved = {place: perturbed(storage, perturbation) for place, storage in given.storages.items()}
            given = replace(given, storages=moved)
        self._made = made = given.made()
        self.caller.resume()
        if self.other_seed is None:
            self.caller.seed(request.seed + self.calls)
        else:
            seed_everything(self.other_seed + self.calls)
        self.calls += 1
        # In program order, so that random ops draw as they do eagerly.
        mode = flag_guard("FLAGS_new_executor_sequential_run", True) if self.is_static else eagerly()
        with mode, auto_cast(request):
            self._function(made.arguments)
        differentiable = [place for place, output in enumerate(self._outputs) if is_differentiable(output)]
        ran = Ran([to_array(output) for output in self._outputs], next_draw(), differentiable)
        if self._reads_state:
            written = made.written(given)
            self.inputs = self.inputs if step.other_data else written
            kept = tensors_of(state_of(self.caller.model)).items()
            ran.state = {memory_name(place): storage for place, storage in written.storages.items()}
            ran.state |= {f"buffer {path}": to_array(tensor) for path, tensor in kept if tensor.stop_gradient}
            ran.stored = self._arguments.everything() if self.is_static else self._arguments.written()
        if not request.training:
            self._outputs = []
        return ran

    def backward(self, ran: Ran, keys: Sequence[int] | None = None) -> Ran:
        """Run backward, and store the gradients in `ran`.

        Each output's key selects its generated gradient. Outputs with the same key count as one value.
        """
        outputs = self._outputs
        self._outputs = []
        if self.request.training:
            wanted = {f"input {place}": leaf for place, leaf in self._made.leaves.items()}
            wanted |= {path: tensor for path, tensor in self.tensors.items() if tensor.is_leaf}
            pairs = enumerate(zip(keys or range(len(outputs)), outputs, strict=False))
            keyed = {key: output for place, (key, output) in pairs if self._starts_at(place)}
            with _as_the_models_own():
                ran.gradients = gradients_of(keyed, wanted, self.request.seed, self.caller.is_borrowed)
        return ran

    def changed_attributes(self) -> list[str]:
        """Return the paths of the attributes that the calls so far have added or replaced."""
        self.caller.resume()
        return changed(self._at_first, state_of(self.caller.model))

    def _call_model(self, tensors: list[Any]) -> list[Any]:
        """Call the model and keep all its outputs.

        Return only those that start backward, for DataParallel.
        """
        args, kwargs = self.caller.fill(tensors)
        self._arguments = ArgumentWatch(self.caller.model, args, kwargs)
        with _as_the_models_own():
            returned = self._program([tensors]) if self._program else self.caller.model(*args, **kwargs)
        self._arguments.leave_out(returned)
        flat = paddle.utils.flatten(returned) if self._program else self.caller.flatten(returned)
        # A tensor inside an object is not filled in under full-graph to_static.
        self._outputs = [output for output in flat if isinstance(output, paddle.Tensor)]
        return [output for place, output in enumerate(self._outputs) if self._starts_at(place)]

    def _starts_at(self, place: int) -> bool:
        """Return whether backward starts from the output with this index."""
        return self._step.starts is None or place in self._step.starts


def memory_name(place: int) -> str:
    """Return the name under which the memory of this input is compared."""
    return f"memory of input {place}"


@contextmanager
def _as_the_models_own() -> Iterator[None]:
    """Mark any exception from the block as raised by the model, and not by cinn-diff."""
    try:
        yield
    except Exception as problem:
        vars(problem)[IN_MODEL] = True
        raise
