"""The examples and tables in the two pages about the bot."""

import re

import yaml
from pydantic import BaseModel

from cinn_diff.formats.config_file import parse_config
from cinn_diff.formats.github_settings import GitHubSettings
from cinn_diff.github.commands import VERBS, parse
from tests.github.tools import ROOT
from tests.github.world import config_text

DEPLOYMENT = (ROOT / "docs" / "deployment.md").read_text(encoding="utf-8")
COMMANDS = (ROOT / "docs" / "pr-commands.md").read_text(encoding="utf-8")


def test_the_config_example_is_valid():
    (example,) = re.findall(r"(?s)```yaml\n(.*?)```", DEPLOYMENT)
    assert parse_config(config_text(**yaml.safe_load(example)).encode(), "example").shards == 4


def test_every_key_is_documented():
    for name, field in GitHubSettings.model_fields.items():
        nested = isinstance(field.default, BaseModel)
        for key in [f"{name}.{inner}" for inner in type(field.default).model_fields] if nested else [name]:
            assert f"`{key}`" in DEPLOYMENT


def test_every_command_is_documented_and_the_examples_parse():
    assert all(f"| `/cinn-diff {verb}" in COMMANDS for verb in VERBS)
    assert [parse(line).verb for line in re.findall(r"(?m)^/cinn-diff.*", COMMANDS)] == ["run", "run", "hold"]


def test_the_calls_that_an_unrelated_push_costs(world):
    run = world.run_of(world.open(changed=["docs/index.md"]))
    world.deliver()
    world.plan(run)
    world.hub.end_run(run, "success")
    world.deliver()
    assert f"takes {len(world.server.api_calls)} in all" in DEPLOYMENT
