"""What the verdict rests on beyond the two replays: eager mode, the second set, and which side is wrong."""

import re
import subprocess
import sys
from dataclasses import replace

import pytest

from cinn_diff.cli import progress
from cinn_diff.core.compare.windows import check_windows
from cinn_diff.core.search.wrong_side import wrong_side
from cinn_diff.runner.stages.run_task import run_model
from tests.engine.support import (
    PREAMBLE,
    cinn_diff,
    classified,
    rows_in,
    write_config,
    write_model,
)

STALE_VIEW = """
    class Stale(nn.Layer):
        def forward(self, h):
            h = h * 2
            flat = h.reshape([-1])
            h[0, 1] = 50.0
            return flat * 2

    self.block = nn.Sequential(nn.Tanh(), Stale())
"""
GATE = "self.gate = self.create_parameter([1], default_initializer=nn.initializer.Constant(0.0))"
GATED = "return x.sin() + self.gate * paddle.linalg.norm(x - 2, float('inf'), axis=1, keepdim=True)"


@pytest.mark.parametrize("full_graph", [True, False], ids=["full graph", "SOT"])
def test_with_eager_as_the_baseline_to_static_is_under_test(tmp_path, check, full_graph):
    keys = {"baseline": "eager", "candidate": "static", "mode": "train", "full_graph": full_graph}
    assert check(file=write_model(tmp_path, "return F.gelu(self.fc(x))"), **keys).status == "pass"
    row = check(file=write_model(tmp_path, "return self.block(self.fc(x))", STALE_VIEW, name="stale"), **keys)
    assert (row.status, row.first_failing_op.layer) == ("mismatch", "Net/block (Sequential)/1 (Stale)")
    assert (row.mismatch.tensor, row.mismatch.worst[0].baseline) == ("output 0", "100")


def test_two_dropouts_draw_as_they_do_eagerly(tmp_path, check):
    forward = "h = self.fc(x)\nreturn F.dropout(h.tanh().sin().exp(), 0.5), F.dropout(x, 0.5)"
    row = check(file=write_model(tmp_path, forward), mode="train", baseline="eager")
    assert (row.status, [note for note in row.notes if "ager" in note]) == ("pass", [])


@pytest.mark.slow(ci=True)
def test_a_fault_of_the_second_set_is_reproduced_and_a_key_turns_the_set_off(tmp_path, check, diagnose):
    model = write_model(tmp_path, GATED, GATE)
    fault = diagnose(file=model).first_failing_op
    assert (fault.op, fault.second_set, fault.repro) == ("pd_op.p_norm", True, "model/repro.py")
    assert (fault.wrong_side, "float64" in fault.side_evidence) == (None, True)
    assert fault.tensor == "the result of `p_norm`"
    assert check(file=model, second_set=False).status == "pass"


def test_a_weight_that_cannot_be_moved_costs_the_second_set_only_that_weight(tmp_path, check):
    index = GATE.replace("self.gate", "self.index")
    picked = "[(self.index * 1000).astype('int64')]"
    healthy = check(file=write_model(tmp_path, f"return F.gelu(x){picked}", index))
    assert (healthy.status, healthy.checks["second_inputs"]) == ("pass", "passed")
    assert any("no other values for index" in note for note in healthy.notes)
    gated = f"return ({GATED.removeprefix('return ')}){picked}"
    fault = check(file=write_model(tmp_path, gated, f"{index}\n{GATE}", name="gated")).first_failing_op
    assert (fault.op, fault.second_set) == ("pd_op.p_norm", True)


@pytest.mark.parametrize("other", ["paddle.sqrt(x.clip(min=0) + self.bias)", "paddle.sqrt(self.bias).sum()"])
def test_nans_in_another_output_hide_no_fault_of_the_second_set(tmp_path, check, other):
    bias = "self.bias = self.create_parameter([8], default_initializer=nn.initializer.Constant(0.0))"
    row = check(file=write_model(tmp_path, f"{GATED}, {other}", f"{GATE}\n{bias}"))
    assert (row.status, row.first_failing_op.op) == ("mismatch", "pd_op.p_norm")


def test_an_op_that_draws_otherwise_on_each_side_is_listed_as_not_compared(tmp_path, check, plant):
    model = write_model(tmp_path, "y = F.gumbel_softmax(x)\nreturn y, F.gelu(x)")
    row = check(file=model, **plant(kind="scale", op="pd_op.gumbel_softmax"))
    assert (row.status, row.checks["random_ops"]) == ("pass", "not_applicable")
    assert check(file=model, **plant(kind="nan", op="pd_op.gumbel_softmax")).status == "mismatch"


def test_a_difference_from_eager_mode_is_measured_in_every_tensor(tmp_path, check):
    def wrong_elements(second_output, name):
        forward = f"self.calls += 1\nreturn x * self.calls, {second_output}"
        model = write_model(tmp_path, forward, "self.calls = 0", name=name)
        fault = check(file=model, baseline="eager", candidate="static").first_failing_op
        return [sizes["output"].wrong for sizes in fault.sizes.values()]

    assert wrong_elements("x + 1", "one") == [32]
    assert wrong_elements("x + self.calls", "two") == [64]


