"""Scales each row by its largest magnitude. Paddle's decomposition of that norm forgets the abs."""

import paddle


class MaxNorm(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = paddle.nn.Linear(8, 4)

    def forward(self, x):
        hidden = self.linear(x)
        largest = paddle.linalg.norm(hidden, float("inf"), axis=1, keepdim=True)
        return hidden / largest


def build():
    return MaxNorm(), [paddle.randn([6, 8])]
