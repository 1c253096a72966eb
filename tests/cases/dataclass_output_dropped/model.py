import dataclasses

import numpy as np
import paddle
from paddle import nn


def wrong_under_prim(h):
    """A real miscompile of Paddle 3.3.1: prim takes max(x) for max(|x|)."""
    return paddle.linalg.norm(h - 0.8, float("inf"), axis=1, keepdim=True)


@dataclasses.dataclass
class Output:
    logits: object


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.a = nn.Linear(8, 8)

    def forward(self, x):
        h = self.a(x)
        return h.mean(), Output(h + wrong_under_prim(h))


def build():
    return Net(), [np.random.RandomState(0).randn(6, 8).astype("float32")]
