"""Writes the three files that every measuring command leaves in its output folder."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from ..core.results import Results
from ..formats.atomic_write import write_atomically
from ..formats.results_file import write_results
from .comment import render_report
from .junit import render_junit


def write_report_folder(results: Results, out: Path, templates: Mapping[str, str] | None = None) -> None:
    # The measurements go first: the other two can be made again from them.
    write_results(results, out / "results.json")
    write_atomically(out / "report.md", render_report(results, templates=templates))
    write_atomically(out / "junit.xml", render_junit(results))
