"""A reproducer carries the files that a replay imports, and no others."""

import os
import subprocess
import sys

import pytest

from tests.engine.support import cinn_diff, miscompile, write_config


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param("prim_inf_norm", marks=pytest.mark.slow),
        pytest.param("onednn_softplus_threshold", marks=pytest.mark.slow(ci=True)),
    ],
)
def test_a_reproducer_runs_alone_and_imports_every_file_that_it_carries(tmp_path, fault):
    write_config(tmp_path, [{"name": "model", **miscompile(fault)}])
    cinn_diff("run", "--out", "out", cwd=tmp_path)
    folder = (tmp_path / "out/model").rename(tmp_path / "elsewhere")
    kit = folder / "repro_data/cinn_diff"

    # Python leaves a cached file for each module that one of the reproducer's processes imports.
    caching = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    done = subprocess.run([sys.executable, folder / "repro.py"], env=caching, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    assert "values differ" in done.stdout

    carried = {file.with_suffix("") for file in kit.rglob("*.py")}
    imported = {file.parent.parent / file.name.partition(".")[0] for file in kit.rglob("*.pyc")}
    assert carried - imported == {kit / "worker/boot"}
    assert not (kit / "worker/capture").exists()