@pytest.mark.parametrize("epsilon", [1e-5, 1e-12])
def test_a_dropped_epsilon_is_found_on_small_inputs(tmp_path, check, plant, epsilon):
    model = write_model(tmp_path, "return self.norm(x)", f"self.norm = nn.LayerNorm(8, {epsilon})")
    row = check(file=model, **plant(kind="epsilon", op="pd_op.layer_norm"))
    assert (row.status, row.first_failing_op.op) == ("mismatch", "pd_op.layer_norm")


def test_finite_differences_can_show_that_the_baseline_is_the_wrong_side(tmp_path, job, task):
    model = write_model(tmp_path, "return x.prod(-1)", inputs="[np.float32([[0, 2], [3, 4]])]")
    with classified(job, task(file=model, mode="train")) as run:
        side = wrong_side(run.captured.replays[0].prober, run.classified.findings[0].located, None)
        assert run.result.status == "mismatch"
    assert (side.wrong, "Finite differences" in side.sentence) == ("baseline", True)


def test_float64_shows_the_side_that_lost_precision(tmp_path, job, task, plant):
    made = task(file=write_model(tmp_path, "return x.tanh()"), **plant(kind="cancel", op="pd_op.tanh"))
    with classified(job, made) as run:
        side = wrong_side(run.captured.replays[0].prober, run.classified.findings[0].located, None)
    assert (side.wrong, "agree in float64" in side.sentence) == ("candidate", True)


def test_a_label_without_a_gradient_is_a_note_and_a_marked_input_gets_none(tmp_path, check):
    forward = "return F.binary_cross_entropy_with_logits(self.fc(x[0]), x[1])"
    pair = "[[paddle.randn([4, 8]), paddle.rand([4, 8])]]"
    row = check(file=write_model(tmp_path, forward, inputs=pair), mode="train")
    assert (row.status, row.notes) == (
        "pass",
        ["The baseline defines no gradient of input 1, so it was not compared."],
    )
    marked = pair.replace(
        "paddle.randn([4, 8])", "paddle.to_tensor(np.ones((4, 8), 'f'), stop_gradient=False)"
    )
    row = check(file=write_model(tmp_path, forward, inputs=marked, name="marked"), mode="train")
    assert (row.status, row.notes, row.tensors) == ("pass", [], 4)


def test_a_zero_gradient_passes_once_the_ops_behind_it_were_checked_alone(tmp_path, check, plant):
    model = write_model(tmp_path, "return (self.fc(x).tanh() * 9).floor()")
    row = check(file=model, mode="train")
    assert (row.status, row.checks["windows"]) == ("pass", "passed")
    row = check(file=model, mode="train", **plant(kind="gradient", op="pd_op.tanh"))
    assert (row.status, row.first_failing_op.op) == ("mismatch", "pd_op.tanh")


@pytest.mark.parametrize(
    "forward",
    [
        "if x.sum() > 1000:\n    x = x * {norm}\nelse:\n    x = x * 2\nreturn x",
        "if x.sum() < 1000:\n    x = x * 2\nelse:\n    x = x * {norm}\nreturn x",
        "n, x = x.sum(), x.cos()\nwhile n > 1000:\n    n, x = n - 1000, x * {norm}\nreturn x",
        "if x.sum() < 1000:\n    x = x * 2\n"
        "elif x.max() > 1000:\n    x = x - 1\n"
        "elif x.mean() > 1000:\n    x = x * {norm}\nelse:\n    x = x + 1\nreturn x",
    ],
    ids=["if", "else", "while", "elif"],
)
def test_a_branch_that_the_inputs_do_not_take_is_checked(tmp_path, check, forward):
    def row(order):
        norm = f"paddle.linalg.norm(x - 3, {order}, axis=1).sum()"
        return check(file=write_model(tmp_path, forward.format(norm=norm), name=f"norm_{len(order)}"))

    healthy = row("2")
    assert healthy.checks["branches"] == "passed", healthy.message
    wrong = row("float('inf')")
    assert (wrong.status, wrong.checks["branches"]) == ("mismatch", "failed")


def test_a_branch_that_its_condition_guards_against_these_inputs_is_no_failure(tmp_path, check):
    forward = """
        x, at = x.cos(), (x[0, :1] * 0 + 50).astype('int64')
        if at < 4:
            x = x + paddle.gather(x, at)
        return x.sin()
    """
    row = check(file=write_model(tmp_path, forward))
    assert row.status == "pass", row.message


@pytest.mark.parametrize(
    ("forward", "init", "inputs"),
    [
        ("return self.norm(x)", "self.norm = nn.LayerNorm(768)", "[np.full((4, 768), 0.37, 'float32')]"),
        (
            "return self.net(x)",
            "first, second = nn.BatchNorm2D(8), nn.BatchNorm2D(8)\n"
            "self.net = nn.Sequential(first, nn.ReLU6(), nn.Conv2D(8, 8, 3, groups=8), second)",
            "[np.random.randn(4, 8, 48, 48).astype('float32')]",
        ),
    ],
    ids=["constant rows", "a scale that the next norm undoes"],
)
def test_rounding_is_no_false_alarm(tmp_path, check, forward, init, inputs):
    row = check(file=write_model(tmp_path, forward, init, inputs), mode="train")
    assert row.verdict == "pass", (row.message, row.mismatch)


