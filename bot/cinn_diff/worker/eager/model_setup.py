"""Sets a model up as its config asks: its mode, its AMP level and the inputs of each row."""

from __future__ import annotations

from typing import Any

import paddle

from ...core.arrays import Array, dtype_name, precision
from ...core.resize import common_shape, resize_inputs
from ...wire.capture_request import Capture
from ..arguments import tensors_in
from ..sources.model import Model
from ..tensors import to_array
from .caller import Caller
from .inputs import Inputs


def caller_of(model: Model, request: Capture) -> Caller:
    """Return a Caller of the model, set to the requested mode and AMP level."""
    if request.amp and request.amp[0] == "O2":
        model.layer = paddle.amp.decorate(model.layer, level="O2", dtype=request.amp[1])
    caller = Caller(model)
    for layer in (caller, model.layer):
        if isinstance(layer, paddle.nn.Layer):
            layer.train() if request.training else layer.eval()
    return caller


def weight_paths(caller: Caller) -> dict[str, str]:
    """Return the path in the model of each weight and buffer, by Paddle's name for it."""
    weights = (*caller.named_parameters(), *caller.named_buffers())
    return {tensor.name: path.removeprefix("model.") for path, tensor in weights}


def inputs_of_rows(model: Model, request: Capture) -> list[Inputs]:
    """Return this rank's inputs at each requested size, or at the model's own size."""
    arrays = arrays_in(model.inputs)
    stop_gradient = [
        place in model.frozen_inputs or not (request.training and precision(dtype_name(array)))
        for place, array in enumerate(arrays)
    ]
    sized = [resize_inputs(arrays, model.input_names, size, request.seed) for size in request.sizes]
    rows = [Inputs.like(tensors_in(model.inputs), row, stop_gradient) for row in sized or [arrays]]
    for _ in range(0 if model.has_own_data else request.rank):
        rows = [inputs.other(request.seed) for inputs in rows]
    return rows


def input_specs(model: Model, request: Capture, rows: list[Inputs], row: int) -> list[Any]:
    """Return the InputSpecs with which a row is traced."""
    arrays = rows[row].arrays
    shapes = [list(array.shape) for array in arrays]
    if request.dynamic:
        columns = zip(*(inputs.arrays for inputs in rows), strict=True)
        shapes = [common_shape([array.shape for array in column]) for column in columns]
    elif model.declared and not request.sizes:
        shapes = model.declared
    return [
        paddle.static.InputSpec(shape, array.dtype.name, f"x{place}", rows[row].stop_gradient[place])
        for place, (shape, array) in enumerate(zip(shapes, arrays, strict=True))
    ]


def arrays_in(arguments: Any) -> list[Array]:
    return [to_array(tensor) for tensor in tensors_in(arguments)]
