"""Trains a `file` or `builtin` model for its loss curve."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import paddle

from ..core.errors import CannotJudge
from ..core.graphs.made_up_data import output_gradient
from ..wire.capture_request import Capture, Train
from ..wire.requests import Stage
from .containment import contained, paddle_functions, seed_everything, was_patched
from .eager.caller import Caller
from .eager.gradients import is_differentiable
from .eager.live_model import auto_cast
from .eager.model_setup import caller_of, input_specs, inputs_of_rows, weight_paths
from .eager.ranks import data_parallel, join
from .pir.custom_ops import loaded_libraries, loading_once
from .pir.tracing import restart_layer_numbers, tracing, under_sot
from .replay.recorder import intercept_runs
from .sources.model import load_model
from .training.backward_watch import watch_backward
from .training.compiled_runs import PLAIN_TRACING
from .training.training_watch import TrainingWatch

OPTIMIZERS = {"sgd": paddle.optimizer.SGD, "adamw": paddle.optimizer.AdamW}
# Paddle's default would overflow for the first several steps, and the scaler would skip them.
LOSS_SCALE = 128.0


def train(request: Train, enter: Callable[[Stage], None]) -> bool:
    """Train the model.

    Return whether it changed this process permanently, so that the worker must restart.
    """
    model = request.model
    functions = paddle_functions()
    if model.world_size > 1:
        join()
    with (
        contained(model.root, model.seed),
        loading_once(),
        patch.dict(os.environ, PLAIN_TRACING),
        patch.object(tracing(), "decompose_gradients", model.decompose_gradients),
    ):
        _train(request, enter)
    return was_patched(functions) or bool(loaded_libraries())


def _train(request: Train, enter: Callable[[Stage], None]) -> None:
    """Load the model and run its training steps, while a TrainingWatch records the losses."""
    config = request.model
    model = load_model(config)
    caller = caller_of(model, config)
    rows = inputs_of_rows(model, config)
    weights = [weight for weight in caller.parameters() if not weight.stop_gradient]
    forward = _under_to_static(caller, config, input_specs(model, config, rows, request.row))
    if config.world_size > 1:
        forward = data_parallel(forward, weights, some_unused=True)
    optimizer = _Optimizer(request, weights)
    loss_of = _Loss(config.seed + config.rank)

    watch = TrainingWatch(request.training, Path(config.root), config.seed)
    watch.recorder.weight_names = weight_paths(caller)
    seed_everything(config.seed + config.rank)
    with intercept_runs(watch.execute), watch_backward(watch.note_backward):
        for _ in range(request.training.steps):
            # Any step may compile, since SOT makes its graphs as it meets them.
            enter("compile")
            with auto_cast(config):
                outputs = forward(rows[request.row].made().arguments)
            optimizer.minimize(loss_of(outputs))
            watch.end_step()


def _under_to_static(caller: Caller, config: Capture, specs: list[Any]) -> Callable[[list[Any]], list[Any]]:
    """Return a function that runs the model on flat tensors, as a full graph or under SOT."""
    restart_layer_numbers()
    if config.full_graph:
        function = paddle.jit.to_static(caller.forward, backend=None, full_graph=True)
        with auto_cast(config):
            _, program = function.get_concrete_program(specs, is_train=True)
        program.training = True
        return lambda tensors: paddle.utils.flatten(program([tensors]))

    simulated = under_sot(caller.model)

    def forward(tensors: list[Any]) -> list[Any]:
        args, kwargs = caller.fill(tensors)
        outputs: list[Any] = caller.flatten(simulated(*args, **kwargs))
        return outputs

    return forward


class _Loss:
    """Gives the model's own loss if it returns one scalar, or else the squared error from seeded targets."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._targets: dict[tuple[int, ...], Any] = {}

    def __call__(self, returned: Sequence[Any]) -> Any:
        """Return the model's own scalar loss, or else its mean squared error against seeded targets."""
        outputs = [output for output in returned if isinstance(output, paddle.Tensor)]
        outputs = [
            output.astype("float32") for output in outputs if is_differentiable(output) and output.size
        ]
        if not outputs:
            raise CannotJudge("loss_curve needs an output with a gradient. Remove that key for this model.")
        scalars = [output for output in outputs if output.size == 1]
        if len(scalars) == 1:
            return scalars[0]
        errors = (output - self._target(place, output.shape) for place, output in enumerate(outputs))
        return sum(error.square().mean() for error in errors)

    def _target(self, place: int, shape: list[int]) -> Any:
        """Return the seeded target for the output with this index, which is the same at every step."""
        key = (place, *shape)
        if key not in self._targets:
            self._targets[key] = paddle.to_tensor(output_gradient(self._seed, place, shape, "float32"))
        return self._targets[key]


class _Optimizer:
    def __init__(self, request: Train, weights: list[Any]) -> None:
        amp = request.model.amp
        self._scaler = paddle.amp.GradScaler(bool(amp and amp[1] == "float16"), LOSS_SCALE)
        self._weights = weights
        # Small updates would be lost in half precision, so such a weight is updated as a float32 copy.
        self._masters = [_as_master(weight) for weight in weights]
        kind = OPTIMIZERS[request.optimizer]
        self._optimizer = kind(request.learning_rate, parameters=self._masters) if weights else None

    def minimize(self, loss: Any) -> None:
        """Run backward from the loss, update the weights, and clear their gradients."""
        self._scaler.scale(loss).backward()
        if not self._optimizer:
            return
        copied = [pair for pair in zip(self._weights, self._masters, strict=True) if pair[0] is not pair[1]]
        for weight, master in copied:
            if weight.grad is not None:
                master.grad = weight.grad.astype("float32")
                weight.clear_gradient(False)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.clear_grad(False)
        with paddle.no_grad():
            for weight, master in copied:
                weight.copy_(master.astype(weight.dtype), False)


def _as_master(weight: Any) -> Any:
    """Return a float32 copy of a half-precision weight, or any other weight unchanged."""
    if weight.dtype not in (paddle.float16, paddle.bfloat16):
        return weight
    return paddle.base.framework.EagerParamBase.from_tensor(weight.detach().astype("float32"))
