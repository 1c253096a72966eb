"""What passes, what fails and what gets no verdict, on real Paddle."""

import signal

import pytest

from cinn_diff.core.compare.verdict import compare_whole
from cinn_diff.runner.processes.worker_client import Deadlines
from cinn_diff.runner.stages.run_task import run_model
from tests.engine.support import classified, write_model

pytestmark = pytest.mark.any_paddle
HEALTHY = "return F.softmax(F.gelu(self.fc(x)))"
# prim takes max(x) where it should take max(|x|).
INF_NORM = "paddle.linalg.norm({}, float('inf'), axis=1, keepdim=True)"


@pytest.mark.parametrize(
    ("keys", "tensors"),
    [
        ({"candidate": "prim"}, 1),
        ({"candidate": "prim", "mode": "train"}, 4),
        ({"candidate": "onednn"}, 1),
        ({"candidate": "passes", "passes": ["matmul_add_act_fuse_pass"]}, 1),
        ({"baseline": "prim", "candidate": "onednn"}, 1),
    ],
)
def test_a_healthy_model_passes_with_proof_that_the_compiler_worked(tmp_path, check, keys, tensors):
    row = check(file=write_model(tmp_path, HEALTHY), **keys)
    assert (row.status, row.tensors, row.probes) == ("pass", tensors, 0), row.message
    assert row.rewrites > 0
    assert row.max_abs_error < 1e-5


def test_a_pipeline_with_nothing_to_rewrite_passes_and_says_so(tmp_path, check):
    row = check(
        file=write_model(tmp_path, "return x.sin()"), candidate="passes", passes=["conv2d_bn_fuse_pass"]
    )
    assert (row.status, row.rewrites) == ("pass", 0)


def test_a_misspelt_pass_is_an_error_and_not_the_compilers_fault(tmp_path, check):
    row = check(file=write_model(tmp_path, HEALTHY), candidate="passes", passes=["conv2d_bn_fuse"])
    assert (row.status, "no PIR pass named conv2d_bn_fuse" in row.message) == ("error", True)


def test_updated_statistics_are_compared(tmp_path, check):
    row = check(
        file=write_model(tmp_path, "return self.norm(x)", "self.norm = nn.BatchNorm1D(8)"), mode="train"
    )
    # The output; the gradients of the input, the scale and the bias; the mean and the variance.
    assert (row.status, row.tensors) == ("pass", 6)


@pytest.mark.parametrize("candidate", ["prim", "onednn"])
def test_random_ops_give_both_sides_the_same_draws(tmp_path, check, candidate):
    forward = """
        h = F.dropout(self.fc(x), 0.3, training=True) + paddle.randn([4, 8])
        h = F.dropout(h, 0.5, axis=0, training=True) + F.dropout(h, 0.2, mode="downscale_in_infer")
        return F.softmax(h) * paddle.bernoulli(paddle.full([4, 8], 0.7))
    """
    row = check(
        file=write_model(tmp_path, forward),
        candidate=candidate,
        mode="eval" if candidate == "onednn" else "train",
    )
    assert row.status == "pass", row.message
    assert any("recorded draws" in note for note in row.notes)


def test_one_compile_with_unknown_dimensions_serves_every_size(tmp_path, job, task):
    rows = run_model(
        task(file=write_model(tmp_path, HEALTHY), batch_sizes=[4, 7, 1], dynamic=True, speed=True), job
    ).rows
    assert [(row.name, row.status, row.input_shapes, row.speed.compilations) for row in rows] == [
        ("model[batch=4]", "pass", [[4, 8]], 1),
        ("model[batch=7]", "pass", [[7, 8]], 0),
        ("model[batch=1]", "pass", [[1, 8]], 0),
    ]


