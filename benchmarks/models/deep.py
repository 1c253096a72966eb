"""A long chain with one real fault in it: under prim, the infinity norm drops its absolute value."""

import numpy as np
import paddle
from paddle import nn


class Deep(nn.Layer):
    def __init__(self, ops, place):
        super().__init__()
        # Steps of unlike shifts, so that no two slices share a build.
        self.shifts = list(range(1, ops // 2))
        self.faulty = int(len(self.shifts) * place)

    def forward(self, h):
        for step, shift in enumerate(self.shifts):
            h = paddle.roll(h, shift, axis=-1) * -1.0
            if step == self.faulty:
                h = h + paddle.linalg.norm(h, float("inf"), axis=1, keepdim=True)
        return h


def build(ops, place):
    return Deep(ops, place), [np.random.randn(16, 8).astype("float32")]
