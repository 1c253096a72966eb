import numpy as np
from paddle import nn
from paddle.distributed.fleet.utils import recompute


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


class Net(nn.Layer):
    """Saves memory by running its blocks again in backward."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Linear(8, 8)
        self.blocks = nn.LayerList(
            [nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.LayerNorm(8)) for _ in range(2)]
        )

    def forward(self, x):
        h = self.stem(x)
        for block in self.blocks:
            h = h + recompute(block, h, preserve_rng_state=False)
        return h


def build():
    return Net(), [normal(3, 8)]
