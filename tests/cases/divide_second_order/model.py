import numpy as np
import paddle
from paddle import nn


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


class Net(nn.Layer):
    """A physics-informed network whose output is divided by a function of its input."""

    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(1, 6), nn.Linear(6, 1)

    def forward(self, t):
        t.stop_gradient = False
        u = self.b(paddle.tanh(self.a(t))) / (1 + t * t)
        return paddle.grad(u, t, create_graph=True)[0]


def build():
    return Net(), [normal(5, 1)]
