"""Two branches, each resized to the input's size. Paddle 3.3.1's oneDNN really crashes on the resize."""

import paddle
import paddle.nn.functional as F


class Net(paddle.nn.Layer):
    def __init__(self, resize):
        super().__init__()
        self.resize = resize

    def back_to_size(self, small, x):
        size = paddle.shape(x)[2:].astype("int32")
        if self.resize:
            return F.interpolate(small, size, mode="bilinear")
        return small.mean() * size.sum().astype("float32")

    def forward(self, x):
        coarse = self.back_to_size(F.avg_pool2d(x, 4), x)
        fine = self.back_to_size(F.avg_pool2d(x, 2), x)
        return coarse + fine


def build(resize=True):
    return Net(resize), [paddle.randn([1, 2, 8, 8])]
