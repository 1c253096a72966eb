import numpy as np
import paddle
from paddle import nn


def wrong_under_prim(h):
    """A real miscompile of Paddle 3.3.1: prim takes max(x) for max(|x|)."""
    return paddle.linalg.norm(h - 0.8, float("inf"), axis=1, keepdim=True)


class Net(nn.Layer):
    def __init__(self, kind):
        super().__init__()
        self.kind, self.a = kind, nn.Linear(8, 8)
        self.zero_head = nn.Linear(8, 8, weight_attr=nn.initializer.Constant(0.0))  # as DiT's last layer

    def forward(self, x):
        h = self.a(x)
        h = h + wrong_under_prim(h)
        if self.kind == "zero_head":
            return self.zero_head(h)
        if self.kind == "control":
            return h
        logits = paddle.log(-h.abs() - 1)  # a broken model: all NaN
        return (logits, logits.argmax(-1)) if self.kind == "nan_and_labels" else logits


def build(kind):
    paddle.seed(0)
    return Net(kind), [np.random.RandomState(0).randn(6, 8).astype("float32")]
