import numpy as np
from paddle import nn


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


class Net(nn.Layer):
    """Takes a flat view, then writes into the tensor behind it."""

    def __init__(self, dropout):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        self.drop = nn.Dropout(dropout)

    def forward(self, x):
        h = self.fc(self.drop(x))
        flat = h.reshape([-1])
        h[0, 1] = 50.0
        return flat * 2


def build(dropout=0.0):
    return Net(dropout), [normal(3, 4)]
