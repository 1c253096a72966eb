"""A channels-last block. Paddle 3.3.1's conv2d_bn_fuse_pass folds its batch norm along the wrong axis."""

import numpy as np
import paddle
from paddle import nn


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2D(4, 4, 3, padding=1, bias_attr=False, data_format="NHWC")
        self.norm = nn.BatchNorm2D(4, data_format="NHWC")
        self.head = nn.Linear(4, 10)

    def forward(self, image):
        features = self.conv(paddle.tanh(image))
        features = self.norm(features)
        pooled = nn.functional.relu(features).mean(axis=[1, 2])
        return nn.functional.softmax(self.head(pooled))


def build():
    block = Block()
    # A trained model's statistics differ from channel to channel.
    block.norm._mean.set_value(np.array([0.5, -1.0, 0.2, 1.0], "float32"))
    return block, [np.random.randn(2, 4, 4, 4).astype("float32")]
