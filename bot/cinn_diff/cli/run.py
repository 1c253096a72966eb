"""`cinn-diff run`: measure the configured models."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, get_args

import click
from click.core import ParameterSource

from ..changes.git import change_since
from ..core.errors import CannotJudge
from ..core.overrides import Overrides
from ..core.pipelines import PIPELINES
from ..core.results import EXIT_STATUS, Mode
from ..runner.planning.shards import parse_shard
from ..runner.suites.named_files import config_of_files
from ..runner.suites.options import DEFAULT_CONFIG, DEFAULT_OUT, RunOptions
from ..runner.suites.run import run_suite
from .progress import show_progress

Command = TypeVar("Command", bound=Callable[..., Any])


def run_options(command: Command) -> Command:
    """Add to a command the options that every command which runs models has."""
    path = click.Path(path_type=Path)
    bound = click.FloatRange(min=0)
    options = [
        click.option("--config", type=path, default=DEFAULT_CONFIG, show_default=True),
        click.option("--out", type=path, default=DEFAULT_OUT, show_default=True, help="The output folder."),
        click.option(
            "--models",
            metavar="A,B",
            multiple=True,
            help="Run only these models, rows, ops or cases; * and ? are wildcards.",
        ),
        click.option("--python", metavar="EXE", help="The interpreter that holds the Paddle under test."),
        click.option("--base-python", metavar="EXE", help="The interpreter that holds the base's Paddle."),
        click.option("--shard", metavar="K/N", help="Run the K-th of N balanced parts, counting from 1."),
        click.option(
            "--jobs", type=click.IntRange(min=1), help="Default: one for each GPU, or for every two cores."
        ),
        click.option("--rtol", type=bound, help="Override every model's rtol."),
        click.option("--atol", type=bound, help="Override every model's atol."),
        click.option(
            "--deny-ops", metavar="A,B", multiple=True, help="Ops that CINN must leave to plain kernels."
        ),
        click.option("--since", metavar="REF", help="The change, for `ops: changed`: as for `git diff REF`."),
        click.option("--origin", metavar="KEY=VALUE", multiple=True, help="Recorded in results.json."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@click.argument("files", nargs=-1, type=click.Path(path_type=Path))
@run_options
@click.option(
    "--candidate",
    type=click.Choice([name for name, kind in PIPELINES.items() if kind.in_config and kind.compiles]),
    help="The compiler for FILES. Default: cinn where this Paddle has it, and otherwise prim.",
)
@click.option(
    "--mode",
    type=click.Choice(get_args(Mode)),
    help="For FILES. Default: eval for a model, and what a script or a test itself does.",
)
@click.option("--failed", is_flag=True, help="Keep the rows that passed in --out, and run the others.")
@click.option("--resume", is_flag=True, help="Keep the rows that were finished in --out, and run the others.")
def run(
    files: tuple[Path, ...], candidate: str | None, mode: str | None, failed: bool, resume: bool, **typed: Any
) -> None:
    """Run models under the baseline and the candidate.

    FILES are model files, unittest files or scripts, and need no config. Otherwise the config's models run.
    """
    options = read_run_options(**typed, again="failed" if failed else "resume" if resume else None)
    if files:
        if click.get_current_context().get_parameter_source("config") != ParameterSource.DEFAULT:
            raise CannotJudge(
                "Give either files or --config. To run some of a config's models, use --models."
            )
        config, notes = config_of_files(files, candidate, mode, options.python)
        options = replace(options, config=config, notes=tuple(notes))
    elif candidate or mode:
        raise CannotJudge("--candidate and --mode are for files that you name. In a config, set those keys.")
    results = run_suite(replace(options, reuse_proofs=True), show_progress)
    if results.shard and not results.models:
        click.echo(f"This shard got no model. Use at most {len(results.selected)} shard(s).", err=True)
    sys.exit(EXIT_STATUS[results.verdict])


def read_run_options(
    config: Path,
    models: tuple[str, ...],
    rtol: float | None,
    atol: float | None,
    deny_ops: tuple[str, ...],
    shard: str | None,
    origin: tuple[str, ...],
    since: str | None,
    **others: Any,
) -> RunOptions:
    """Convert the values of `run_options`, as they were typed, into RunOptions."""
    if malformed := [pair for pair in origin if "=" not in pair]:
        raise CannotJudge(f"--origin {malformed[0]}: write it as KEY=VALUE.")
    return RunOptions(
        config,
        overrides=Overrides(models, rtol, atol, tuple(filter(None, deny_ops))),
        shard=parse_shard(shard) if shard else None,
        origin={key: value for key, _, value in (pair.partition("=") for pair in origin)},
        change=None if since is None else change_since(since, config.absolute().parent),
        **others,
    )
