"""What a released commit offered keeps working. Each has a folder here, which is never edited."""

import re
import shlex
from pathlib import Path

import click
import pytest

from cinn_diff.cli.main import main
from cinn_diff.formats.config_file import load_config
from cinn_diff.github.pull.comment_bodies import message
from cinn_diff.report.comment import render_report
from cinn_diff.report.rendering import load_overrides
from tests.released.surface import surface
from tests.report.samples import CONTEXT, everything

HERE = Path(__file__).parent
releases = pytest.mark.parametrize(
    "release", [path.parent for path in HERE.glob("*/surface.txt")], ids=lambda folder: folder.name
)


@releases
def test_every_name_flag_key_and_field_is_still_offered(release):
    assert set((release / "surface.txt").read_text().splitlines()) - surface() == set()


@releases
@pytest.mark.parametrize("copied", ["", "report", "finding", "parts", "speed", "appendix"])
def test_a_users_copy_of_its_templates_still_renders_alone_or_together(release, copied):
    templates = {k: v for k, v in load_overrides(release / "templates").items() if k.startswith(copied)}
    report = render_report(everything(), CONTEXT, templates=templates)
    assert "custom templates failed" not in report
    assert "**Start with `layer_norm` (backward) in `bert`**, at `models/encoder.py:88`" in report


@releases
def test_a_users_copy_of_its_model_list_still_renders(release):
    models = load_config(release / "cinn-diff.yml").models
    own = {"github/models.md.j2": "mine " + (release / "templates/github/models.md.j2").read_text()}
    reply = message("models", own, models=models, most=9)
    assert (reply[:5], "| `lenet` | train | `static` vs `cinn` |" in reply) == ("mine ", True)


@pytest.mark.parametrize(
    ("config", "digest"),
    [
        ("formats/version_1", "8b1d74009799d714291b000c39e37d874d4cc9f7a84c08725d44cd33b7475e45"),
        ("released/0df49a7", "36f73857860e908dbc6ccb2853742fd9e1bba641db07f6c94d8e136751f185db"),
    ],
)
def test_a_config_keeps_the_digest_that_stored_results_and_comments_hold(config, digest):
    assert load_config(HERE.parent / config / "cinn-diff.yml").digest == digest


@releases
def test_each_step_of_its_workflows_is_still_a_valid_command_line(release):
    text = "".join(path.read_text() for path in (release / "workflows").iterdir())
    steps = re.findall(r"run: cinn-diff (.*)", text)
    assert len(steps) >= 8
    for step in steps:
        name, *arguments = shlex.split(step.replace("$SHARD", "1"))
        command = main.get_command(click.Context(main), name)
        assert command.make_parser(click.Context(command)).parse_args(arguments)[1] == []
