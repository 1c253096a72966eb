import numpy as np
import paddle
from paddle import nn


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


class Net(nn.Layer):
    """One step of Paddle's own decoder, whose caches are named tuples that it tells apart by their class."""

    def __init__(self):
        super().__init__()
        self.decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(8, 2, 16, dropout=0.0), 2)

    def forward(self, x, memory, cache):
        return self.decoder(x, memory, cache=cache)


def build():
    net, memory = Net(), paddle.to_tensor(normal(2, 5, 8, seed=1))
    with paddle.no_grad():
        _, cache = net(paddle.to_tensor(normal(2, 3, 8, seed=2)), memory, net.decoder.gen_cache(memory))
    return net, [paddle.to_tensor(normal(2, 1, 8)), memory, cache]
