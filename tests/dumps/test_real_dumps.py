import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from cinn_diff.cli.main import main
from cinn_diff.core.errors import CannotJudge
from cinn_diff.dumps.records import diff_dumps

CHANGED_OUTPUT = "leaky_relu_1.tmp_0"


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    root = tmp_path_factory.mktemp("dumps")
    subprocess.run([sys.executable, Path(__file__).with_name("write_dump.py"), root], check=True)
    return root


@pytest.fixture
def compare(tmp_path):
    def run(base, candidate, *options):
        out = tmp_path / "out"
        done = CliRunner().invoke(main, ["compare", str(base), str(candidate), "--out", str(out), *options])
        (row,) = json.loads((out / "results.json").read_text())["models"]
        return done.exit_code, row

    return run


def without_times(source, target):
    shutil.copytree(source, target)
    files = sorted((target / "saved_tensors").iterdir())
    random.Random(0).shuffle(files)
    for second, file in enumerate(files):
        os.utime(file, (second, second))
    return target


def test_two_equal_runs_pass_exactly(dumps, compare):
    status, row = compare(dumps / "base", dumps / "again", "--rtol", "0", "--atol", "0")
    assert (status, row["status"], row["max_abs_error"]) == (0, "pass", 0)
    assert row["tensors"] == len(list((dumps / "base" / "saved_tensors").iterdir()))
    assert "nothing shows that CINN ran" in row["notes"][0]
    assert diff_dumps(dumps / "base", dumps / "again" / "saved_tensors", 0, 0) == []


def test_the_op_from_which_two_runs_differ_is_named(dumps, compare):
    status, row = compare(dumps / "base", dumps / "changed")
    fault = row["first_failing_op"]
    assert (status, fault["op"], fault["phase"], row["other_faults"]) == (1, "leaky_relu", "forward", [])
    assert fault["mismatch"]["tensor"] == CHANGED_OUTPUT
    worst = fault["mismatch"]["worst"][0]
    assert float(worst["candidate"]) == pytest.approx(3 * float(worst["baseline"]), rel=1e-5)
    (record,) = diff_dumps(dumps / "base", dumps / "changed", 1e-3, 1e-3)
    assert record["event"]["cluster_output_diff_paddle_name"] == CHANGED_OUTPUT


def test_file_names_alone_find_it_and_say_that_the_order_is_uncertain(dumps, compare, tmp_path):
    _, row = compare(*(without_times(dumps / name, tmp_path / name) for name in ("base", "changed")))
    assert row["first_failing_op"]["mismatch"]["tensor"] == CHANGED_OUTPUT
    assert "order is uncertain" in row["message"]


def test_a_wide_tolerance_passes_and_still_gives_the_error(dumps, compare):
    status, row = compare(dumps / "base", dumps / "changed", "--atol", "10")
    assert status == 0 and 0.1 < row["max_abs_error"] < 10


def test_different_seeds_are_not_taken_for_a_wrong_op(dumps, compare):
    status, row = compare(dumps / "base", dumps / "reseeded")
    assert status == 1 and "same seed" in row["message"]


def test_no_op_is_blamed_for_weights_that_an_earlier_step_changed(dumps, compare):
    pair = dumps / "base, two steps", dumps / "changed, two steps"
    status, row = compare(*pair)
    assert (status, row["first_failing_op"]) == (1, None)
    assert "run one step" in row["message"]
    assert {record["type"] for record in diff_dumps(*pair, 0, 0)} == {"cluster_input_diff"}


def test_runs_that_never_took_a_step_do_not_pass(dumps):
    with pytest.raises(CannotJudge, match="only initial weights"):
        diff_dumps(dumps / "base, no step", dumps / "changed, no step", 0, 0)


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize(("damage", "kind"), [("delete", "tensor_missing"), ("truncate", "file_damaged")])
def test_a_lost_or_truncated_tensor_is_named_and_never_passes(
    dumps, compare, tmp_path, damage, kind, swapped
):
    copy = shutil.copytree(dumps / "again", tmp_path / "copy")
    victim = copy / "saved_tensors" / f"leaky_relu-output-{CHANGED_OUTPUT}"
    victim.unlink() if damage == "delete" else victim.write_bytes(victim.read_bytes()[:-4])
    pair = (copy, dumps / "base") if swapped else (dumps / "base", copy)
    status, row = compare(*pair)
    assert (status, row["status"]) == (2, "error")
    assert victim.name in row["message"]
    assert [record["type"] for record in diff_dumps(*pair, 0, 0)] == [kind]


def test_bad_arguments_replace_an_earlier_pass_with_the_reason(dumps, compare, tmp_path):
    (tmp_path / "empty").mkdir()
    for candidate, options, reason in [
        (tmp_path / "empty", [], "FLAGS_enable_pir_api=0"),
        (tmp_path / "absent", [], "is not a folder"),
        (dumps / "base", [], "the same dump"),
        (dumps / "again", ["--rtol", "-1"], "0 or more"),
        (dumps / "again", ["--atol", "nan"], "finite number"),
    ]:
        assert compare(dumps / "base", dumps / "again")[0] == 0
        status, row = compare(dumps / "base", candidate, *options)
        assert status == 2 and reason in row["message"]


def test_compare_imports_no_paddle(dumps, tmp_path):
    command = ["-X", "importtime", "-m", "cinn_diff", "compare", dumps / "base", dumps / "changed"]
    done = subprocess.run([sys.executable, *command, "--out", tmp_path], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 1 and "leaky_relu" in done.stdout
    assert "numpy" in imported and "paddle" not in imported
