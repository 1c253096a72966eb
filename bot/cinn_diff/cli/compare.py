"""`cinn-diff compare`: compare two existing tensor dumps."""

from __future__ import annotations

import sys
import time
from pathlib import Path

import click

from ..core.errors import CannotJudge
from ..core.results import EXIT_STATUS, ModelResult, Results
from ..dumps.analysis import analyse
from ..dumps.row import result_row
from ..report.terminal import print_summary

ROW_NAME = "dumps"
Folder = click.Path(path_type=Path)


@click.command()
@click.argument("base_dir", type=Folder)
@click.argument("cinn_dir", type=Folder)
@click.option("--rtol", type=float, default=1e-6, show_default=True, help="Relative tolerance, as NumPy's.")
@click.option("--atol", type=float, default=1e-6, show_default=True, help="Absolute tolerance, as NumPy's.")
@click.option("--out", type=Folder, help="Also write results.json, report.md and junit.xml to this folder.")
def compare(base_dir: Path, cinn_dir: Path, rtol: float, atol: float, out: Path | None) -> None:
    """Diff two dumps written by FLAGS_save_static_runtime_data.

    Needs no Paddle. With --rtol 0 --atol 0 the values must be equal.
    """
    started = time.monotonic()
    if out:
        # If this run is interrupted, the files of an earlier run must not be taken for its results.
        for name in ("results.json", "report.md", "junit.xml"):
            (out / name).unlink(missing_ok=True)
    try:
        row = result_row(ROW_NAME, analyse(base_dir, cinn_dir, rtol, atol))
    except CannotJudge as problem:
        row = ModelResult(ROW_NAME, "error", message=str(problem))
    row.seconds = time.monotonic() - started
    results = Results([row], seconds=row.seconds)
    if out:
        # Jinja and pydantic take as long to import as a dump of 240 MB takes to compare.
        from ..report.report_files import write_report_folder

        write_report_folder(results, out)
    print_summary(results)
    sys.exit(EXIT_STATUS[results.verdict])