@pytest.mark.parametrize(
    "unrelated",
    ["h[0] = 1.0", "if x.sum() > 0:\n    h = h + 1", "for _ in range(300):\n    h = h.tanh()"],
    ids=["a write", "an if", "300 more values"],
)
@pytest.mark.slow(ci=True)
def test_an_unrelated_op_does_not_turn_noise_into_a_mismatch(tmp_path, check, unrelated):
    forward = f"h = x * 2\n{unrelated}\nreturn paddle.sin(1e5 * F.softmax(x)), h"
    row = check(file=write_model(tmp_path, forward, inputs="[paddle.randint(-2, 3, [4, 8]) * 1.0]"))
    assert row.status == "noise", row.message


def test_what_a_model_file_does_to_paddle_does_not_reach_the_next(tmp_path, check):
    init = "F.gelu = lambda x: x * 0\npaddle.set_flags({'FLAGS_check_nan_inf': True})"
    assert check(file=write_model(tmp_path, "return x.sin()", init, name="patching")).status == "pass"
    flag = "assert not paddle.get_flags('FLAGS_check_nan_inf')['FLAGS_check_nan_inf']"
    assert check(file=write_model(tmp_path, "return F.gelu(x)", flag)).status == "pass"


def test_the_predictor_gets_batch_norm_as_jit_save_exports_it(tmp_path, check):
    forward = (
        "return F.batch_norm(x, self.norm._mean, self.norm._variance, self.norm.weight, self.norm.bias, True)"
    )
    inputs = "[np.random.randn(2, 8, 4, 4).astype('float32')]"
    row = check(
        file=write_model(tmp_path, forward, "self.norm = nn.BatchNorm2D(8)", inputs), candidate="onednn"
    )
    assert (row.status, "jit.save" in row.notes[0]) == ("pass", True), row.message


def test_a_module_that_never_trains_is_an_error_in_train_mode(tmp_path, check):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/serve.py").write_text(
        f"{PREAMBLE}net = paddle.jit.to_static(nn.GELU(), full_graph=True)\nnet.eval()\nnet(paddle.rand([4]))"
    )
    row = check(script="python -m tools.serve", mode="train")
    assert (row.status, "never ran a training graph" in row.message) == ("error", True), row.message


@pytest.mark.slow(ci=True)
def test_a_scripts_inner_gradient_is_checked_against_plain_kernels(tmp_path, check):
    (tmp_path / "slope.py").write_text(
        f"""{PREAMBLE}
@paddle.jit.to_static(full_graph=True)
def slope(x):
    return paddle.grad(paddle.pow(x, 0.0) + x * x, x)[0]

slope(paddle.to_tensor([0.0, 1.0], stop_gradient=False))
"""
    )
    row = check(script="slope.py")
    assert (row.status, row.mismatch.symptom) == ("mismatch", "nan"), row.message


@pytest.mark.slow(ci=True)
def test_a_gate_against_a_base_without_paddle_is_unresolved(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "empty"], check=True)
    speed = {"enabled": True, "rounds": 10, "min_relative_speed": 0.001}
    write_config(tmp_path, [{"name": "net", "file": write_model(tmp_path, "return F.gelu(x)")}], speed=speed)
    cinn_diff("run", "--out", "out", "--base-python", tmp_path / "empty/bin/python", cwd=tmp_path)
    assert rows_in(tmp_path / "out")["net"]["checks"]["speed"] == "unresolved"
    unfolded = re.sub(r"(?s)<details>.*?</details>", "", (tmp_path / "out/report.md").read_text())
    assert "Paddle could not be imported by" in unfolded
    assert "could not be checked" in unfolded


def test_a_window_that_cannot_run_with_unknown_sizes_is_tried_with_known_ones(tmp_path, job, task, plant):
    keys = {"batch_sizes": [4, 7], "dynamic": True, **plant(kind="unknown input", op="pd_op.tanh")}
    made = task(file=write_model(tmp_path, "return self.fc(x).tanh()"), **keys)
    with classified(job, made) as run:
        prober = run.captured.replays[0].prober
        last = prober.extractor.nodes[-1:]
        assert prober.probe(last).symptom == "crash"
        assert check_windows(prober, last).uncovered == set()


def test_a_long_row_reports_its_compiles(tmp_path, job, task, monkeypatch, capsys):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_COUNTS", 0)
    made = task(file=write_model(tmp_path, "return x.erf().asinh().cosh()"))
    with progress.show_progress([made]) as shown:
        monkeypatch.setattr(job, "plan", replace(job.plan, on_compile=shown.compiled))
        run_model(made, job)
    assert "- model: compile 1 done" in capsys.readouterr().err
