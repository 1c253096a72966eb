"""`cinn-diff recheck`: run only the faults of a run, on any Paddles."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..core.errors import CannotJudge
from ..report.safe_text import one_line
from ..report.terminal import LOG_WIDTH
from ..runner.artifacts import recheck as rechecking
from ..runner.artifacts.reproduce import EXIT_STATUS
from ..runner.processes.locked_pool import open_locked_pool
from ..runner.processes.stopping import stop_on_signals
from ..runner.suites.single_model import find_python

WORDS = {"good": ("passes", "green"), "bad": ("fails", "red"), "unusable": ("unresolved", "yellow")}


@click.command()
@click.argument("folder", type=click.Path(path_type=Path))
@click.option(
    "--python",
    "pythons",
    metavar="EXE",
    multiple=True,
    help="An interpreter with a Paddle. Repeat it for several, oldest first.",
)
def recheck(folder: Path, pythons: tuple[str, ...]) -> None:
    """Run the faults of the run in FOLDER, on each Paddle. FOLDER may also be the folder of one fault.

    The exit status is for the last Paddle, and suits `git bisect run`: 0 all pass, 1 a fault still fails,
    125 unresolved.
    """
    try:
        faults = rechecking.saved_faults(folder.resolve())
        interpreters = [find_python(python, "--python") for python in pythons or [None]]
        columns = [_outcomes(faults, python) for python in interpreters]
    except (CannotJudge, OSError) as problem:
        # `git bisect` would take the usual 2 for a bad commit.
        click.echo(f"cinn-diff: {problem}", err=True)
        sys.exit(EXIT_STATUS["unusable"])
    _print([fault.name for fault in faults], pythons or interpreters, columns)
    worst = next((outcome for outcome in ("bad", "unusable") if outcome in columns[-1]), "good")
    sys.exit(EXIT_STATUS[worst])


def _outcomes(faults: Sequence[rechecking.SavedFault], python: str) -> list[str]:
    """Return each fault's outcome on one Paddle, and print the reason for each unresolved fault."""
    outcomes: list[str] = []
    with stop_on_signals(), open_locked_pool(python) as pool:
        for fault in faults:
            probe = rechecking.recheck(fault, pool)
            outcomes.append(probe.outcome)
            if probe.outcome == "unusable" and probe.failure:
                click.echo(one_line(f"{fault.name}: {probe.failure.message}"), err=True)
    return outcomes


def _print(names: Sequence[str], pythons: Sequence[str], columns: Sequence[Sequence[str]]) -> None:
    table = Table(box=box.ROUNDED)
    for title in ("Fault", *pythons, *["First bad"] * (len(pythons) > 1)):
        table.add_column(Text(title), overflow="fold")
    for name, *outcomes in zip(names, *columns, strict=True):
        first_bad = [Text(_first_bad(outcomes, pythons))] * (len(pythons) > 1)
        table.add_row(Text(one_line(name)), *(Text(*WORDS[outcome]) for outcome in outcomes), *first_bad)
    Console(width=None if sys.stdout.isatty() else LOG_WIDTH * 2).print(table)


def _first_bad(outcomes: Sequence[str], pythons: Sequence[str]) -> str:
    """Return the first interpreter that fails after the last interpreter that passes."""
    start = max((place + 1 for place, outcome in enumerate(outcomes) if outcome == "good"), default=0)
    if "bad" not in outcomes[start:]:
        return ""
    first = outcomes.index("bad", start)
    return pythons[first] + ("" if first and outcomes[first - 1] == "good" else ", or an earlier one")
