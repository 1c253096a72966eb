import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn


class Net(nn.Layer):
    """Keeps its causal mask after the first call, and hashes ids with a factor too large for float32."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(97, 4)
        self.mask = None

    def forward(self, ids):
        if self.mask is None:
            self.mask = paddle.tril(paddle.ones([6, 6]))
        return F.softmax(paddle.matmul(self.mask, self.table((ids * 2654435761) % 97)))


def build():
    return Net(), [np.arange(12, dtype="int64").reshape(2, 6)]
