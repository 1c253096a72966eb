"""The loss holds a fourth derivative. On its own it trains with the two flags in cinn-diff.yml."""

import paddle

u = paddle.nn.Sequential(paddle.nn.Linear(1, 4), paddle.nn.Tanh(), paddle.nn.Linear(4, 1))


@paddle.jit.to_static(full_graph=True)
def residual(x):
    y = u(x)
    y = paddle.grad(y, x, create_graph=True)[0]
    y = paddle.grad(y, x, create_graph=True)[0]
    y = paddle.grad(y, x, create_graph=True)[0]
    y = paddle.grad(y, x, create_graph=True)[0]
    return ((y + 1) ** 2).mean()


optimizer = paddle.optimizer.SGD(0.01, parameters=u.parameters())
for step in range(3):
    x = paddle.rand([8, 1])
    x.stop_gradient = False
    loss = residual(x)
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    print("step", step, float(loss))
