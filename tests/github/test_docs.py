"""The examples and tables in the pages about the bot."""

import re

import yaml
from click.testing import CliRunner

from cinn_diff.cli.init import init
from cinn_diff.formats.config_file import load_config, parse_config
from cinn_diff.github.events.reconciling import DEFAULT_BUDGET, HOURLY_RESERVE
from cinn_diff.github.pull.commands import VERBS, parse
from tests.github.tools import ROOT
from tests.github.world import config_text

DEPLOYMENT = (ROOT / "docs" / "deployment.md").read_text(encoding="utf-8")
WORKFLOWS = (ROOT / "docs" / "workflows.md").read_text(encoding="utf-8")
FIGURES = (ROOT / "docs" / "figures.md").read_text(encoding="utf-8")
COMMANDS = (ROOT / "docs" / "pr-commands.md").read_text(encoding="utf-8")


def test_the_config_example_is_valid():
    (example,) = re.findall(r"(?s)```yaml\n(.*?)```", DEPLOYMENT)
    assert parse_config(config_text(**yaml.safe_load(example)).encode(), "example").shards == 4


def test_every_command_is_documented_and_the_examples_parse():
    assert all(f"| `/cinn-diff {verb}" in COMMANDS for verb in VERBS)
    assert [parse(line).verb for line in re.findall(r"(?m)^/cinn-diff.*", COMMANDS)] == ["run", "run", "hold"]


def test_the_reconcile_budget_is_documented():
    assert f"at most {DEFAULT_BUDGET} calls" in WORKFLOWS
    assert f"last {HOURLY_RESERVE} of" in WORKFLOWS


def test_every_workflow_is_documented():
    files = [path.stem for path in (ROOT / "templates" / "init").glob("cinn-diff-*.yml.j2")]
    assert sorted(re.findall(r"(?m)^\| `(cinn-diff-.*?)`", WORKFLOWS)) == sorted(files)


def test_the_readme_and_then_the_set_up_leave_cinn_as_the_candidate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    set_up = re.search(r"cinn-diff init (.*--source.*)", DEPLOYMENT)[1]
    for arguments in ("", set_up):
        assert CliRunner().invoke(init, arguments).exit_code == 0
    assert {model.candidate for model in load_config(tmp_path / "cinn-diff.yml").models} == {"cinn"}


def test_the_calls_that_an_unrelated_push_costs(world):
    run = world.run_of(world.open(changed=["docs/index.md"]))
    world.deliver()
    world.plan(run)
    world.hub.end_run(run, "success")
    world.deliver()
    assert f"| A push that touches no compiler path | {len(world.server.api_calls)} |" in FIGURES
