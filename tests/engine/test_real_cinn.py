"""These need a CINN build and a GPU, and skip elsewhere. They have not been run on one."""

import pytest

from cinn_diff.runner.stages.capture import unavailable
from tests.engine.support import write_model

pytestmark = pytest.mark.cinn
FUSABLE = "h = paddle.exp(paddle.tanh(self.fc(x)))\nreturn h / h.sum(-1, keepdim=True)"


@pytest.fixture(autouse=True)
def needs_cinn(job, task):
    if failure := unavailable(task(builtin="lenet", candidate="cinn"), job.pool):
        pytest.skip(failure.message)


@pytest.mark.parametrize("mode", ["eval", "train"])
@pytest.mark.parametrize("baseline", ["static", "prim"])
def test_cinn_compiles_kernels_and_agrees(tmp_path, check, mode, baseline):
    row = check(file=write_model(tmp_path, FUSABLE), candidate="cinn", baseline=baseline, mode=mode)
    assert row.status in ("pass", "noise"), row.message
    assert row.rewrites > 0


def test_a_model_that_cinn_leaves_alone_is_not_compiled(tmp_path, check):
    assert (
        check(file=write_model(tmp_path, "return x @ self.fc.weight"), candidate="cinn").status
        == "not_compiled"
    )


def test_unknown_dimensions(tmp_path, check_rows):
    rows = check_rows(file=write_model(tmp_path, FUSABLE), candidate="cinn", batch_sizes=[4, 7], dynamic=True)
    assert [row.verdict for row in rows] == ["pass", "pass"]


@pytest.mark.parametrize("level", ["O1", "O2"])
def test_amp(check, level):
    row = check(builtin="bert", candidate="cinn", mode="train", amp=level)
    assert row.status in ("pass", "noise"), row.message


def test_a_planted_fault_is_located_with_its_fusion_groups_and_code(tmp_path, diagnose, plant):
    row = diagnose(
        file=write_model(tmp_path, FUSABLE), candidate="cinn", **plant(kind="scale", op="pd_op.tanh")
    )
    fault = row.first_failing_op
    assert (fault.op, fault.repro) == ("pd_op.tanh", "model/repro.py")
    assert {"model/ir/fusion_op_programs.py", "model/ir/generated.cu"} <= set(fault.files)
