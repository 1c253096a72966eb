import numpy as np
import paddle.nn.functional as F
from paddle import nn


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


class Net(nn.Layer):
    """A box head that may get no proposals."""

    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(8, 8)
        self.norm = nn.LayerNorm(8)

    def forward(self, x):
        h = self.norm(F.gelu(self.fc(x)))
        return F.softmax(h), h.sum(0)


def build():
    return Net(), [normal(5, 8)]
