"""The code diff reads every kernel of a fusion. Real CINN does not run here."""

import json
import sys

import pytest

from cinn_diff.core.code.cinn_dumps import kernels
from tests.engine.support import STAND_INS, cinn_diff, write_config, write_model


def fusion(name="fn_scale_exp__81237_COND_", symbol="S0", last=1023, threads=1024):
    """Write two kernels in the layout of CINN's dumps."""
    ranges = {f"_FPA_{symbol}LE{last}ll_BPA_": 1, f"_FPA_{symbol}GT{last}ll_BPA_": threads}
    texts = (
        f"__global__\nvoid __launch_bounds__({block}) {name}{condition}__kernel(float* var_3, int {symbol})\n"
        f"{{\n  if ((i_7 < {symbol})) {{\n    var_3[i_7] = 0;\n  }};\n}}"
        for condition, block in ranges.items()
    )
    return f'\nextern "C" {{\n\n{"".join(texts)}\n\n}}\n'


def test_kernels_that_follow_each_other_on_one_line_are_each_read():
    assert [kernel.count("__global__") for kernel in kernels(fusion())] == [1, 1]


@pytest.mark.parametrize("change", [{"threads": 512}, {"last": 2047}], ids=["second kernel", "threshold"])
def test_a_change_to_any_kernel_or_its_range_shows(change):
    assert kernels(fusion(**change)) != kernels(fusion())


@pytest.mark.parametrize(
    "change", [{"name": "fn_scale_exp__99_COND_"}, {"name": "fn_scale_exp_4___COND_"}, {"symbol": "S12"}]
)
def test_hashes_counters_and_the_numbers_of_symbols_do_not_show(change):
    assert kernels(fusion(**change)) == kernels(fusion())


def test_a_kernel_that_was_cut_short_is_not_dropped():
    assert len(kernels(fusion()[:-20])) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "rows_changed"),
    [("STAND_IN_LARGE_BLOCK=1024", 0), ("STAND_IN_LARGE_BLOCK=512", 2), ("STAND_IN_LARGE_FROM=2048", 2)],
)
def test_a_run_reports_a_change_to_the_kernel_for_large_sizes(tmp_path, setting, rows_changed):
    base = tmp_path / "base-python"
    base.write_text(f'#!/bin/sh\n{setting} exec {sys.executable} "$@"\n')
    base.chmod(0o755)
    model = {"name": "net", "file": write_model(tmp_path, "return paddle.exp(x)"), "dynamic": True}
    model["batch_sizes"] = [2, 4]
    env = {"PYTHONPATH": STAND_INS, "STAND_IN_CINN": "healthy"}
    write_config(tmp_path, [model], candidate="cinn", env=env)
    done = cinn_diff("run", "--base-python", base, cwd=tmp_path, env={"CINN_DIFF_CACHE_DIR": str(tmp_path)})
    assert done.returncode == 0, done.stdout + done.stderr
    diff = json.loads((tmp_path / "cinn-diff-out/results.json").read_text())["base_diff"]
    assert diff["code_changed"] == rows_changed
    assert [change["after"] for change in diff["changes"]] == [2] * rows_changed
