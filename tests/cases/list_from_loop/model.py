import numpy as np
import paddle.nn.functional as F
from paddle import nn


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


class Net(nn.Layer):
    """Scales each image's boxes in a loop over the batch, and returns them as a list."""

    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)

    def forward(self, boxes, scale, count):
        boxes = F.gelu(self.fc(boxes))
        out = []
        for i in range(count):
            out.append(boxes[i] / scale[i])
        return out


def build():
    return Net(), [normal(3, 5, 4), 1 + np.abs(normal(3, 1, seed=1)), np.array(3)]
