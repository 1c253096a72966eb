"""A random op whose draws are not recorded."""

import numpy as np
import paddle


class Net(paddle.nn.Layer):
    def forward(self, labels):
        return paddle.nn.functional.class_center_sample(labels, 20, 6)


def build():
    return Net(), [np.array([0, 1, 1, 0, 1, 0, 0, 1, 1, 0])]
