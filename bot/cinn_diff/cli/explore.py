"""`cinn-diff explore`: generate graphs and check them."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import click

from ..core.results import EXIT_STATUS
from ..formats.known_failures_file import parse_known_failures
from ..runner.suites import explore as exploring
from ..runner.suites.explore import ExploreOptions
from .progress import show_progress


@click.command()
@click.option("--candidate", metavar="P", required=True, help="The pipeline under test.")
@click.option("--baseline", metavar="P", default=ExploreOptions.baseline, show_default=True)
@click.option("--passes", metavar="A,B", multiple=True, help="The PIR passes of the `passes` pipeline.")
@click.option("--mode", metavar="eval|train", help="Default: train, where both pipelines can.")
@click.option("--ops", metavar="A,B", multiple=True, help="Generate each graph around one of these ops.")
@click.option("--seed", type=int, default=ExploreOptions.seed, show_default=True)
@click.option("--count", type=click.IntRange(min=1), help="Check this many graphs.")
@click.option("--minutes", type=float, help="Go on for this long.")
@click.option("--again", metavar="LABEL", multiple=True, help="First rerun this graph of an earlier run.")
@click.option("--out", type=click.Path(path_type=Path), default=ExploreOptions.out, show_default=True)
@click.option("--python", metavar="EXE", help="The interpreter that holds the Paddle under test.")
@click.option("--base-python", metavar="EXE", help="The one that holds the Paddle to compare it with.")
@click.option("--jobs", type=click.IntRange(min=1), help="Default: one for each GPU, or each two cores.")
@click.option(
    "--known-failures",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Faults that are neither searched again nor a failure.",
)
def explore(known_failures: Path | None, **options: Any) -> None:
    """Generate small graphs, and tell each distinct fault that they show. It needs no config."""
    entries = (
        parse_known_failures(known_failures.read_bytes(), str(known_failures)).entries
        if known_failures
        else []
    )
    results = exploring.explore(
        ExploreOptions(**options, known=tuple(it.fault for it in entries)), show_progress
    )
    sys.exit(EXIT_STATUS[results.verdict])
