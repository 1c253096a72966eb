import numpy as np
import paddle
from paddle import nn


def wrong_under_prim(h):
    """A real miscompile of Paddle 3.3.1: prim takes max(x) for max(|x|)."""
    return paddle.linalg.norm(h - 0.8, float("inf"), axis=1, keepdim=True)


class Net(nn.Layer):
    def __init__(self, fill):
        super().__init__()
        self.fill, self.a = fill, nn.Linear(8, 8)

    def forward(self, x):
        h = self.a(x)
        return (h + wrong_under_prim(h)) * 1e-6 + paddle.triu(paddle.full([6, 8], self.fill), 7)


def build(fill):
    paddle.seed(0)
    return Net(float(fill)), [np.random.RandomState(0).randn(6, 8).astype("float32")]
