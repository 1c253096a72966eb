"""1 GB of weights."""

import numpy as np
from paddle import nn


def build():
    layers = [layer for _ in range(15) for layer in (nn.Linear(4096, 4096), nn.GELU())]
    return nn.Sequential(*layers), [np.random.randn(4, 4096).astype("float32")]
