"""Real oneDNN faults that the shortest form of a one-file test does not show."""

import subprocess
import sys

import pytest

from tests.engine.support import write_model

IMAGE = "[np.random.randn(2, 2, 4, 4).astype('float32')]"
KEEPS_ITS_FIRST_FILTER = "return F.conv2d(x, x[:, :, :2, :2] * 2)"
# The pass that folds the norm matches only the in-place op, and needs a scale.
NORM_WITHOUT_SCALE = "return F.batch_norm(self.conv(x), self.norm._mean, self.norm._variance, None, None)"
LAYERS = "self.conv, self.norm = nn.Conv2D(2, 2, 1, bias_attr=False), nn.BatchNorm2D(2)"


@pytest.mark.parametrize(
    ("forward", "sign"),
    [(KEEPS_ITS_FIRST_FILTER, "after a run on other inputs"), (NORM_WITHOUT_SCALE, "batch_norm(")],
    ids=["second run", "in place"],
)
@pytest.mark.slow
def test_it_fails_alone_and_as_a_model_file(tmp_path, diagnose, check, job, forward, sign):
    row = diagnose(file=write_model(tmp_path, forward, LAYERS, IMAGE), candidate="onednn")
    test = job.plan.out / row.first_failing_op.test
    assert sign in test.read_text()
    assert subprocess.run([sys.executable, test], capture_output=True).returncode == 1
    again = check(file=str(test), candidate="onednn")
    assert (again.status, again.first_failing_op.op) == (row.status, row.first_failing_op.op)
