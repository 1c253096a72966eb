"""to_static is on. SOT runs forward eagerly, because it reads an environment variable that is not set."""

import os

import paddle
import paddle.nn.functional as F


class Net(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc = paddle.nn.Linear(8, 8)

    def forward(self, x):
        return F.softmax(self.fc(x) / float(os.environ.get("NET_TEMPERATURE", 2)))


net = paddle.jit.to_static(Net(), full_graph=False)
optimizer = paddle.optimizer.SGD(0.1, parameters=net.parameters())
for _ in range(3):
    net(paddle.randn([4, 8]))[:, 0].mean().backward()
    optimizer.step()
    optimizer.clear_grad()