def test_a_fault_that_needs_an_unknown_dimension_is_found_only_with_one(tmp_path, check_rows):
    model = write_model(tmp_path, "return paddle.stack([x[:4, :8], paddle.ones([4, 8])], -1)")
    keys = {"file": model, "shapes": [[4, 8], [5, 9]]}
    assert check_rows(**keys)[0].status == "pass"
    row = check_rows(**keys, dynamic=True)[0]
    assert (row.status, row.first_failing_op.op) == ("crash", "pd_op.stack")


def test_a_returned_value_that_is_also_read_later_is_not_overwritten(tmp_path, job, task):
    model = write_model(tmp_path, "a = x.sum(-1)\nb = a + x[:, 0]\nreturn a, b, x, a")
    with classified(job, task(file=model, mode="train")) as run:
        (replay,) = run.captured.replays
        assert (
            compare_whole(replay.prober, replay.runner.run_baseline(replay.extractor.whole())).status
            == "pass"
        )
        # Plain to_static does overwrite it.
        assert "run eagerly, on output 0" in run.result.message


@pytest.mark.parametrize("count", ["paddle.zeros([1])", "x[0].sum(keepdim=True)"])
def test_a_returned_value_is_read_after_the_ops_that_write_to_it(tmp_path, check, count):
    forward = (
        f"count = {count}\npaddle.increment(count, 2.0)\npaddle.increment(count)\nreturn count, x * count"
    )
    model = write_model(tmp_path, forward)
    assert check(file=model).status == "pass"


@pytest.mark.parametrize(
    ("forward", "init", "words"),
    [
        ("return x * float('nan')", "pass", "Nothing could be compared"),
        ("return x[:0]", "pass", "Nothing could be compared"),
        ("self.fc(x)", "pass", "Nothing could be compared"),
        ("return x * (1.0 if paddle.in_dynamic_mode() else 2.0)", "pass", "disagrees with the model itself"),
        ("raise ValueError('my mistake')", "pass", "my mistake"),
        ("return x", "import ctypes; ctypes.string_at(0)", "SIGSEGV"),
        ("return x", "raise SystemExit(0)", "could not be captured"),
    ],
)
def test_without_evidence_there_is_no_pass(tmp_path, check, forward, init, words):
    row = check(file=write_model(tmp_path, forward, init))
    assert (row.status, row.verdict) == ("error", "error")
    assert words in row.message


def test_amp_that_casts_nothing_is_an_error(tmp_path, check):
    row = check(file=write_model(tmp_path, HEALTHY), amp=True, device="cpu")
    assert (row.status, "no half-precision op" in row.message) == ("error", True)


@pytest.mark.parametrize(("dtype", "one_ulp"), [("float16", 2**-10), ("bfloat16", 2**-7)])
def test_a_half_precision_op_may_be_off_by_its_rounding_only(tmp_path, check, plant, dtype, one_ulp):
    inputs = f"[paddle.randn([32, 8]).astype('{dtype}')]"
    model = write_model(tmp_path, "return (x * 3.0).transpose([1, 0])", inputs=inputs)
    close = check(file=model, **plant(kind="scale", op="pd_op.transpose", factor=1 + one_ulp))
    assert close.status == "pass", close.message
    assert close.max_rel_error > one_ulp / 2
    far = check(file=model, **plant(kind="scale", op="pd_op.transpose", factor=1 + 8 * one_ulp))
    assert far.status == "mismatch"
    assert far.first_failing_op.op == "pd_op.transpose"


def test_the_reported_tolerance_is_the_least_that_passes(tmp_path, check):
    model = write_model(tmp_path, f"return x + 0.01 * {INF_NORM.format('x')}")
    enough = check(file=model).mismatch.passing_tolerance
    assert check(file=model, tolerance={"float32": {"rtol": enough, "atol": enough}}).status == "pass"
    assert check(file=model, tolerance={"rtol": enough * 0.85, "atol": enough * 0.85}).status == "mismatch"


