"""Copies one input into the other."""

import paddle


class Net(paddle.nn.Layer):
    def forward(self, source, target):
        return paddle.assign(source, target)


def build():
    return Net(), [paddle.randn([5, 4]), paddle.randn([5, 4])]
