"""Arithmetic on a 0-d array gives a NumPy scalar, not an ndarray."""

import numpy as np
import paddle


class LayerCase(paddle.nn.Layer):
    def forward(self, x):
        return paddle.nn.functional.gelu(x)


def create_inputspec():
    return (paddle.static.InputSpec([], "float32"),)


def create_numpy_inputs():
    return (2 * np.array(0.25, "float32"),)
