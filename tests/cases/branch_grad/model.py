"""A loss that is a constant zero when a batch has no positives, as in detectors' heads."""

import numpy as np
import paddle


class Net(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc = paddle.nn.Linear(4, 4)

    def forward(self, x, positives):
        h = self.fc(x)
        if positives.sum() == 0:
            box = paddle.zeros([])
        else:
            box = (h * positives).square().sum()
        return h.mean() + box


def build():
    x = np.random.default_rng(0).standard_normal((3, 4)).astype("float32")
    return Net(), [x, np.array([[1], [0], [1]], "float32")]
