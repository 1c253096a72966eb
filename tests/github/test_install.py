"""The build and measure steps, which get hold of the Paddle under test."""

import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from cinn_diff.cli.main import main
from cinn_diff.formats.results_file import read_results
from cinn_diff.github.measure.install import fresh_paddle
from cinn_diff.github.measure.planning import Install
from tests.github import wheels
from tests.github.models import HEALTHY, write_files
from tests.github.tools import offline_uv, python_tool
from tests.github.world import config_text


@pytest.fixture
def runner(tmp_path, monkeypatch):
    """Return a checkout on a runner that can install only from the downloaded wheels."""
    python_tool("uv")
    for name, value in offline_uv(tmp_path).items():
        monkeypatch.setenv(name, value)
    config = config_text(speed=False, models=[{"name": "small", "file": "small.py"}])
    monkeypatch.chdir(write_files(tmp_path / "checkout", {"cinn-diff.yml": config, "small.py": HEALTHY}))
    return tmp_path / "checkout"


def step(name, paddle, *arguments, env=None, **plan):
    plan = {"config": "cinn-diff.yml", "origin": {"head": "a" * 40, "source": "s"}, "paddle": paddle, **plan}
    return CliRunner().invoke(
        main, [name, *arguments], env={"CINN_DIFF_PLAN": json.dumps(plan), **(env or {})}
    )


def test_the_build_starts_from_an_empty_folder_and_sees_no_token(runner):
    write_files(runner, {"cinn-diff-wheel/yesterday.whl": ""})
    command = 'env > "$WHEEL_DIR/today.whl"'
    assert step("build", {"build": command}, env={"GITHUB_TOKEN": "ghs_secret"}).exit_code == 0
    (built,) = (runner / "cinn-diff-wheel").iterdir()
    assert built.name == "today.whl" and "ghs_secret" not in built.read_text()


@pytest.mark.parametrize(
    ("name", "paddle", "words"),
    [
        ("build", {"build": 'false | cat; touch "$WHEEL_DIR/a.whl"'}, "exited with status 1"),
        ("build", {"build": "true"}, "exactly one .whl"),
        ("measure", {"artifact": "wheel"}, "exactly one .whl"),
        ("measure", {"python": "no-such-python"}, "Set paddle.python"),
        ("measure", {"wheel": 7}, "not a plan"),
    ],
)
def test_a_failed_step_leaves_its_reason_and_no_results(runner, name, paddle, words):
    if name == "measure":
        write_files(runner, {"cinn-diff-out/results.json": "from an earlier run"})
    assert step(name, paddle).exit_code == 2
    assert [path.name for path in (runner / "cinn-diff-out").iterdir()] == ["problem.txt"]
    assert words in (runner / "cinn-diff-out" / "problem.txt").read_text()


def test_the_installers_errors_lose_their_secrets(runner, world, monkeypatch):
    monkeypatch.setenv("MIRROR_TOKEN", "made-up-4711")
    failed = step("measure", {"wheel": f"{world.server.url}/blobs/made-up-4711/{wheels.NAME}"})
    assert "[$MIRROR_TOKEN]" in failed.output
    assert "made-up-4711" not in failed.output + (runner / "cinn-diff-out" / "problem.txt").read_text()


def test_a_wheel_that_does_not_install_never_falls_back_to_the_runners_paddle(runner, world):
    world.hub.blobs[wheels.NAME] = b"half a wheel"
    failed = step("measure", {"wheel": f"{world.server.url}/blobs/{wheels.NAME}"})
    assert failed.exit_code == 2 and "could not be installed" in failed.output
    assert not (runner / "cinn-diff-out" / "results.json").exists()


def test_a_wheel_of_the_same_name_is_never_taken_from_a_cache(runner, world, tmp_path):
    for commit in ("1111111", "2222222"):
        world.hub.blobs[wheels.NAME] = wheels.wheel(commit)
        python = fresh_paddle(f"{world.server.url}/blobs/{wheels.NAME}", Install(), tmp_path / commit)
        source = "import paddle_under_test as stamp; print(open(stamp.__file__).read())"
        assert (
            commit
            in subprocess.run([python, "-c", source], capture_output=True, text=True, check=True).stdout
        )


@pytest.mark.slow(ci=True)
def test_the_wheel_is_what_runs(runner):
    write_files(runner, {f"cinn-diff-wheel/dist/{wheels.NAME}": wheels.wheel("b" * 40)})
    paddle = {"artifact": "wheel"}
    done = step("measure", paddle, overrides={"rtol": 0.25}, changed_ops=["gelu", "lerp"])
    assert done.exit_code == 0, done.output
    results = read_results(runner / "cinn-diff-out" / "results.json")
    assert (results.environment.commit[:7], results.origin) == ("b" * 7, {"head": "a" * 40, "source": "s"})
    assert [(changed.op, changed.covered) for changed in results.coverage.changed] == [
        ("gelu", True),
        ("lerp", False),
    ]
    assert results.overrides == {"rtol": "0.25"}


@pytest.mark.parametrize(("release", "key"), [(False, "paddle.base"), (True, "release.previous")])
def test_a_base_that_does_not_install_leaves_no_results(runner, world, release, key):
    paddle = {"python": sys.executable, "base": f"{world.server.url}/blobs/{wheels.NAME}"}
    assert step("measure", paddle, release=release).exit_code == 2
    assert [path.name for path in (runner / "cinn-diff-out").iterdir()] == ["problem.txt"]
    assert f"The Paddle of {key} is missing" in (runner / "cinn-diff-out" / "problem.txt").read_text()


def test_a_shard_without_a_model_succeeds(runner):
    assert step("measure", {"python": sys.executable}, "--shard", "2", shards=2).exit_code == 0
