"""pd_op.p_norm: static and prim disagree. It needs only Paddle and NumPy."""

import unittest

import numpy as np
import paddle
from paddle import _C_ops


class Net(paddle.nn.Layer):
    def forward(self, x0):
        y0 = _C_ops.p_norm(x0, np.inf, 1, 1e-12, False, False)  # x, porder, axis, epsilon, keepdim, asvector
        return [y0]


def build():
    x0 = np.array([-1.54, -1.76, -0.23, -0.568], "float32").reshape([2, 2])
    net = Net()
    net.eval()
    return net, [paddle.to_tensor(x0)]


def run_static(net, inputs):
    return [y.numpy() for y in paddle.jit.to_static(net, backend=None, full_graph=True)(*inputs)]


def run_prim(net, inputs):
    paddle.set_flags({"FLAGS_prim_enable_dynamic": True})
    paddle.base.core._set_prim_all_enabled(True)
    try:
        return [y.numpy() for y in paddle.jit.to_static(net, backend=None, full_graph=True)(*inputs)]
    finally:
        paddle.base.core._set_prim_all_enabled(False)


class TestSidesAgree(unittest.TestCase):
    def setUp(self):
        self.models = build(), build()
        self.expected = run_static(*self.models[0])

    def test_results(self):
        self.actual = run_prim(*self.models[1])
        for actual, expected in zip(self.actual, self.expected, strict=True):
            self.assertEqual((actual.shape, actual.dtype), (expected.shape, expected.dtype))
            np.testing.assert_allclose(actual, expected, rtol=0.001, atol=0.001)


if __name__ == "__main__":
    unittest.main()
