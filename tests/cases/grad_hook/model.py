import numpy as np
from paddle import nn


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


class Net(nn.Layer):
    """Reverses a feature's gradient with a tensor hook, as domain-adversarial training does."""

    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(4, 4), nn.Linear(4, 2)

    def forward(self, x):
        def reverse(grad):
            return grad * -1.0

        h = self.a(x)
        h.register_hook(reverse)
        return self.b(h)


def build():
    return Net(), [normal(3, 4)]
