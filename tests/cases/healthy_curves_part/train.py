"""A deep network with batch norms and a high rate. Rounding grows over the steps, and nothing is wrong."""

import paddle
from paddle import nn

paddle.seed(5)
blocks = [layer for _ in range(12) for layer in (nn.Linear(32, 32), nn.BatchNorm1D(32), nn.ReLU())]
net = paddle.jit.to_static(nn.Sequential(*blocks, nn.Linear(32, 5)), full_graph=True)
optimizer = paddle.optimizer.Adam(0.05, parameters=net.parameters())
batches = [(paddle.randn([16, 32]), paddle.randint(0, 5, [16])) for _ in range(20)]
for step, (x, label) in enumerate(batches):
    loss = nn.functional.cross_entropy(net(x), label)
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    print(step, float(loss))
