"""`recheck` passes only a whole fix, and never calls the machine's trouble a fault."""

import json
import shlex
import subprocess
import sys

import pytest

from tests.engine.support import STAND_INS, cinn_diff, write_config, write_model

WRONG_TANH = {"kind": "scale", "op": "pd_op.tanh", "factor": 1.5}
# Plants its fault under decomposition alone, as a faulty build has it.
HOOK = f"""
import os, sys
sys.path.append({STAND_INS!r})
import paddle, planted

matches = planted.matches
planted.matches = lambda op, spec: paddle.base.core._is_fwd_prim_enabled() and matches(op, spec)
planted.install()
"""


def interpreter(folder, name, **variables):
    """Return a script that runs this Python with more variables."""
    path = folder / name
    words = shlex.join([*(f"{key}={value}" for key, value in variables.items()), sys.executable])
    path.write_text(f'#!/bin/sh\nexec env {words} "$@"\n')
    path.chmod(0o755)
    return path


def faulty_build(folder, fault):
    site = folder / "site"
    site.mkdir(exist_ok=True)
    (site / "sitecustomize.py").write_text(HOOK)
    return interpreter(folder, "python", PYTHONPATH=site, PLANTED_FAULT=json.dumps(fault))


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """Give a run in which one fault shows at two places of one row, and in another row."""
    folder = tmp_path_factory.mktemp("run")
    inputs = "[np.random.randn(64, 96).astype('float32')]"
    models = [
        {"name": "two", "file": write_model(folder, "return x.tanh(), x[:32].tanh()", "pass", inputs, "two")},
        {"name": "one", "file": write_model(folder, "return x[:16].tanh()", "pass", inputs, "one")},
    ]
    write_config(folder, models)
    python = faulty_build(folder, WRONG_TANH)
    assert cinn_diff("run", "--out", "out", "--jobs", 1, "--python", python, cwd=folder).returncode == 1
    return folder / "out"


def recheck(out, python):
    return cinn_diff("recheck", out, "--python", python, cwd=out.parent)


@pytest.mark.slow(ci=True)
def test_a_whole_fix_passes(out):
    assert recheck(out, sys.executable).returncode == 0


@pytest.mark.parametrize("rows", [64, 32, 16])
@pytest.mark.slow(ci=True)
def test_a_fix_that_leaves_one_of_the_failing_shapes_wrong_fails(out, tmp_path, rows):
    assert recheck(out, faulty_build(tmp_path, WRONG_TANH | {"shape": [rows, 96]})).returncode == 1


@pytest.mark.slow(ci=True)
def test_a_fix_for_the_models_shapes_alone_fails_the_one_file_test(out, tmp_path):
    python = faulty_build(tmp_path, WRONG_TANH)
    with (tmp_path / "site/sitecustomize.py").open("a") as hook:
        hook.write("wrong = planted.matches\n")
        hook.write("planted.matches = lambda op, spec: wrong(op, spec) and op.result(0).shape[-1] != 96\n")
    assert recheck(out, python).returncode == 1


@pytest.mark.slow(ci=True)
def test_the_reproducer_runs_the_other_places_too(out, tmp_path):
    python = faulty_build(tmp_path, WRONG_TANH | {"shape": [16, 96]})
    done = subprocess.run([python, out / "two/repro.py"], capture_output=True, text=True)
    assert done.returncode == 1
    assert f"of {16 * 96} values differ" in done.stdout


@pytest.mark.slow(ci=True)
def test_an_interpreter_that_does_not_start_gives_no_verdict(out, tmp_path):
    done = recheck(out, interpreter(tmp_path, "python", PYTHONHOME=tmp_path / "gone"))
    assert done.returncode == 125
    assert "could not be imported" in done.stderr


@pytest.mark.slow
def test_a_full_gpu_gives_no_verdict(out, tmp_path):
    fault = {"kind": "raise", "op": "pd_op.tanh", "message": "Out of memory error on GPU 0."}
    assert recheck(out, faulty_build(tmp_path, fault)).returncode == 125


@pytest.mark.slow(ci=True)
def test_a_missing_cuda_toolkit_gives_no_verdict(out, tmp_path):
    logged = "\nE0101 00:00:00.0 1 multi_threading.cc:93] Cannot find cuda include path."
    fault = {"kind": "raise", "op": "pd_op.tanh", "message": logged}
    assert recheck(out, faulty_build(tmp_path, fault)).returncode == 125
