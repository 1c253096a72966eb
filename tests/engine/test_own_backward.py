"""Models that bring their own ops: PyLayers, and custom C++ ops."""

import pytest

from tests.engine.support import PREAMBLE, write_model

PYLAYER = """
    class Own(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, {}):
            {}

        @staticmethod
        def backward(ctx, {}):
            {}

    self.own = Own
"""
# Each gradient is other than the forward's own, so that eager mode would show if it were lost.
PYLAYERS = {
    "nothing saved": ("self.own.apply(self.fc(x)).sin()", "h", "return h * 2", "g", "return g"),
    "two results, a weight and a number": (
        "self.own.apply(self.fc(x), self.fc.bias, 3.0)",
        "h, b, k",
        "y = (h + b).tanh(); ctx.k = k; ctx.save_for_backward(h, y); return y * k, y.exp()",
        "g, e",
        "h, y = ctx.saved_tensor(); return g * h * ctx.k, (e * y).sum(0)",
    ),
    "an input without a gradient": (
        "self.own.apply(self.fc(x), (x > 0).astype('float32')).sin()",
        "h, mask",
        "ctx.save_for_backward(mask); return h * mask",
        "g, ",
        "return g * (1 - ctx.saved_tensor()[0]), None",
    ),
    "twice": (
        "self.own.apply(F.gelu(self.own.apply(self.fc(x))))",
        "h",
        "ctx.save_for_backward(h); return h.round() + 0.3",
        "g",
        "return g * F.softmax(ctx.saved_tensor()[0])",
    ),
}
CUBE = """
#include "paddle/extension.h"

std::vector<paddle::Tensor> Forward(const paddle::Tensor& x) {
  auto out = paddle::empty_like(x);
  for (int64_t i = 0; i < x.numel(); ++i) {
    float v = x.data<float>()[i];
    out.data<float>()[i] = v * v * v;
  }
  return {out};
}

std::vector<paddle::Tensor> Backward(const paddle::Tensor& x, const paddle::Tensor& grad) {
  auto out = paddle::empty_like(x);
  for (int64_t i = 0; i < x.numel(); ++i) {
    float v = x.data<float>()[i];
    out.data<float>()[i] = 3 * v * v * grad.data<float>()[i];
  }
  return {out};
}

PD_BUILD_OP(cube).Inputs({"X"}).Outputs({"Out"}).SetKernelFn(PD_KERNEL(Forward));
PD_BUILD_GRAD_OP(cube)
    .Inputs({"X", paddle::Grad("Out")})
    .Outputs({paddle::Grad("X")})
    .SetKernelFn(PD_KERNEL(Backward));
"""
WRONG = "paddle.linalg.norm({} - 99, float('inf'), axis=1, keepdim=True)"


@pytest.mark.parametrize("name", PYLAYERS)
@pytest.mark.slow(ci=True)
def test_a_pylayers_gradients_are_those_of_its_own_backward(tmp_path, check, name):
    forward, *parts = PYLAYERS[name]
    row = check(file=write_model(tmp_path, f"return {forward}", PYLAYER.format(*parts)), mode="train")
    assert (row.status, row.notes) == ("pass", []), (row.message, row.log_tail)


@pytest.mark.slow(ci=True)
def test_a_fault_beside_a_pylayer_is_located_and_the_rest_passes(tmp_path, check):
    init = PYLAYER.format(*PYLAYERS["twice"][1:])
    forward = f"h = self.own.apply(self.fc(x))\nreturn h * {WRONG.format('h')}"
    row = check(
        file=write_model(tmp_path, forward, init),
        mode="train",
        known_failure={"op": "p_norm", "reason": "known"},
    )
    assert (row.status, row.known) == ("mismatch", True), (row.message, row.notes)


@pytest.mark.slow(ci=True)
def test_a_wrong_gradient_of_a_pylayer_is_located(tmp_path, check, plant):
    init = PYLAYER.format(*PYLAYERS["twice"][1:])
    model = write_model(tmp_path, "return self.own.apply(self.fc(x)).sin()", init)
    row = check(file=model, mode="train", **plant(kind="gradient", op="pd_op.pylayer"))
    assert [(fault.op, fault.phase) for fault in row.faults] == [("pd_op.pylayer", "backward")], (
        row.message,
        row.notes,
    )


@pytest.mark.slow
def test_a_custom_op_is_built_compared_and_searched(tmp_path, diagnose):
    (tmp_path / "build").mkdir()
    (tmp_path / "cube.cc").write_text(CUBE)
    (tmp_path / "model.py").write_text(
        f"""{PREAMBLE}
from paddle.utils.cpp_extension import load

ops = load("cube", ["cube.cc"], extra_cxx_cflags=["-O0"], build_directory="{tmp_path / "build"}")

class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(8, 8)

    def forward(self, x):
        h = ops.cube(self.fc(x))
        return F.gelu(h) * {WRONG.format("h")}

def build():
    return Net(), [np.random.randn(4, 8).astype("float32")]
"""
    )
    row = diagnose(file="model.py", mode="train", known_failure={"op": "p_norm", "reason": "known"})
    assert (row.status, row.known, row.notes) == ("mismatch", True, []), (row.message, row.log_tail)
    assert row.first_failing_op.repro
