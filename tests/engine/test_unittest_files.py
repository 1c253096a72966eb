"""A unittest file is taken as it is, and `run` takes files with no config."""

import pytest

from cinn_diff.core.errors import CannotJudge
from cinn_diff.runner.planning.file_kinds import holds_unit_tests, source_of
from tests.engine.support import cinn_diff, rows_in, write_model, write_training_script

TESTS = """import unittest

import numpy as np
import paddle
from beside import SHIFT

def compiled(function):
    return paddle.jit.to_static(function, input_spec=[paddle.static.InputSpec([-1, 8])], full_graph=True)

def softmax(x):
    return paddle.nn.functional.softmax(x)

def norm(x):
    return paddle.linalg.norm(x - SHIFT, float("inf"), axis=1)

class TestOps(unittest.TestCase):
    def setUp(self):
        self.x = paddle.rand([3, 8])

    def test_own_assertion_fails(self):
        np.testing.assert_allclose(compiled(softmax)(self.x), 0)
        self.assertEqual(1, 2)

    def test_wrong(self):
        compiled(norm)(self.x)

    def test_compiles_nothing(self):
        softmax(self.x)

    def test_raises_first(self):
        raise KeyError("no data")

    @unittest.skip("needs a GPU")
    def test_skipped(self):
        compiled(softmax)(self.x)
"""


@pytest.fixture
def tests_file(tmp_path):
    (tmp_path / "beside.py").write_text("SHIFT = 0.9\n")
    (tmp_path / "test_ops.py").write_text(TESTS)
    return tmp_path / "test_ops.py"


def test_each_test_that_compiles_fails_or_skips_is_a_row(check_rows, tests_file):
    rows = {row.name.rpartition(".")[2].rstrip("]"): row for row in check_rows(file=str(tests_file))}
    assert {name: row.status for name, row in rows.items()} == {
        "test_own_assertion_fails": "pass",
        "test_wrong": "mismatch",
        "test_raises_first": "error",
        "test_skipped": "skipped",
    }
    assert rows["test_wrong"].first_failing_op.op == "pd_op.p_norm"
    assert "no data" in rows["test_raises_first"].message


def test_a_test_with_too_few_input_specs_is_an_error_that_names_the_fix(check_rows, tests_file):
    imports = TESTS.partition("class TestOps")[0]
    tests_file.write_text(
        f"{imports}def add(x, y):\n"
        "    return x + y\n"
        "class TestAdd(unittest.TestCase):\n"
        "    def test_add(self):\n"
        "        compiled(add)(paddle.rand([3, 8]), paddle.rand([3, 8]))\n"
    )
    (row,) = check_rows(file=str(tests_file))
    assert row.status == "error"
    assert "Give input_spec one entry for each tensor." in row.message


def test_sizes_for_a_unittest_file_are_refused(task, tests_file):
    with pytest.raises(CannotJudge, match="Remove `shapes` and `batch_sizes`"):
        task(file=str(tests_file), batch_sizes=[2, 3])


def test_the_three_kinds_of_file_are_recognised(tmp_path, tests_file):
    model = tmp_path / write_model(tmp_path, "return x")
    assert source_of(model).key == "file"
    assert not holds_unit_tests(model)
    assert source_of(tests_file).key == "file"
    assert holds_unit_tests(tests_file)
    assert source_of(tmp_path / write_training_script(tmp_path)).key == "script"
    with pytest.raises(CannotJudge, match=r"a model file.*a unittest file.*a script"):
        source_of(tmp_path / "beside.py")


@pytest.mark.slow
def test_run_needs_no_config_and_reruns_only_the_tests_that_failed(tmp_path, tests_file):
    model = write_model(tmp_path, "return F.softmax(self.fc(x))")
    command = ("run", model, tests_file.name, "--out", "out")
    assert cinn_diff(*command, cwd=tmp_path).returncode == 1
    first = rows_in(tmp_path / "out")
    assert first["model"]["status"] == "pass"
    assert len(first) == 5

    assert cinn_diff(*command, "--failed", cwd=tmp_path).returncode == 1
    second = rows_in(tmp_path / "out")
    assert {name: row["status"] for name, row in second.items()} == {
        name: row["status"] for name, row in first.items()
    }
    assert second["model"]["seconds"] == first["model"]["seconds"]
