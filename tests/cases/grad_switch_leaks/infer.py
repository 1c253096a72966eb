import numpy as np
import paddle
from paddle import nn

paddle.set_grad_enabled(False)  # the usual first line of an inference file


def build():
    return nn.Sequential(nn.Linear(8, 8), nn.GELU()), [np.random.RandomState(0).randn(6, 8).astype("float32")]
