"""Both sides train, and the steps at which their curves point are compared."""

import pytest

from cinn_diff.core.results import Results
from cinn_diff.report.loss_chart import loss_chart
from cinn_diff.runner.stages import train
from tests.engine.support import PREAMBLE, STAND_INS, TESTS, write_model, write_training_script

pytestmark = pytest.mark.any_paddle
GROWING_INPUTS = str(TESTS.parent / "benchmarks" / "models" / "late_fault.py")


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_a_model_file_trains_for_the_steps_that_the_config_gives(check, tmp_path, optimizer):
    curve = {"steps": 6, "optimizer": optimizer, "learning_rate": 0.05}
    row = check(file=write_model(tmp_path, "return F.gelu(self.fc(x))"), mode="train", loss_curve=curve)
    assert row.verdict == "pass", row.message
    assert row.checks["later_steps"] == "passed"
    assert len(row.loss_curve.baseline) == 6
    assert row.loss_curve.baseline[-1] < row.loss_curve.baseline[0]
    assert row.loss_curve.candidate == pytest.approx(row.loss_curve.baseline, rel=1e-4)
    assert loss_chart(row.loss_curve).count("line [") == 2


@pytest.mark.slow(ci=True)
def test_a_script_that_trains_for_ever_is_stopped_with_equal_draws_on_both_sides(check, tmp_path):
    row = check(script=write_training_script(tmp_path), loss_curve={"steps": 5})
    assert row.verdict == "pass", row.message
    assert row.loss_curve.stopped
    assert row.loss_curve.candidate == pytest.approx(row.loss_curve.baseline, rel=1e-3)


@pytest.mark.slow(ci=True)
def test_a_wrong_gradient_that_begins_late_and_is_damped_names_its_step(check, plant):
    # The slope of log is small there, so the gradients of the weights stay within tolerance.
    fault = plant(kind="late", then="gradient", op="pd_op.log", input_above=11.6)
    row = check(script=GROWING_INPUTS, args=["log"], **fault)
    assert row.first_failing_op.op == "pd_op.log"
    assert row.first_failing_op.step == row.loss_curve.first_wrong_step == 11


@pytest.mark.slow(ci=True)
@pytest.mark.parametrize("side", ["baseline", "candidate"])
def test_a_training_that_cannot_finish_never_passes(check, tmp_path, monkeypatch, side):
    trouble = tmp_path / "trouble"
    trouble.write_text("")
    run_training = train.run_training

    def troubled(*arguments):
        trouble.write_text(f"{side} dies")
        try:
            return run_training(*arguments)
        finally:
            trouble.write_text("")

    monkeypatch.setattr(train, "run_training", troubled)
    row = check(
        file=write_model(tmp_path, "return F.gelu(self.fc(x))"),
        mode="train",
        loss_curve={"steps": 3},
        env={"PYTHONPATH": f"{STAND_INS}/trouble", "TROUBLE": str(trouble)},
        baseline_env={"TROUBLED_SIDE": "baseline"},
        candidate_env={"TROUBLED_SIDE": "candidate"},
    )
    assert Results([row]).verdict != "pass"
    assert row.checks["later_steps"] == "unresolved"


# As in PaddleNLP and PaddleScience, a step runs one program very often, and also returns a Python number.
MANY_RUNS_IN_A_STEP = f"""{PREAMBLE}
layer = nn.Linear(4, 4)

@paddle.jit.to_static(full_graph=True)
def loss_of(x):
    loss = F.gelu(layer(x)).mean()
    return loss, {{"logged": 0.0 + loss.item()}}

optimizer = paddle.optimizer.SGD(0.001, parameters=layer.parameters())
for step in range(3):
    sum(loss_of(paddle.randn([2, 4]))[0] for _ in range(120)).backward()
    optimizer.step()
    optimizer.clear_grad()
"""


@pytest.mark.slow
def test_a_long_first_step_that_logs_a_number_is_trained_on_both_sides(check, tmp_path):
    (tmp_path / "train.py").write_text(MANY_RUNS_IN_A_STEP)
    row = check(script=str(tmp_path / "train.py"))
    assert row.verdict == "pass", row.message
    assert len(row.loss_curve.candidate) == 3
