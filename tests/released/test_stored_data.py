"""What a released cinn-diff stored keeps opening, whole. Each folder here is named after the commit that
wrote its files, and is never edited."""

import base64
import json
import shlex
import shutil
import zlib
from pathlib import Path

import click
import pytest
import yaml
from click.testing import CliRunner

from cinn_diff.cli.main import main
from cinn_diff.formats.config_file import load_config
from cinn_diff.formats.known_failures_file import parse_known_failures
from cinn_diff.formats.results_file import read_results, write_results
from cinn_diff.github.nightly import night_issue
from cinn_diff.github.pull import state
from cinn_diff.github.pull.packing import unpack
from cinn_diff.runner.artifacts.reproduce import reproduce
from tests.engine.support import cinn_diff

TESTS = Path(__file__).parents[1]
RELEASE = TESTS / "released" / "9e50bd9"


def lost(stored, opened, path=""):
    """List the paths of the stored values that are missing or different after opening."""
    if isinstance(stored, dict) and isinstance(opened, dict):
        pairs = [(key, value, opened.get(key, "missing")) for key, value in stored.items()]
    elif isinstance(stored, list) and isinstance(opened, list) and len(stored) == len(opened):
        pairs = list(zip(range(len(stored)), stored, opened, strict=True))
    else:
        return [] if stored == opened else [path]
    return [found for key, old, new in pairs for found in lost(old, new, f"{path}/{key}")]


def packed_json(word):
    return json.loads(zlib.decompress(base64.b64decode(word)))


@pytest.mark.parametrize(
    ("config", "digest"),
    [
        ("formats/version_1", "8b1d74009799d714291b000c39e37d874d4cc9f7a84c08725d44cd33b7475e45"),
        ("released/0df49a7", "36f73857860e908dbc6ccb2853742fd9e1bba641db07f6c94d8e136751f185db"),
        ("released/e096285", "dc3e26c17220d8f19073400cfc0e9b74e870e2b63132330ec38f014c86f01375"),
        ("released/9e50bd9", "c369ee9328e34bbda0c437879b1fc406e696ef31dccc0218d8d77debfa9979d5"),
    ],
)
def test_a_config_keeps_the_digest_that_stored_results_and_comments_hold(config, digest):
    assert load_config(TESTS / config / "cinn-diff.yml").digest == digest


def test_results_are_written_back_with_every_value(tmp_path):
    write_results(read_results(RELEASE / "results.json"), tmp_path / "results.json")
    stored = json.loads((RELEASE / "results.json").read_text())
    assert lost(stored, json.loads((tmp_path / "results.json").read_text())) == []


def test_known_failures_keep_every_value():
    data = (RELEASE / "known-failures.yml").read_bytes()
    entries = parse_known_failures(data, "known-failures.yml").entries
    # The file leaves out the prefix that an op's name has in memory.
    opened = [json.loads(entry.model_dump_json(by_alias=True).replace("pd_op.", "")) for entry in entries]
    assert lost(yaml.safe_load(data)["known_failures"], opened) == []


def test_the_comments_state_keeps_every_value():
    body = (RELEASE / "comment.md").read_text()
    opened = state.AS_JSON.dump_python(state.decode(body), mode="json", by_alias=True)
    assert lost(packed_json(body.split()[-2]), opened) == []


def test_the_nightly_issues_state_keeps_every_value():
    word = night_issue.MARK.match((RELEASE / "nightly-issue.md").read_text())[2]
    opened = night_issue.AS_JSON.dump_python(unpack(night_issue.AS_JSON, word), mode="json", by_alias=True)
    assert lost(packed_json(word), opened) == []


def test_an_update_keeps_every_option_that_init_recorded(tmp_path):
    def recorded(path):
        return json.loads(path.read_text().splitlines()[1].removeprefix("# Choices: "))

    measure = tmp_path / ".github/workflows/cinn-diff-measure.yml"
    measure.parent.mkdir(parents=True)
    shutil.copy(RELEASE / "choices.yml", measure)
    assert CliRunner().invoke(main, ["init", str(tmp_path), "--update"]).exit_code == 0
    assert "jobs" in yaml.safe_load(measure.read_text())
    assert lost(recorded(RELEASE / "choices.yml"), recorded(measure)) == []


@pytest.mark.parametrize("step", (RELEASE / "steps.txt").read_text().splitlines())
def test_each_step_of_the_workflows_is_still_a_valid_command_line(step):
    _, name, *arguments = shlex.split(step)
    command = main.get_command(click.Context(main), name)
    _, left_over, _ = command.make_parser(click.Context(command)).parse_args(arguments)
    assert left_over == []


def test_a_faults_folder_and_its_capture_still_show_the_fault(tmp_path):
    """The folder lacks the copy of cinn-diff that its repro.py would run, so today's code must read it."""
    done = cinn_diff("recheck", shutil.copytree(RELEASE / "norm", tmp_path / "norm"), cwd=tmp_path)
    assert done.returncode == 1
    assert "fails" in done.stdout


def test_a_capture_still_replays(capsys):
    assert reproduce(RELEASE / "norm" / "repro_data") == 1
    assert "3 of 3 values differ" in capsys.readouterr().out
