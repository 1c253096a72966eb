"""A training script in which the op that is named on the command line gets larger inputs at each step."""

import sys

import paddle
from paddle import nn


class Net(nn.Layer):
    def __init__(self, op):
        super().__init__()
        self.op = op
        self.first = nn.Linear(16, 32)
        self.last = nn.Linear(32, 4)

    def forward(self, x, step):
        hidden = nn.functional.gelu(self.first(x))
        return self.last(hidden + self.op(0.3 * paddle.tanh(hidden) + step + 1))


net = paddle.jit.to_static(Net(getattr(paddle, sys.argv[1])), full_graph=True)
optimizer = paddle.optimizer.AdamW(1e-3, parameters=net.parameters())
for step in range(20):
    scores = net(paddle.randn([8, 16]), paddle.full([1], step, "float32"))
    nn.functional.cross_entropy(scores, paddle.randint(0, 4, [8])).backward()
    optimizer.step()
    optimizer.clear_grad()
