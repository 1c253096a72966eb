import numpy as np
import paddle
from paddle import nn


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


class Net(nn.Layer):
    """The slope of a polynomial, taken inside the model, on a grid that holds the boundary point 0."""

    def __init__(self, inside):
        super().__init__()
        self.inside = inside

    def forward(self, x):
        x.stop_gradient = False
        u = sum(paddle.pow(x, float(k)) / (k + 1) for k in range(3))
        return paddle.grad(u, x, create_graph=True)[0] if self.inside else u


def build(inside=True):
    return Net(inside), [np.linspace(0, 1, 5, dtype="float32")]