def test_tiny_outputs_do_not_hide_a_fault(tmp_path, check):
    row = check(file=write_model(tmp_path, f"return {INF_NORM.format('x')} * 1e-8"))
    assert (row.status, row.first_failing_op.op) == ("mismatch", "pd_op.p_norm")
    assert row.max_abs_error < 1e-7


def test_a_wrong_op_that_the_model_damps_still_fails(tmp_path, check):
    model = write_model(tmp_path, f"return x + 5e-4 * {INF_NORM.format('x')}")
    row = check(file=model)
    assert (row.status, row.first_failing_op.op) == ("mismatch", "pd_op.p_norm")
    assert check(file=model, noise=False).status == "pass"


CANCELLING = "h = x\nfor norm in self.norms:\n    h = F.gelu(norm(self.fc(h)))\nreturn h"


def test_a_gradient_that_cancels_is_noise_with_its_figures(tmp_path, check):
    model = write_model(
        tmp_path, CANCELLING, "self.norms = nn.LayerList(nn.BatchNorm1D(8) for _ in range(3))"
    )
    row = check(file=model, mode="train")
    assert (row.status, row.noise.worst_tensor) == ("noise", "gradient of fc.bias")
    assert 0 < row.noise.ratio <= row.noise.limit
    assert (row.noise.ops, row.noise.windows) == (12, 1)
    assert check(file=model, mode="train", noise=False).status == "mismatch"


def test_wrong_running_statistics_fail_although_outputs_and_gradients_agree(tmp_path, check):
    # Under prim, the second use of a batch norm starts from the statistics that the first one replaced.
    model = write_model(tmp_path, "return self.norm(self.norm(x).sin() + 1)", "self.norm = nn.BatchNorm1D(8)")
    row = check(file=model, mode="train")
    assert (row.status, row.first_failing_op.op) == ("mismatch", "pd_op.batch_norm_")
    assert row.mismatch.tensor.startswith("updated norm._")


def test_a_candidate_that_varies_is_unstable(tmp_path, check, plant):
    model = write_model(tmp_path, HEALTHY)
    row = check(file=model, known_failure={"op": "gelu"}, **plant(kind="unsteady", op="pd_op.gelu"))
    assert (row.status, row.first_failing_op.op, row.verdict) == ("unstable", "pd_op.gelu", "fail")
    row = check(
        file=model, known_failure={"op": "gelu", "unstable": True}, **plant(kind="unsteady", op="pd_op.gelu")
    )
    assert (row.status, row.verdict) == ("unstable", "pass")


def test_a_crash_that_does_not_repeat_is_unstable(tmp_path, check, plant):
    fault = plant(kind="once", op="pd_op.gelu", marker=str(tmp_path / "crashed"), signal=int(signal.SIGSEGV))
    row = check(file=write_model(tmp_path, HEALTHY), **fault)
    assert (row.status, row.verdict, "SIGSEGV" in row.message) == ("unstable", "fail", True)


# What the plain argmax of a scalar raises by chance, because it reads stale memory.
STALE_SHAPE = (
    "InvalidArgumentError: The element num of the argmin/argmax input at axis is 94725, is too large "
    "(at /paddle/paddle/phi/infermeta/unary.cc:334) [operator < run_program > error]"
)


@pytest.mark.parametrize(("times", "status"), [(1, "unstable"), (1000, "crash")])
def test_a_shape_check_that_fails_only_for_the_candidate_is_no_pass(tmp_path, check, plant, times, status):
    marker = str(tmp_path / "builds")
    fault = plant(kind="at_first", op="pd_op.gelu", marker=marker, times=times, message=STALE_SHAPE)
    assert check(file=write_model(tmp_path, HEALTHY), **fault).status == status


