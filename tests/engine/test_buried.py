"""The real faults again, each buried in the middle of a large model in its own mode."""

import pytest

from tests.engine.support import MISCOMPILES, PREAMBLE, TRUTH, miscompile

pytestmark = pytest.mark.slow

# The small model reads a corner of the host's features, and its result joins them again.
HOST = """
import runpy
from cinn_diff.worker.models.builtin import build_builtin

class Host(nn.Layer):
    def __init__(self, front, back, guest, inputs):
        super().__init__()
        self.front, self.back, self.guest = nn.Sequential(*front), nn.Sequential(*back), guest
        self.inputs = [paddle.to_tensor(array) for array in inputs]

    def forward(self, image):
        h = self.front(image)
        first = self.inputs[0]
        x = first + 0.01 * paddle.tanh(h.flatten()[:SIZE]).reshape(first.shape)
        result = self.guest(x, *self.inputs[1:]).flatten()
        gate = paddle.tile(result, [h.shape[1]])[: h.shape[1]].reshape([1, -1, 1, 1])
        return self.back(h * (1 + 0.5 * paddle.tanh(gate)))

def build():
    guest, inputs = runpy.run_path(GUEST)["build"]()
    if TRAIN:
        net, images = build_builtin("resnet50", 0)
        front = [net.conv1, net.bn1, net.relu, net.maxpool, net.layer1, net.layer2]
        back = [net.layer3, net.layer4, net.avgpool, nn.Flatten(), net.fc]
    else:
        net, images = build_builtin("mobilenet_v2", 0, rescale=False)
        blocks = list(net.features)
        front, back = blocks[:9], [*blocks[9:], net.pool2d_avg, nn.Flatten(), net.classifier]
    return Host(front, back, guest, inputs), images
"""


def bury(folder, name):
    guest = MISCOMPILES / f"{name}.py"
    train = TRUTH[name]["mode"] == "train"
    host = HOST.replace("SIZE", "int(np.prod(first.shape))")
    (folder / "host.py").write_text(f"{PREAMBLE}GUEST, TRAIN = {str(guest)!r}, {train}\n{host}")
    return {**miscompile(name), "file": "host.py"}


@pytest.mark.parametrize("name", TRUTH)
def test_a_buried_fault_is_still_caught_and_located(tmp_path, check, name):
    row = check(**bury(tmp_path, name))
    truth = TRUTH[name]
    assert row.verdict == "fail", row.message
    inside = [fault for fault in row.faults if f"{name}.py" in fault.source and fault.op in truth["ops"]]
    assert inside, row.faults
    assert len(inside[0].slice) <= 4
    if truth["mode"] == "eval" and row.status == "mismatch":
        assert row.max_abs_error < 1e-7


def test_a_finite_gradient_fault_below_the_noise_of_resnet50(check, plant):
    row = check(
        builtin="resnet50",
        mode="train",
        **plant(kind="gradient", op="pd_op.add", shape=[4, 1024, 4, 4], factor=1.004),
    )
    assert "within its own noise" in row.message
    assert (row.status, row.first_failing_op.op, row.first_failing_op.phase) == (
        "mismatch",
        "pd_op.add",
        "backward",
    )
