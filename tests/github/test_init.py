"""What `cinn-diff init` writes, and this repository's own copy of it."""

import re
import shutil
import subprocess

import pytest
import yaml
from click.testing import CliRunner

from cinn_diff.cli.main import main
from cinn_diff.formats.config_file import load_config, parse_config
from tests.github.tools import ROOT, python_tool, tool

SOURCE = "paddle/cinn-diff@" + "5" * 40


def init(folder, *arguments):
    return CliRunner().invoke(main, ["init", str(folder), *arguments])


def workflows(folder):
    return {path.name: path.read_text() for path in sorted(folder.glob(".github/workflows/cinn-diff-*.yml"))}


@pytest.fixture(params=["a user's repository", "this repository"])
def repository(request, tmp_path):
    if request.param == "this repository":
        return ROOT
    assert init(tmp_path, "--source", SOURCE).exit_code == 0
    shutil.copy(ROOT / ".github" / "actionlint.yaml", tmp_path / ".github")
    (tmp_path / ".git").mkdir()
    return tmp_path


def test_this_repositorys_workflows_are_what_init_writes(tmp_path):
    init(tmp_path, "--source", "./")
    assert len(workflows(tmp_path)) == 5
    assert workflows(ROOT) == workflows(tmp_path), "delete them, and run: cinn-diff init --source ./"


def test_actionlint_passes(repository):
    command = [tool("actionlint"), "-shellcheck", tool("shellcheck")]
    done = subprocess.run(command, cwd=repository, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_zizmor_passes(repository):
    files = [*repository.glob(".github/workflows/*.yml"), *repository.glob("action.yml")]
    command = [python_tool("zizmor"), "--offline", "--strict-collection", *files]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_actions_are_pinned_and_no_expression_reaches_a_shell(repository):
    for path in [*repository.glob(".github/workflows/*.yml"), *repository.glob("action.yml")]:
        document = yaml.safe_load(path.read_text())
        jobs = document["jobs"].values() if "jobs" in document else [document["runs"]]
        for step in [step for job in jobs for step in job.get("steps", [job])]:
            assert "${{" not in step.get("run", ""), path
            assert "run" in step or re.fullmatch(r"\./.*|.+@[0-9a-f]{40}", step["uses"]), path


def test_whatever_runs_a_pull_requests_code_can_write_nothing_and_the_rest_checks_nothing_out(tmp_path):
    init(tmp_path, "--source", SOURCE)
    for name, text in workflows(tmp_path).items():
        document = yaml.safe_load(text)
        assert document["permissions"] == {}
        if name == "cinn-diff-measure.yml":
            assert "secrets." not in text
            assert all(
                "write" not in job.get("permissions", {}).values() for job in document["jobs"].values()
            )
        else:
            assert "actions/checkout" not in text and "self-hosted" not in text


def test_nothing_is_overwritten(tmp_path):
    first = init(tmp_path)
    assert workflows(tmp_path) == {} and "--source" in first.output
    (tmp_path / "cinn-diff.yml").write_text("mine")
    second = init(tmp_path, "--source", SOURCE)
    assert "kept" in second.output and len(workflows(tmp_path)) == 5
    before = workflows(tmp_path)
    init(tmp_path, "--source", "./other")
    assert (workflows(tmp_path), (tmp_path / "cinn-diff.yml").read_text()) == (before, "mine")


def test_the_options_reach_the_files(tmp_path):
    options = ["--candidate", "cinn", "--runner", "self-hosted, 4090", "--build-runner", "builder"]
    assert "Prefer a full commit SHA" in init(tmp_path, "--source", "paddle/cinn-diff@v1", *options).output
    jobs = yaml.safe_load(workflows(tmp_path)["cinn-diff-measure.yml"])["jobs"]
    assert (jobs["measure"]["runs-on"], jobs["build"]["runs-on"]) == (["self-hosted", "4090"], ["builder"])
    assert load_config(tmp_path / "cinn-diff.yml").candidate == "cinn"


def test_runner_labels_stay_text_whatever_yaml_would_make_of_them(tmp_path):
    labels = ["2024-13-45", "0x_", ":", "-", "---", "no", "1.10", "cuda:12", "显卡"]
    assert init(tmp_path, "--source", "./", "--runner", ",".join(labels)).exit_code == 0
    jobs = yaml.safe_load(workflows(tmp_path)["cinn-diff-measure.yml"])["jobs"]
    assert jobs["measure"]["runs-on"] == labels


def test_the_keys_that_the_config_shows_in_comments_are_valid(tmp_path):
    init(tmp_path)
    text = re.sub(r"(?m)^# (?=[a-z]+:|  )", "", (tmp_path / "cinn-diff.yml").read_text())
    config = parse_config(text.encode(), "cinn-diff.yml")
    assert config.paddle.wheel and config.automerge.mode == "remove-only"


@pytest.mark.parametrize(
    "option", [("--source", "cinn-diff"), ("--source", "a/b@c\nrun: x"), ("--runner", "a,,b")]
)
def test_a_wrong_option_writes_nothing(tmp_path, option):
    assert init(tmp_path, *option).exit_code == 2
    assert list(tmp_path.iterdir()) == []
