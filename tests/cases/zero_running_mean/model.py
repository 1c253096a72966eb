"""A separable block. A norm feeds a linear op, so the next norm's batch mean is zero but for rounding."""

import paddle
from paddle import nn


def build(size=96):
    net = nn.Sequential(
        nn.Conv2D(3, 32, 3, stride=2, padding=1),
        nn.BatchNorm2D(32),
        nn.ReLU(),
        nn.Conv2D(32, 32, 3, stride=2, padding=1, groups=32),
        nn.BatchNorm2D(32),
        nn.Conv2D(32, 48, 1),
        nn.BatchNorm2D(48),
        nn.ReLU(),
    )
    return net, [paddle.randn([4, 3, size, size])]
