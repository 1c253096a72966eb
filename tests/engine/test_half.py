"""Half precision and AMP, on emulated kernels and on a stand-in that rounds as a fusing compiler may."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from cinn_diff.runner.doctor.rounding import check_rounding
from cinn_diff.runner.processes.worker_pool import open_pool
from tests.engine.support import PREAMBLE, STAND_INS, TESTS, write_model

pytestmark = [
    pytest.mark.slow(ci=True),
    pytest.mark.skipif(
        not (shutil.which("g++") or os.environ.get("CINN_DIFF_REQUIRE_TOOLS")),
        reason="The emulated half-precision kernels need g++ to build.",
    ),
]
MODELS = str(TESTS / "half" / "models.py")
FLOAT16 = {"level": "O2", "dtype": "float16"}
BFLOAT16 = {"level": "O2", "dtype": "bfloat16"}


def emulated(fusion):
    return {"PYTHONPATH": STAND_INS, "STAND_IN_FUSION": fusion}


HEALTHY = {
    "fused ops keep float32": ("wide", {"kind": "rms", "rows": 16}, "train", BFLOAT16),
    "a ReLU flips": ("wide", {"kind": "conv"}, "train", FLOAT16),
    "a bias rounds twice": ("narrow", {"kind": "ce"}, "eval", BFLOAT16),
    "a sum adds as a tree": ("narrow", {"kind": "pool"}, "eval", FLOAT16),
}
# Each has the planted fault, the model, its AMP setting and the op that is wrong first.
FAULTY = {
    "one accumulator": ("half_sum", {"kind": "pool"}, BFLOAT16, "sum"),
    "a lost cast": ("lost_cast", {"kind": "rmsnorm", "scale": 300.0}, FLOAT16, "multiply"),
    "a float32 softmax": ("tail", {"kind": "ce"}, {"level": "O1", "dtype": "bfloat16"}, "softmax"),
    "a fused widening cast": (
        "half_sum",
        {"kind": "norm"},
        {"level": "O1", "dtype": "float16"},
        "layer_norm",
    ),
    "a lost element": ("tail", {"kind": "pool", "rows": 4}, FLOAT16, "sum"),
    "a wrong norm before a softmax": ("tail", {"kind": "ln", "size": 32, "rows": 16}, BFLOAT16, "layer_norm"),
    "a lost epsilon in float32": ("no_eps", {"kind": "rms", "size": 32, "rows": 8}, None, "scale"),
}


@pytest.mark.parametrize(("fusion", "options", "mode", "amp"), HEALTHY.values(), ids=HEALTHY)
def test_healthy_rounding_passes(check, fusion, options, mode, amp):
    row = check(file=MODELS, options=options, mode=mode, amp=amp, candidate="cinn", env=emulated(fusion))
    assert row.verdict == "pass", (row.message, row.faults)


@pytest.mark.parametrize(("fault", "options", "amp", "op"), FAULTY.values(), ids=FAULTY)
def test_a_fault_that_costs_accuracy_is_located(check, fault, options, amp, op):
    planted = {"candidate": "cinn", "env": emulated("wide"), "candidate_env": {"STAND_IN_FAULT": fault}}
    row = check(budget=1, file=MODELS, options=options, amp=amp, **planted)
    assert row.status == "mismatch", row.message
    assert row.first_failing_op.op == f"pd_op.{op}"


def test_the_one_file_test_shows_a_fault_under_amp(diagnose, job, tmp_path):
    fault = {"PLANTED_FAULT": json.dumps({"kind": "scale", "op": "pd_op.gelu", "factor": 1.2})}
    model = write_model(tmp_path, "return F.gelu(self.fc(x))")
    row = diagnose(file=model, amp=FLOAT16, env=emulated("wide"), candidate_env=fault)
    found = row.first_failing_op
    assert found.op == "pd_op.gelu"
    assert "float16" in (job.plan.out / found.test).read_text()

    def run_test(env):
        command = [sys.executable, job.plan.out / found.test]
        return subprocess.run(command, env=os.environ | env, capture_output=True, text=True)

    assert "AssertionError" in run_test(emulated("wide") | fault).stderr
    assert run_test(emulated("wide")).returncode == 0


SCALED_TRAINING = f"""{PREAMBLE}
net = paddle.jit.to_static(nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 4)), full_graph=True)
optimizer = paddle.optimizer.SGD(0.1, parameters=net.parameters())
# The first scales overflow float16, so that the scaler skips those steps.
scaler = paddle.amp.GradScaler(init_loss_scaling=2.0**20, decr_every_n_nan_or_inf=1)
assert scaler.is_enable()
for step in range(8):
    with paddle.amp.auto_cast(dtype="float16"):
        loss = (net(paddle.randn([4, 8])).astype("float32") ** 2).mean()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.clear_grad()
assert scaler._scale < 2.0**20
"""


def test_a_scaler_that_skips_steps_on_both_sides_is_no_fault(check, tmp_path):
    (tmp_path / "train.py").write_text(SCALED_TRAINING)
    row = check(script=str(tmp_path / "train.py"), env=emulated("wide"))
    assert row.verdict == "pass", row.message
    assert len(row.loss_curve.candidate) == 8
    assert max(row.loss_curve.baseline) < 100


@pytest.mark.parametrize(("fault", "is_healthy"), [("", True), ("half_sum", False)])
def test_the_doctor_measures_the_candidates_rounding(fault, is_healthy):
    with open_pool(sys.executable, emulated("narrow") | {"STAND_IN_FAULT": fault}) as pool:
        observations = list(check_rounding(pool, "cinn", on_gpu=False))
    assert [observation.healthy for observation in observations] == [is_healthy] * 2, observations
