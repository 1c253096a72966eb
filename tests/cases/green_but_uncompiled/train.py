"""SOT gives up on the body and runs it eagerly, so only the embedding and a GELU become a graph.

The body holds 4 of the 5 weights, and a log_softmax on which static and prim disagree.
"""

import sys

import paddle
from paddle.jit.sot import psdb

GIVES_UP = "traced" not in sys.argv


class Net(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.embed = paddle.nn.Embedding(10, 8)
        self.up = paddle.nn.Linear(8, 8)
        self.down = paddle.nn.Linear(8, 8)

    def body(self, x):
        if GIVES_UP:
            psdb.fallback(recursive=True)  # Stands for any code that SOT cannot trace.
        return paddle.nn.functional.log_softmax(self.down(self.up(x)) * 500).mean()

    def forward(self, ids):
        return self.body(paddle.nn.functional.gelu(self.embed(ids)))


net = paddle.jit.to_static(Net())
optimizer = paddle.optimizer.SGD(1e-6, parameters=net.parameters())
for _ in range(4):
    net(paddle.randint(0, 10, [2, 4])).backward()
    optimizer.step()
    optimizer.clear_grad()
