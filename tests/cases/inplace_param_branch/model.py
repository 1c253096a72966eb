import numpy as np
import paddle
from paddle import nn


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


class Net(nn.Layer):
    """A branch or a loop hands a parameter on to an op that can run in place."""

    def __init__(self, kind):
        super().__init__()
        self.kind = kind
        self.p = self.create_parameter([2, 3], default_initializer=nn.initializer.Normal(0, 1))
        self.q = self.create_parameter([2, 3], default_initializer=nn.initializer.Normal(0, 1))

    def forward(self, x):
        if self.kind == "if":
            h = paddle.static.nn.cond(x.sum() > -100, lambda: self.p, lambda: self.q)
        else:
            start = paddle.zeros([], "int64")
            h = paddle.static.nn.while_loop(lambda i, h: i < 2, lambda i, h: (i + 1, h + x), [start, self.p])[
                1
            ]
        return paddle.exp(h * 0.5) + x


def build(kind="if"):
    return Net(kind), [normal(2, 3)]
