"""Faults for which the shortest form of a one-file test does not work."""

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


# The op has several results, and the public function of its name returns one tensor.
SEVERAL_RESULTS = """
from cinn_diff.core.graphs.graph import Value
from cinn_diff.core.results import PaddleCall
from cinn_diff.worker.replay.public_calls import with_public_functions

arguments = "x0 x1 x2 x3 x4 False 0.9 1e-05 'NCHW' False False"
parameters = "x mean variance scale bias is_test momentum epsilon data_format use_global_stats trainable"
call = PaddleCall(["y0", "*_"], "batch_norm", arguments.split(), parameters.split())
inputs = {f"x{place}": Value([8], "float32") for place in range(1, 5)}
(found,) = with_public_functions([call], {"x0": Value([-1, 8, 3, 3], "float32"), **inputs})
print(found.results)
"""


def test_the_search_for_a_public_function_ends_when_the_batch_size_is_unknown():
    command = [sys.executable, "-c", SEVERAL_RESULTS]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.stdout.strip() == "['y0', '*_']", done.stderr
