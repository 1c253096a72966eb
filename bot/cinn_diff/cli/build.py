"""`cinn-diff build`: build the Paddle wheel of a plan."""

from __future__ import annotations

from pathlib import Path

import click

from ..core.errors import CannotJudge
from ..github.events import actions
from ..github.measure.install import build_wheel
from ..github.measure.planning import read_plan
from .steps import out_option, plan_option, wheels_option


@click.command()
@plan_option
@wheels_option
@out_option
def build(plan_text: str, wheels: Path, out: Path) -> None:
    """Run the config's paddle.build, once for all shards."""
    with actions.explaining_failure(out):
        command = read_plan(plan_text).paddle.build
        if command is None:
            raise CannotJudge("This plan has nothing to build. Run this step only if `plan` says `build`.")
        click.echo(f"Built {build_wheel(command, wheels).name}")
