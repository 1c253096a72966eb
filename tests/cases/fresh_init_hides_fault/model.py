import numpy as np
import paddle
from paddle import nn


def wrong_under_prim(h):
    """A real miscompile of Paddle 3.3.1: prim takes max(x) for max(|x|)."""
    return paddle.linalg.norm(h - 0.8, float("inf"), axis=1, keepdim=True)


class Net(nn.Layer):
    def __init__(self, kind, scale):
        super().__init__()
        self.kind, self.a, self.b = kind, nn.Linear(8, 8), nn.Linear(8, 8)
        self.scale = self.create_parameter([8], default_initializer=nn.initializer.Constant(scale))

    def forward(self, x):
        h = self.a(x)
        if self.kind == "argmax":
            return (h / (wrong_under_prim(h).abs() + 1)).argmax(-1)
        return h + self.scale * self.b(h * wrong_under_prim(h))


def build(kind="gate", scale=1.0):
    paddle.seed(0)
    if kind == "conv_bn":
        conv = nn.Conv2D(4, 4, 3, padding=1, bias_attr=False, data_format="NHWC")
        norm = nn.BatchNorm2D(4, data_format="NHWC")
        norm._mean.set_value(np.linspace(0.0, scale - 1.0, 4).astype("float32"))
        return nn.Sequential(conv, norm), [np.random.RandomState(0).randn(2, 4, 4, 4).astype("float32")]
    return Net(kind, scale), [np.random.RandomState(0).randn(6, 8).astype("float32")]
