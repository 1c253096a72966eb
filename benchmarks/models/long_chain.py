"""A chain of elementwise ops, longer than any window, between a normalisation and a gate."""

import numpy as np
import paddle
from paddle import nn


class Chain(nn.Layer):
    def __init__(self, length):
        super().__init__()
        self.stem, self.norm, self.head = nn.Linear(16, 16), nn.LayerNorm(16), nn.Linear(16, 16)
        steps = [paddle.sin, paddle.asinh, paddle.atan, paddle.tanh, paddle.neg, paddle.erf]
        chosen = np.random.randint(len(steps), size=length)
        self.steps = [steps[index] for index in chosen]

    def forward(self, x):
        # Small inputs, so that the epsilon matters.
        h = self.norm(self.stem(x) * 0.03)
        for step in self.steps:
            h = step(h)
        gate = nn.functional.softmax(self.head(h))
        return (gate - h) / (2 + gate)


def build(length=48):
    return Chain(length), [np.random.randn(16, 16).astype("float32")]
