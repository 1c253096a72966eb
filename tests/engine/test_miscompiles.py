"""Real faults of Paddle 3.3.1's CPU compilers, through the real command."""

import json
import os
import shutil
import subprocess
import sys
import venv

import pytest

from cinn_diff.formats.results_file import read_results
from cinn_diff.report.pasted_block import pasted_block
from tests.engine.support import TRUTH, cinn_diff, miscompile, rows_in, write_config


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("miscompiles")
    write_config(folder, [{"name": name, **miscompile(name)} for name in TRUTH])
    done = cinn_diff("run", "--out", "out", cwd=folder)
    assert done.returncode == 1, done.stderr
    return folder / "out"


@pytest.mark.parametrize("name", TRUTH)
@pytest.mark.slow(ci=True)
def test_is_located_to_its_op_line_and_pass(out, name):
    truth, row = TRUTH[name], rows_in(out)[name]
    fault = row["first_failing_op"]
    assert row["status"] == ("crash" if truth["symptom"] == "crash" else "mismatch")
    assert (fault["symptom"], fault["pass"]) == (truth["symptom"], truth["culprit_pass"])
    assert fault["phase"] == ("backward" if truth["mode"] == "train" else "forward")
    assert fault["op"] in truth["ops"]
    assert fault["op"] in fault["slice"]
    assert len(fault["slice"]) <= 4
    file, line = fault["source"].split(":")
    assert file.endswith(f"{name}.py")
    assert truth["lines"][0] <= int(line) <= truth["lines"][1]
    assert row["other_faults"] == []
    # It is offered only after it has exited with 1.
    assert fault["repro"] == f"{name}/repro.py"


@pytest.mark.slow(ci=True)
def test_the_output_folder_holds_the_contract(out):
    results = json.loads((out / "results.json").read_text(), parse_constant=pytest.fail)
    assert (results["schema"], results["verdict"], results["partial"]) == (1, "fail", False)
    assert results["environment"]["device"] == "cpu"
    assert rows_in(out)["pir_conv_bn_nhwc"]["first_failing_op"]["layer"] == "Net/BatchNorm2D"
    assert "IR after conv2d_bn_fuse_pass" in (out / "report.html").read_text()
    assert (out / "junit.xml").read_text().count("<failure") == len(TRUTH)
    assert "conv2d_bn_fuse_pass" in (out / "pir_conv_bn_nhwc/ir/passes.ir").read_text()


def run_elsewhere(python, out, name, folder):
    moved = shutil.copytree(out / name, folder / "moved")
    return subprocess.run([python, moved / "repro.py"], cwd=folder, capture_output=True, text=True)


@pytest.mark.slow(ci=True)
def test_a_reproducer_prints_the_difference_with_only_paddle_installed(out, tmp_path, paddle_python):
    done = run_elsewhere(paddle_python("3.2.2"), out, "prim_inf_norm", tmp_path)
    assert done.returncode == 1, done.stdout + done.stderr
    assert "values differ" in done.stdout


@pytest.mark.slow(ci=True)
def test_a_reproducer_exits_with_1_on_a_segfault(out, tmp_path):
    done = run_elsewhere(sys.executable, out, "onednn_conv_leaky_relu", tmp_path)
    assert (done.returncode, "SIGSEGV" in done.stdout) == (1, True)


@pytest.mark.slow(ci=True)
def test_a_reproducer_exits_with_0_on_a_paddle_without_the_fault(out, tmp_path, paddle_python):
    done = run_elsewhere(paddle_python("3.2.2"), out, "onednn_nearest_upsample", tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow(ci=True)
def test_a_reproducer_exits_with_125_where_it_has_no_verdict(out, tmp_path):
    venv.create(tmp_path / "empty")
    assert run_elsewhere(tmp_path / "empty/bin/python", out, "prim_inf_norm", tmp_path).returncode == 125


@pytest.mark.slow
def test_failures_are_marked_new_or_pre_existing_against_the_base(tmp_path, paddle_python):
    names = ("onednn_nearest_upsample", "onednn_softplus_threshold")
    write_config(tmp_path, [{"name": name, **miscompile(name)} for name in names])
    cinn_diff("run", "--out", "out", "--base-python", paddle_python("3.2.2"), cwd=tmp_path)
    rows = rows_in(tmp_path / "out")
    assert [(rows[n]["on_base"], rows[n]["first_failing_op"]["on_base"]) for n in names] == [
        ("pass", "pass"),
        ("fail", "fail"),
    ]
    report = (tmp_path / "out/report.md").read_text().lower()
    assert "new in this pr" in report
    assert "fails on the base too" in report


def alone(out, name, folder):
    return shutil.copy(out / rows_in(out)[name]["first_failing_op"]["test"], folder)


def run_alone(python, out, name, folder, **variables):
    command = [python, alone(out, name, folder)]
    return subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)


