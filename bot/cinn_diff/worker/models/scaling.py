"""Gives untrained weights the sizes of trained ones.

With Paddle's own initialisation a deep model's activations shrink towards zero or grow without bound, and its
biases and norms are the identity, behind which a wrong fusion would hide.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import paddle
from paddle import nn

from ...core.arrays import Array, rms

WEIGHTED = (nn.Linear, nn.Conv2D, nn.Conv2DTranspose, nn.Embedding)
SPREAD = 0.1


def rescale_weights(model: Any, inputs: list[Array], random: np.random.Generator) -> None:
    """Scale each weighted layer to give outputs near 1, during one eval pass over the first sample."""
    hooks = []
    for layer in model.sublayers():
        if isinstance(layer, WEIGHTED):
            hooks.append(layer.register_forward_post_hook(functools.partial(_scale_layer, random)))
        elif "Norm" in type(layer).__name__:
            for name, tensor in layer.state_dict().items():
                _scatter(tensor, 1.0 if name in ("weight", "_variance") else 0.0, random)
    model.eval()
    with paddle.no_grad():
        model(*(paddle.to_tensor(array[:1]) for array in inputs))
    for hook in hooks:
        hook.remove()


def _scale_layer(random: np.random.Generator, layer: Any, inputs: tuple[Any, ...], _output: Any) -> Any:
    """Scale a layer's weight so that its output is near 1 in size, and return the new output."""
    bias = getattr(layer, "bias", None)
    if bias is not None:
        bias.zero_()
    if size := rms(layer.forward(*inputs).numpy()):
        # A power of two is exact, and comes out the same on builds and devices that round differently.
        layer.weight.scale_(2.0 ** -round(float(np.log2(size))))
    if bias is not None:
        _scatter(bias, 0.0, random)
    return layer.forward(*inputs)


def _scatter(tensor: Any, centre: float, random: np.random.Generator) -> None:
    """Fill the tensor with uniform random numbers within SPREAD of `centre`."""
    tensor.set_value((centre + random.uniform(-SPREAD, SPREAD, tensor.shape)).astype(np.float32))
