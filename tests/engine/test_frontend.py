"""CINN's front end, which really runs here."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.engine.support import STAND_INS, cinn_diff, rows_in, write_model

TWO_SIZES = {"candidate": "frontend", "dynamic": True, "batch_sizes": [4, 6]}


def broken(stage, **more):
    return {"candidate_env": {"PYTHONPATH": f"{STAND_INS}/stages", "BROKEN_STAGE": stage, **more}}


@pytest.mark.parametrize(
    ("name", "op", "says"),
    [
        (
            "reversed_sequence",
            "pd_op.strided_slice",
            "which is [2,2147483642,4] for S0=5, but it is [2,5,4].",
        ),
        ("mask_adds_heads", "pd_op.masked_fill", "is inferred as [4,4], but it is [3,4,4]."),
    ],
)
@pytest.mark.slow(ci=True)
def test_a_real_fault_of_shape_inference_is_reported_and_its_test_fails(tmp_path, name, op, says):
    shutil.copytree(Path(__file__).with_name("shape_faults") / name, tmp_path, dirs_exist_ok=True)
    done = cinn_diff("run", "--out", "out", cwd=tmp_path)
    fault = next(iter(rows_in(tmp_path / "out").values()))["first_failing_op"]
    assert (done.returncode, fault["slice"], fault["symptom"]) == (1, [op], "inferred_shape")
    assert (fault["stage"], says in fault["message"]) == ("shape inference", True)
    test = subprocess.run([sys.executable, tmp_path / "out" / fault["test"]], capture_output=True, text=True)
    assert f"WrongShape: {op}" in test.stderr


@pytest.mark.any_paddle
@pytest.mark.slow(ci=True)
def test_sizes_that_depend_on_values_or_on_each_other_raise_no_alarm(tmp_path, check_rows):
    forward = """
        h = F.layer_norm(self.fc(x), [8])
        rows = paddle.concat([h, h[1:]]).reshape([-1, 4])
        top, places = paddle.topk(rows, 2)
        return F.softmax(top), places, paddle.masked_select(h, x > 0), paddle.split(rows, 2, axis=1)[1]
    """
    rows = check_rows(file=write_model(tmp_path, forward), mode="train", **TWO_SIZES)
    assert [(row.status, row.notes) for row in rows] == [("pass", [])] * 2


@pytest.mark.slow(ci=True)
def test_integers_that_a_later_op_overwrites_raise_no_alarm(tmp_path, check_rows):
    forward = """
        rows = paddle.zeros([2], "int64")
        rows[1] = 3
        return self.fc(x)[rows]
    """
    (row,) = check_rows(file=write_model(tmp_path, forward), candidate="frontend")
    assert (row.status, row.notes) == ("pass", [])


@pytest.mark.any_paddle
@pytest.mark.parametrize("mode", ["eval", "train"])
@pytest.mark.slow(ci=True)
def test_an_assert_on_an_unknown_size_raises_no_alarm(tmp_path, check_rows, mode):
    model = write_model(tmp_path, "assert x.shape[0] > 1\nreturn self.fc(x)")
    rows = check_rows(file=model, mode=mode, **TWO_SIZES)
    assert [(row.status, row.notes) for row in rows] == [("pass", [])] * 2


@pytest.mark.slow(ci=True)
def test_a_program_without_tensors_is_no_crash(tmp_path, check_rows):
    (row,) = check_rows(file=write_model(tmp_path, "return 2"), candidate="frontend")
    assert row.status == "error" and "Nothing could be compared" in row.message


@pytest.mark.slow(ci=True)
def test_a_build_is_checked_again_at_each_size(tmp_path, check_rows):
    model = write_model(tmp_path, "return paddle.concat([x.exp(), x[:1]])")
    rows = check_rows(file=model, **TWO_SIZES, **broken("printing", RENAMED="Add(S0, 1)>5"))
    assert [[fault.symptom for fault in row.faults] for row in rows] == [[], ["inferred_shape"]]


@pytest.mark.slow(ci=True)
def test_an_op_on_which_inference_raises_is_a_fault(tmp_path, check_rows):
    inputs = "[np.zeros((2, 1), 'int64')]"
    model = write_model(tmp_path, "return paddle.gather_nd(self.fc.weight, x).exp()", inputs=inputs)
    row, _ = check_rows(file=model, candidate="frontend", dynamic=True, shapes=[[2, 1], [3, 2]])
    assert (row.first_failing_op.op, row.first_failing_op.symptom) == ("pd_op.gather_nd", "inferred_shape")
    assert "Shape inference raised" in row.message


@pytest.mark.slow(ci=True)
def test_an_expression_that_cannot_be_read_is_said_and_is_no_agreement(tmp_path, check_rows):
    model = write_model(tmp_path, "return paddle.concat([x.exp(), x[:1]])")
    row, _ = check_rows(file=model, **TWO_SIZES, **broken("printing", RENAMED="Add>Plus"))
    assert any("were not checked, because their expressions could not be read" in note for note in row.notes)
    row, _ = check_rows(file=model, **TWO_SIZES, **broken("printing", RENAMED="shape[>shape[?"))
    assert (row.status, "could check no shape" in row.message) == ("error", True)


@pytest.mark.parametrize("additions", [0, 60])
@pytest.mark.slow(ci=True)
def test_a_shape_check_that_plain_kernels_stop_is_no_agreement(tmp_path, check_rows, additions):
    model = write_model(tmp_path, f"return sum([x / 64] * {additions}, x).sinh()")
    (row,) = check_rows(file=model, candidate="frontend", **broken("plain kernels", REFUSAL="stale memory"))
    assert row.status == "error" and "stale memory" in row.message


@pytest.mark.parametrize("stage", ["auto-recompute", "CSE", "shape inference"])
@pytest.mark.slow
def test_the_failing_stage_is_named(tmp_path, diagnose, stage):
    row = diagnose(
        file=write_model(tmp_path, "return x.exp()"), candidate="frontend", mode="train", **broken(stage)
    )
    assert (row.first_failing_op.op, row.first_failing_op.stage) == ("pd_op.exp", stage)
