"""`cinn-diff demo`: check two small models, of which Paddle's decomposition gets one wrong."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from ..core.results import EXIT_STATUS
from ..formats.atomic_write import write_atomically
from ..report.rendering import bundled_folder
from ..runner.suites.options import DEFAULT_CONFIG, DEFAULT_OUT, RunOptions
from ..runner.suites.run import run_suite
from .progress import show_progress


@click.command()
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="cinn-diff-demo",
    show_default=True,
    help="The folder for its config, its model and its reports.",
)
@click.option("--python", metavar="EXE", help="The interpreter that holds Paddle.")
def demo(out: Path, python: str | None) -> None:
    """Show a red and a green row, from a real fault of Paddle on a CPU.

    Exits with 0 once both models are checked, although one fails.
    """
    for template in (bundled_folder() / "demo").glob("*.*"):
        # The reader is invited to edit these, and to run the demo again.
        if not (out / template.name).exists():
            write_atomically(out / template.name, template.read_bytes())
    results = run_suite(RunOptions(out / DEFAULT_CONFIG, out / DEFAULT_OUT, python=python), show_progress)
    click.echo(f"\nThe comment that the bot would post ({out / DEFAULT_OUT / 'report.md'}):\n")
    click.echo((out / DEFAULT_OUT / "report.md").read_bytes())
    was_checked = all(row.verdict != "error" for row in results.models)
    sys.exit(0 if was_checked else EXIT_STATUS["error"])
