"""What a run is asked to do reaches every part of it. Each test goes through the real commands."""

import json
import sys

import pytest

from cinn_diff.cases.recipes import RECIPES
from tests.engine.support import STAND_INS, cinn_diff, rows_in, write_config, write_model

pytestmark = pytest.mark.slow
# With so many shards, each has only a few ops to compare with the base's.
SHARDS = 50
SHARD_OF_ABS = list(RECIPES).index("abs") % SHARDS + 1


def planted_python(folder, name, *faults):
    """This Paddle, with faults that every pipeline of the candidate's workers has."""
    (folder / f"{name}.json").write_text(json.dumps(faults))
    python = folder / name
    fault = f'[ -z "$CANDIDATE" ] || export PYTHONPATH={STAND_INS} PLANTED_FAULT={folder}/{name}.json'
    python.write_text(f'#!/bin/sh\n{fault}\nexec {sys.executable} "$@"\n')
    python.chmod(0o755)
    return python


def config(folder, models, **top):
    write_config(folder, models, candidate_env={"CANDIDATE": "1"}, **top)


def scaled(op, factor=1.5, **more):
    return {"kind": "scale", "op": f"pd_op.{op}", "factor": factor, **more}


def results_in(out):
    return json.loads((out / "results.json").read_text())


def test_the_nightly_graphs_get_the_known_failures(tmp_path):
    accepted = [{"op": "add", "reason": "accepted", "rows": ["net"], "places": 1}]
    (tmp_path / "known.yml").write_text(json.dumps(accepted))
    config(tmp_path, [{"name": "net", "builtin": "lenet"}], known_failures="known.yml")
    plan = {
        "config": "cinn-diff.yml",
        "origin": {"head": "0" * 40},
        "paddle": {"python": str(planted_python(tmp_path, "head", scaled("add")))},
        "exploration": {"seed": 0, "minutes": 1e-6},
    }
    done = cinn_diff("measure", "--plan", json.dumps(plan), "--explore", "--out", "out", cwd=tmp_path)
    assert (tmp_path / "out/results.json").exists(), done.stderr
    row = rows_in(tmp_path / "out")["explore"]
    faults = [row["first_failing_op"], *row["other_faults"]]
    assert {fault["known_reason"] for fault in faults if fault["op"] == "pd_op.add"} == {"accepted"}


def test_a_shard_whose_base_does_not_start_costs_its_own_ops_and_not_the_merge(tmp_path):
    models = [{"name": "net", "file": write_model(tmp_path, "return x.sin()")}]
    config(tmp_path, [*models, {"name": "touched", "ops": "changed", "cases_per_op": 2}], mode="eval")
    broken = tmp_path / "broken"
    broken.write_text("#!/bin/sh\nexit 1\n")
    broken.chmod(0o755)
    head, base = planted_python(tmp_path, "head", scaled("abs")), planted_python(tmp_path, "base")
    for number, python in ((SHARD_OF_ABS, base), (SHARD_OF_ABS % SHARDS + 1, broken)):
        options = ("--shard", f"{number}/{SHARDS}", "--python", head, "--base-python", python)
        cinn_diff("run", *options, "--out", python.name + "-out", cwd=tmp_path)
    done = cinn_diff("merge", "base-out", "broken-out", "--out", "out", cwd=tmp_path)
    assert done.returncode == 1, done.stderr
    touched = rows_in(tmp_path / "out")["touched"]
    assert touched["first_failing_op"]["op"] == "pd_op.abs"
    assert touched["checks"]["cases"] == "unresolved"
    assert {"op": "abs", "covered": True, "named": False} in results_in(tmp_path / "out")["coverage"][
        "changed"
    ]


@pytest.mark.parametrize("again", ["--failed", "--resume"])
def test_a_kept_row_keeps_its_code_diff(tmp_path, again):
    config(tmp_path, [{"name": "net", "file": write_model(tmp_path, "return x.tanh()")}])
    head, base = planted_python(tmp_path, "head", scaled("tanh", 1.000001)), planted_python(tmp_path, "base")
    command = ("run", "--out", "out", "--python", head, "--base-python", base)
    cache = {"CINN_DIFF_CACHE_DIR": str(tmp_path / "cache")}
    assert cinn_diff(*command, cwd=tmp_path, env=cache).returncode == 0
    summary = results_in(tmp_path / "out")["base_diff"]
    text = (tmp_path / "out/base.diff").read_text()
    assert summary["code_changed"] == 1
    assert cinn_diff(*command, again, cwd=tmp_path, env=cache).returncode == 0
    assert f"1 row came from the earlier run ({again})." in results_in(tmp_path / "out")["notes"]
    assert results_in(tmp_path / "out")["base_diff"] == summary
    assert (tmp_path / "out/base.diff").read_text() == text
