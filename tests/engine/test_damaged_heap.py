"""A write past the end of a block is the fault of the case that made it, on every run."""

import json
import os
import subprocess
import sys

import pytest

from cinn_diff.core.pipelines import Pipeline
from cinn_diff.runner.processes.worker_environment import HEAP_CHECKS, paddle_environment
from tests.engine.support import STAND_INS, cinn_diff, rows_in, write_config


@pytest.mark.slow
def test_the_case_that_damages_the_heap_is_named_and_its_pack_passes(tmp_path):
    planted = {"PYTHONPATH": STAND_INS, "PLANTED_FAULT": json.dumps({"kind": "overflow", "op": "pd_op.tanh"})}
    calls = [f'paddle.{op}(Tensor([4, 8],"float32"), )\n' for op in ("sin", "tanh", "cos", "exp")]
    (tmp_path / "calls.txt").write_text("".join(calls))
    write_config(tmp_path, [{"name": "calls", "calls": "calls.txt", "mode": "eval"}], candidate_env=planted)
    assert cinn_diff("run", "--out", "out", "--jobs", 1, cwd=tmp_path).returncode == 1

    row = rows_in(tmp_path / "out")["calls"]
    fault = row["first_failing_op"]
    assert fault["op"] == "pd_op.tanh"
    assert "free(): invalid pointer" in fault["message"]
    assert fault["repro"]
    assert row["other_faults"] == []
    assert row["cases"]["passed"] == 3


def test_fresh_memory_can_still_be_filled_under_the_checks(tmp_path):
    code = """
import numpy as np
from cinn_diff.worker.device import fresh_memory_holding
with fresh_memory_holding(7):
    print(np.empty(5000, "uint8")[2000])
"""
    pipeline = Pipeline("static").with_env(HEAP_CHECKS)
    env = paddle_environment(os.environ, pipeline, tmp_path)
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True).split()[-1] == "7"
