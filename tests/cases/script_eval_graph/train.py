"""Trains, then evaluates. Only the evaluation graph has the log_softmax that the pipelines disagree on."""

import paddle


class Net(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc = paddle.nn.Linear(4, 4)

    def forward(self, x):
        y = paddle.nn.functional.gelu(self.fc(x))
        return y if self.training else paddle.nn.functional.log_softmax(y * 500)


net = paddle.jit.to_static(Net())
optimizer = paddle.optimizer.SGD(0.1, parameters=net.parameters())
for _ in range(3):
    net(paddle.randn([2, 4])).mean().backward()
    optimizer.step()
    optimizer.clear_grad()
net.eval()
with paddle.no_grad():
    net(paddle.randn([2, 4]))
