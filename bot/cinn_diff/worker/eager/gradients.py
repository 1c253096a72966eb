"""Runs backward through a live model, from made-up output gradients."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import paddle

from ...core.arrays import Array, dtype_name, narrow, precision, same_bits, widen
from ...core.graphs.made_up_data import output_gradient
from ..tensors import dense_gradient


def is_differentiable(output: Any) -> bool:
    return not output.stop_gradient and precision(_dtype(output)) is not None


def gradients_of(
    outputs: Mapping[int, Any], tensors: Mapping[str, Any], seed: int, is_borrowed: bool
) -> dict[str, Array]:
    """Return the gradient of each tensor that gets one. An output's key chooses its made-up gradient."""
    starts = {key: output for key, output in outputs.items() if is_differentiable(output)}
    wanted = {name: tensor for name, tensor in tensors.items() if not tensor.stop_gradient}
    if not (starts and wanted):
        return {}
    made_up = [
        paddle.to_tensor(output_gradient(seed, key, output.shape, _dtype(output)))
        for key, output in starts.items()
    ]
    differentiate = _by_grad if is_borrowed else _by_backward
    found = differentiate(list(starts.values()), made_up, list(wanted.values()))
    return {name: gradient for name, gradient in zip(wanted, found, strict=True) if gradient is not None}


def _by_backward(outputs: list[Any], made_up: list[Any], wanted: Sequence[Any]) -> list[Array | None]:
    """Run backward, return the `.grad` of each wanted tensor, and clear those gradients."""
    try:
        paddle.autograd.backward(outputs, made_up)
        return [dense_gradient(tensor.grad, tensor) for tensor in wanted]
    finally:
        for tensor in wanted:
            tensor.clear_gradient(False)


def _by_grad(outputs: list[Any], made_up: list[Any], wanted: Sequence[Any]) -> list[Array | None]:
    """Return the gradients from paddle.grad, which neither writes `.grad` nor communicates between ranks."""
    before = [dense_gradient(tensor.grad, tensor) for tensor in wanted]
    found = paddle.grad(outputs, list(wanted), made_up, allow_unused=True)
    return [
        _with_accumulated(dense_gradient(gradient, tensor), old, dense_gradient(tensor.grad, tensor))
        for tensor, gradient, old in zip(wanted, found, before, strict=True)
    ]


def _with_accumulated(gradient: Array | None, old: Array | None, new: Array | None) -> Array | None:
    """Return the gradient plus what a nested backward, such as that of recompute, has added to `.grad`."""
    if new is None or (old is not None and same_bits(old, new)):
        return gradient
    added = widen(new) if old is None else widen(new) - widen(old)
    return narrow(added if gradient is None else added + widen(gradient), dtype_name(new))


def _dtype(tensor: Any) -> str:
    """Return the name of a tensor's dtype, with "bfloat16" where Paddle says "uint16"."""
    return str(paddle.base.data_feeder.convert_dtype(tensor.dtype)).replace("uint16", "bfloat16")