@pytest.mark.parametrize("name", TRUTH)
@pytest.mark.slow(ci=True)
def test_gives_one_short_file_and_its_calls_in_the_comment(out, name):
    # It is offered only after it has failed in a process of its own.
    fault = rows_in(out)[name]["first_failing_op"]
    text = (out / fault["test"]).read_text()
    assert (len(text.splitlines()) <= 80, "cinn_diff" in text, ".npz" in text) == (True, False, False)
    block = block_of(out, name)
    assert block in (out / "report.md").read_text() and "assert" in block.splitlines()[-1]
    assert len(block.splitlines()) <= 30 and "_C_ops" not in block + text


def block_of(out, name):
    (row,) = (row for row in read_results(out / "results.json").models if row.name == name)
    return pasted_block(row.first_failing_op.code)


@pytest.mark.parametrize("name", ["onednn_nearest_upsample", "onednn_conv_leaky_relu", "prim_inf_norm"])
@pytest.mark.slow(ci=True)
def test_a_block_fails_when_pasted_and_passes_without_the_fault(out, tmp_path, paddle_python, name):
    (tmp_path / "pasted.py").write_text(block_of(out, name))

    def status(python, **variables):
        done = subprocess.run([python, "pasted.py"], cwd=tmp_path, env=os.environ | variables)
        return done.returncode

    assert status(sys.executable) != 0
    assert status(paddle_python("3.2.2"), FLAGS_prim_forward_blacklist="pd_op.p_norm") == 0


@pytest.mark.slow(ci=True)
def test_a_one_file_test_of_a_crash_fails_only_where_the_fault_is(out, tmp_path, paddle_python):
    failed = run_alone(sys.executable, out, "onednn_nearest_upsample", tmp_path)
    assert "ConvertPirAttribute2RuntimeAttribute" in failed.stderr
    assert run_alone(paddle_python("3.2.2"), out, "onednn_nearest_upsample", tmp_path).returncode == 0


@pytest.mark.slow(ci=True)
def test_a_one_file_test_fails_alone_and_obeys_the_shells_flags(out, tmp_path, paddle_python):
    python = paddle_python("3.2.2")
    assert "Not equal to tolerance" in run_alone(python, out, "prim_inf_norm", tmp_path).stderr
    done = run_alone(python, out, "prim_inf_norm", tmp_path, FLAGS_prim_forward_blacklist="pd_op.p_norm")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", [name for name in TRUTH if TRUTH[name]["fine_on"]])
@pytest.mark.slow(ci=True)
def test_a_one_file_test_passes_on_a_paddle_without_the_fault(out, tmp_path, paddle_python, name):
    has_weights = "EagerParamBase" in (out / rows_in(out)[name]["first_failing_op"]["test"]).read_text()
    for version in TRUTH[name]["fine_on"]:
        if version == "3.0.0" and TRUTH[name]["candidate"] != "prim" and not has_weights:
            # Its predictor cannot load a model without weights.
            continue
        done = run_alone(paddle_python(version), out, name, tmp_path)
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", TRUTH)
@pytest.mark.slow
def test_a_one_file_test_fails_as_a_model_file(out, tmp_path, check, name):
    row = check(**miscompile(name) | {"file": str(alone(out, name, tmp_path))})
    assert row.verdict == "fail"
    # The file calls the form of an op that overwrites nothing.
    assert {fault.op.rstrip("_") for fault in row.faults} & {op.rstrip("_") for op in TRUTH[name]["ops"]}
