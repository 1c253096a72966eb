"""The options that the workflow steps share."""

from __future__ import annotations

from pathlib import Path

import click

CONFIG_VARIABLE = "CINN_DIFF_CONFIG"

config_option = click.option(
    "--config",
    "config_path",
    default="cinn-diff.yml",
    envvar=CONFIG_VARIABLE,
    show_default=True,
    help="The config's path in the repository.",
)
plan_option = click.option(
    "--plan", "plan_text", required=True, envvar="CINN_DIFF_PLAN", help="The JSON output of `plan`."
)
out_option = click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="cinn-diff-out",
    show_default=True,
    help="The folder for the results, or for the reason why there are none.",
)
wheels_option = click.option(
    "--wheels",
    type=click.Path(file_okay=False, path_type=Path),
    default="cinn-diff-wheel",
    show_default=True,
    help="The folder that carries a built wheel between jobs.",
)
