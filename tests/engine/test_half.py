"""Half precision and AMP, on emulated kernels and on a stand-in that rounds as a fusing compiler may."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from cinn_diff.cases.plans import HalfPlan, SweepPlan
from cinn_diff.report.pasted_block import pasted_block
from cinn_diff.runner.doctor.rounding import check_rounding
from cinn_diff.runner.planning.case_queue import CaseQueue
from cinn_diff.runner.planning.search_budget import SearchBudget
from cinn_diff.runner.processes.devices import ReadWriteLock
from cinn_diff.runner.processes.worker_pool import open_pool
from cinn_diff.runner.stages.code_diff import compiled
from cinn_diff.runner.stages.job import RunPlan, open_job
from cinn_diff.runner.stages.run_task import run_model
from tests.engine.support import PREAMBLE, STAND_INS, TESTS, classified, write_model
from tests.sweep.support import check_cases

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
    "fused ops keep float32": ("wide", {"kind": "rms", "size": 32, "rows": 8}, "eval", BFLOAT16),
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
        {"kind": "rmsnorm"},
        {"level": "O1", "dtype": "bfloat16"},
        "mean",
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
    row = check(file=MODELS, options=options, amp=amp, **planted)
    assert row.status == "mismatch", row.message
    assert row.first_failing_op.op == f"pd_op.{op}"


@pytest.mark.parametrize(
    "label", ["attention 151/input.values/2/bfloat16", "arithmetic-activation 151/mixed/0/bfloat16"]
)
def test_a_gradient_that_cancels_in_half_precision_passes(job, task, label):
    made = task(ops="all", seed=151, dtype="bfloat16", candidate="cinn", env=emulated("narrow"))
    plans = [plan for batch in made.cases.batches for plan in batch if plan.label == label]
    row = check_cases(job, replace(made, cases=CaseQueue(iter([plans]), 1, 1)))
    assert (row.cases.passed, row.faults) == (1, [])


def test_a_fault_of_the_plain_kernel_is_not_blamed_on_the_candidate(job, task):
    # The plain kernel of layer norm's gradient is wrong with a weight and no bias, in float32 too.
    plans = [HalfPlan(SweepPlan("layer_norm", 152, 26), "float16")]
    made = task(ops=["layer_norm"], seed=152, dtype="float16", env=emulated("wide"))
    row = check_cases(job, replace(made, cases=CaseQueue(iter([plans]), 1, 1)))
    assert [(fault.op, fault.wrong_side) for fault in row.faults] == [("pd_op.layer_norm", None)]


def test_the_one_file_test_and_the_pasted_block_show_a_fault_under_amp(task, tmp_path):
    # A one-file test does not get the config's variables, so the runner itself has these.
    faulty = emulated("wide") | {"STAND_IN_FAULT": "tail"}
    planned = task(file=MODELS, options={"kind": "op_sum", "rows": 1}, amp=FLOAT16, candidate="cinn")
    with open_job(RunPlan(tmp_path, sys.executable, SearchBudget(3600)), ReadWriteLock(), faulty) as job:
        (row,) = run_model(planned, job).rows
    (tmp_path / "block.py").write_text(pasted_block(row.first_failing_op.code))

    for file in (tmp_path / row.first_failing_op.test, tmp_path / "block.py"):
        assert "float16" in file.read_text()
        assert "AssertionError" in run_file(file, faulty).stderr
        assert run_file(file, emulated("wide")).returncode == 0


def run_file(file, env):
    return subprocess.run([sys.executable, file], env=os.environ | env, capture_output=True, text=True)


# The pass rewrites a program only where the convolutions outnumber the transposes that it would add.
AUTO_LAYOUT = """
    first, second, third = (nn.Conv2D(8, 8, 3, bias_attr=False) for _ in range(3))
    self.conv = nn.Sequential(first, nn.BatchNorm2D(8), nn.ReLU(), second, nn.ReLU(), third)
"""


def test_the_auto_layout_pass_rewrites_half_convolutions_and_they_pass(job, task, tmp_path):
    model = write_model(tmp_path, "return self.conv(x)", AUTO_LAYOUT, "[paddle.randn([2, 8, 8, 8])]")
    with classified(job, task(file=model, amp=FLOAT16, candidate="frontend", env=emulated("wide"))) as run:
        replay = run.captured.replays[0]
        code = compiled(replay, replay.extractor.whole(), replay.task.candidate, run=False).code
    assert run.result.verdict == "pass", run.result.message
    assert "NHWC" in code


SCALED_TRAINING = f"""{PREAMBLE}
net = paddle.jit.to_static(nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 4)), full_graph=True)
optimizer = paddle.optimizer.SGD(0.1, parameters=net.parameters())
scaler = paddle.amp.GradScaler(init_loss_scaling=1024.0, use_dynamic_loss_scaling=False)
for step in range(6):
    with paddle.amp.auto_cast(dtype="float16"):
        loss = (net(paddle.randn([4, 8])).astype("float32") ** 2).mean()
    # The gradients of this step overflow float16, so the scaler skips it.
    scaler.scale(loss * (1e4 if step == 3 else 1.0)).backward()
    scaler.step(optimizer)
    assert bool(scaler._found_inf) == (step == 3)
    scaler.update()
    optimizer.clear_grad()
"""


def test_a_scaler_that_skips_steps_on_both_sides_is_no_fault(check, tmp_path):
    (tmp_path / "train.py").write_text(SCALED_TRAINING)
    row = check(script=str(tmp_path / "train.py"), env=emulated("wide"))
    assert row.verdict == "pass", row.message
    assert len(row.loss_curve.candidate) == 6
    assert row.loss_curve.baseline[0] < 100


@pytest.mark.parametrize(("fault", "is_healthy"), [("", True), ("half_sum", False)])
def test_the_doctor_measures_the_candidates_rounding(fault, is_healthy):
    with open_pool(sys.executable, emulated("narrow") | {"STAND_IN_FAULT": fault}) as pool:
        observations = list(check_rounding(pool, "cinn", on_gpu=False))
    assert [observation.healthy for observation in observations] == [is_healthy] * 2, observations


@pytest.mark.parametrize(
    ("slope", "offset", "values"),
    [(0.4, 0.5, [1.2437, 0.1, -0.2, 0.3]), (0.1666667, 0.8, [1.1719, 1.1797, 1.1875, 0.3, -0.6, 0.7])],
    ids=["one ulp away", "a few ulps away"],
)
def test_an_op_that_rounds_onto_its_kink_passes(check, tmp_path, slope, offset, values):
    (tmp_path / "kink.py").write_text(
        f"""{PREAMBLE}
class Net(nn.Layer):
    def forward(self, x):
        return F.hardsigmoid(x, {slope}, {offset})

def build():
    return Net(), [paddle.to_tensor({values}).astype("bfloat16")]
"""
    )
    row = check(file="kink.py", mode="train", env=emulated("narrow"))
    assert row.verdict == "pass", row.message
    assert row.tensors == 2
