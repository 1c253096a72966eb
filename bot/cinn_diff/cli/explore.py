"""`cinn-diff explore`: generate graphs and check them."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import click

from ..core.pipelines import STATIC
from ..core.results import EXIT_STATUS
from ..formats.known_failures_file import parse_known_failures
from ..runner.suites.explore import Exploration, exploring_config
from ..runner.suites.options import DEFAULT_OUT, RunOptions
from ..runner.suites.run import run_suite
from .progress import show_progress


@click.command()
@click.option("--candidate", metavar="P", required=True, help="The pipeline under test.")
@click.option("--baseline", metavar="P", default=STATIC.name, show_default=True)
@click.option("--passes", metavar="A,B", multiple=True, help="The PIR passes of the `passes` pipeline.")
@click.option("--mode", metavar="eval|train", help="Default: train, where both pipelines can.")
@click.option("--ops", metavar="A,B", multiple=True, help="Generate each graph around one of these ops.")
@click.option("--seed", type=int, default=0, show_default=True)
@click.option("--count", type=click.IntRange(min=1), help="Check this many graphs.")
@click.option("--minutes", type=float, help="Keep generating graphs for this long.")
@click.option("--again", metavar="LABEL", multiple=True, help="First rerun this graph of an earlier run.")
@click.option("--out", type=click.Path(path_type=Path), default=DEFAULT_OUT, show_default=True)
@click.option("--python", metavar="EXE", help="The interpreter that holds the Paddle under test.")
@click.option("--base-python", metavar="EXE", help="The interpreter that holds the base's Paddle.")
@click.option("--jobs", type=click.IntRange(min=1), help="Default: one for each GPU, or for every two cores.")
@click.option(
    "--known-failures",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A file of known failures. They are not located again, and do not fail the run.",
)
def explore(
    ops: tuple[str, ...],
    count: int | None,
    minutes: float | None,
    again: tuple[str, ...],
    out: Path,
    python: str | None,
    base_python: str | None,
    jobs: int | None,
    known_failures: Path | None,
    **model_keys: Any,
) -> None:
    """Generate small graphs, and report each distinct fault that they show. It needs no config."""
    known = (
        parse_known_failures(known_failures.read_bytes(), str(known_failures)).entries
        if known_failures
        else []
    )
    options = RunOptions(
        exploring_config(model_keys, ops, known),
        out,
        python=python,
        base_python=base_python,
        jobs=jobs,
        exploration=Exploration(count, minutes, again),
    )
    sys.exit(EXIT_STATUS[run_suite(options, show_progress).verdict])
