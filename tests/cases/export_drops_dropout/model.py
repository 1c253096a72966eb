import numpy as np
import paddle.nn.functional as F
from paddle import nn


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


class Net(nn.Layer):
    """A speech decoder's prenet, whose dropout stays on at inference."""

    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(16, 16)

    def forward(self, x):
        return F.dropout(F.sigmoid(self.fc(x)), 0.5, training=True)


def build():
    return Net(), [normal(64, 16)]
