"""The package as users get it: in a fresh environment, outside the checkout, with no Paddle."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from cinn_diff.github.setup.workflow_files import NAMES
from tests.dumps.handmade import write
from tests.github.large_report import finished_run, publish_in_a_process
from tests.github.tools import offline_uv, python_tool, source_copy


@pytest.mark.parametrize(
    "route",
    [pytest.param("wheel", marks=pytest.mark.slow(ci=True)), pytest.param("git", marks=pytest.mark.slow)],
)
def test_init_run_compare_publish_the_sweep_and_reconcile_work_once_installed(tmp_path, world, route):
    uv = python_tool("uv")
    env = tmp_path / "env"
    project = tmp_path / "a project"
    project.mkdir()

    def run(*command, cwd=project, status=0, job=None):
        variables = os.environ | offline_uv(tmp_path) | (job or {})
        done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    source = source_copy(tmp_path / "source")
    if route == "wheel":
        run(uv, "build", "--wheel", "--python", sys.executable, "--out-dir", tmp_path / "dist", source)
        (package,) = (tmp_path / "dist").glob("*.whl")
    else:
        run("git", "init", cwd=source)
        run("git", "add", ".", cwd=source)
        run(
            "git",
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.com",
            "commit",
            "-m",
            "copy",
            cwd=source,
        )
        package = f"git+{source.as_uri()}"
    run(uv, "venv", "--python", sys.executable, env)
    run(uv, "pip", "install", "--python", env, package)
    shutil.rmtree(source)
    cinn_diff = env / "bin" / "cinn-diff"

    run(cinn_diff, "init", "--source", "paddle/cinn-diff@" + "5" * 40)
    assert len(list((project / ".github" / "workflows").iterdir())) == len(NAMES)
    assert "has no Paddle" in " ".join(run(cinn_diff, "run", status=2).split())
    config = project / "cinn-diff.yml"
    config.write_text(config.read_text().replace("models:\n", "models:\n  - {name: sweep, ops: [sin]}\n"))
    run(cinn_diff, "run", "--python", sys.executable, "--out", "out")
    results = json.loads((project / "out" / "results.json").read_text())
    assert results["verdict"] == "pass" and results["models"][0]["cases"]["passed"] > 0
    shown = run(cinn_diff, "demo", "--python", sys.executable)
    assert "| ❌ `max_norm` |" in shown and "| ✅ `lenet` |" in shown
    assert len(list(env.glob("lib/*/site-packages/cinn_diff/formats/*.schema.json"))) == 2

    dumps = [write(tmp_path / f"dump{y}", {"exp-input-x": 1, "exp-output-y": y}) for y in (2, 3)]
    assert "exp" in run(cinn_diff, "compare", *dumps, status=1)
    pull = finished_run(world)
    publish_in_a_process(world, pull, env / "bin" / "python")
    assert pull.labels == {"automerge"}
    world.hub.add_comment(pull, "writer", "/cinn-diff hold")
    assert "To update: 1." in run(cinn_diff, "reconcile", job=world.variables("reconcile", "schedule", {}))
