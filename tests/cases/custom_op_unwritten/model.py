import tempfile
from pathlib import Path

import numpy as np
import paddle.nn.functional as F
from paddle import nn
from paddle.utils.cpp_extension import load

HERE = Path(__file__).resolve().parent
BUILD = Path(tempfile.gettempdir(), "upper_part_ops")
BUILD.mkdir(exist_ok=True)
ops = load("upper_part_ops", [str(HERE / "op.cc")], build_directory=str(BUILD), extra_cxx_cflags=["-O0"])


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(8, 8)

    def forward(self, x):
        return F.softmax(ops.upper_part(F.gelu(self.fc(x))))


def build():
    return Net(), [normal(8, 8)]