def test_a_shape_check_that_the_baseline_fails_only_among_other_ops_is_not_the_candidates_fault(
    tmp_path, check, plant
):
    forward = "return paddle.argmax(x, axis=-1, dtype='int32')"
    model = write_model(tmp_path, forward, "pass", "[np.array(1.5, 'float32')]")
    marker = str(tmp_path / "builds")
    fault = plant(kind="at_first", op="pd_op.argmax", marker=marker, times=1000, message=STALE_SHAPE)
    row = check(file=model, **fault)
    assert (row.status, "The element num of the argmin/argmax" in row.message) == ("error", True)


@pytest.mark.slow(ci=True)
def test_a_crash_whose_handler_deadlocks_is_a_crash(tmp_path, check, plant):
    model = write_model(tmp_path, "return x.sin()")
    row = check(file=model, timeout={"compile": 60}, budget=1e-9, **plant(kind="deadlock", op="pd_op.sin"))
    assert (row.status, "SIGABRT" in row.message) == ("crash", True)


@pytest.mark.slow
def test_running_has_a_deadline_of_its_own(tmp_path, check, plant):
    model = write_model(tmp_path, "return x.sin()")
    row = check(file=model, timeout={"run": 3}, budget=1e-9, **plant(kind="spin", op="pd_op.sin"))
    assert (row.status, row.message) == ("timeout", "No result after 3 s of running (timeout.run).")


def test_backward_through_while_names_the_way_out(tmp_path, check):
    forward = (
        "h = self.fc(x)\ni = paddle.zeros([], 'int64')\nwhile i < 3:\n    h = h.tanh()\n    i += 1\nreturn h"
    )
    model = write_model(tmp_path, forward)
    assert check(file=model).status == "pass"
    row = check(file=model, mode="train")
    assert (row.status, "Use mode: eval" in row.message) == ("error", True)


def test_sparse_gradients_are_compared_as_dense_ones(tmp_path, check):
    model = write_model(
        tmp_path,
        "return F.gelu(self.table(x))",
        "self.table = nn.Embedding(9, 4, sparse=True)",
        "[np.array([1, 5, 1])]",
    )
    row = check(file=model, mode="train")
    assert (row.status, row.tensors) == ("pass", 2), row.message


def test_a_first_run_gets_the_time_that_a_long_program_needs_for_its_set_up():
    """3,000 decomposed ops were built in 0.68 s and set up in 17.3."""
    deadlines = Deadlines(compile=600, run=6)
    assert deadlines.set_up(0.68) > 3 * 17.3
    assert deadlines.set_up(0.05) < 2
    assert deadlines.set_up(60) == 600


def test_memory_that_the_baseline_leaves_uninitialised_is_not_the_candidates_fault(tmp_path, job, task):
    """The plain gradient of `max` writes nothing for six axes. With zeros there, eager mode agrees."""
    inputs = "[np.random.randn(4, 3, 4, 2, 3, 2).astype('float32')]"
    model = write_model(tmp_path, "return x.max(axis=[0, 1, 2, 3, 5])", inputs=inputs)
    made = task(file=model, mode="train", env={"MALLOC_PERTURB_": "255"})
    with classified(job, made) as run:
        row = run.result
        (first,) = run.captured.replays
        # Windows and searches go by probes, which must not blame the candidate either.
        assert first.prober.probe(first.extractor.nodes).outcome == "unusable"
    assert (row.status, row.faults) == ("error", [])
    assert "baseline's gradient of input 0 is uninitialised memory" in row.message


def test_an_optional_result_that_an_op_does_not_give_is_not_compared(tmp_path, check):
    absent = "paddle.to_tensor([]) if paddle.in_dynamic_mode() else paddle.pir.fake_value()"
    # This norm has no weight and no bias, and Paddle's absent operands equal its absent results.
    normed = "paddle.nn.functional.layer_norm(self.fc(x), self.fc.bias.shape)"
    row = check(file=write_model(tmp_path, f"return {normed}, {absent}"))
    assert (row.verdict, "not dense tensors" in " ".join(row.notes)) == ("pass", True), row.message
