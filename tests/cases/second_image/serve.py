"""Runs the model on a new image each time."""

import paddle
from model import build, normal

net = build()[0]
net.eval()
net = paddle.jit.to_static(net, full_graph=True)
for seed in range(4):
    net(paddle.to_tensor(normal(1, 3, 6, 6, seed=seed)))
