import numpy as np
import paddle.nn.functional as F
from paddle import nn


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


class Net(nn.Layer):
    """Computes a convolution's kernels from the image, as instance segmenters and trackers do."""

    def __init__(self):
        super().__init__()
        self.features = nn.Conv2D(3, 16, 3, padding=1)
        self.kernels = nn.Linear(16, 16 * 16)

    def forward(self, x):
        h = self.features(x)
        weight = self.kernels(h.mean([0, 2, 3])).reshape([16, 16, 1, 1])
        return F.conv2d(h, weight)


def build():
    return Net(), [normal(1, 3, 6, 6)]
