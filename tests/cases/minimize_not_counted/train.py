"""The AMP idiom: GradScaler.minimize in place of optimizer.step. A step takes half a second."""

import time

import paddle

net = paddle.jit.to_static(paddle.nn.Sequential(paddle.nn.Linear(4, 4), paddle.nn.GELU()))
optimizer = paddle.optimizer.SGD(0.1, parameters=net.parameters())
scaler = paddle.amp.GradScaler()
for step in range(1, 10001):
    loss = scaler.scale(net(paddle.randn([2, 4])).mean())
    loss.backward()
    scaler.minimize(optimizer, loss)
    optimizer.clear_grad()
    print("made step", step)
    time.sleep(0.5)
