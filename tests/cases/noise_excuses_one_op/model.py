import numpy as np
import paddle
from paddle import nn


def wrong_under_prim(h):
    """A real miscompile of Paddle 3.3.1: prim takes max(x) for max(|x|)."""
    return paddle.linalg.norm(h - 0.8, float("inf"), axis=1, keepdim=True)


class Net(nn.Layer):
    def forward(self, x):
        h = paddle.sin(x * 3000.5)  # a high-frequency Fourier feature
        return paddle.sin((h + 0.01 * wrong_under_prim(h)) * 30)


def build():
    return Net(), [np.random.RandomState(0).randn(6, 8).astype("float32")]


if __name__ == "__main__":
    net, (x,) = build()
    true = net(paddle.to_tensor(x.astype("float64"))).numpy()
    print("true rounding error of float32:", abs(net(paddle.to_tensor(x)).numpy() - true).max())
