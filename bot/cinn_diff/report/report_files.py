"""Writes the reports that every measuring command leaves in its output folder."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from ..core.results import Results
from ..formats.atomic_write import write_atomically
from ..formats.results_file import write_results
from .comment import render_report
from .context import DEFAULT_CONFIG, PAGE_FILE, ReportContext
from .junit import render_junit
from .page import render_page

REPORT_FILES = ("results.json", "report.md", "junit.xml", PAGE_FILE)


def local_context(out: Path, config: Path | None = None) -> ReportContext:
    """Return the context of a reader who is in the current folder."""
    return ReportContext(out=_from_here(out), config=_from_here(config) if config else DEFAULT_CONFIG)


def write_report_folder(
    results: Results, out: Path, templates: Mapping[str, str] | None = None, config: Path | None = None
) -> None:
    context = local_context(out, config)
    # The measurements go first, since the other files can be made again from them.
    write_results(results, out / "results.json")
    write_atomically(out / "report.md", render_report(results, context, templates=templates))
    write_atomically(out / "junit.xml", render_junit(results))
    write_atomically(out / PAGE_FILE, render_page(results, context))


def _from_here(path: Path) -> str:
    whole = path.absolute()
    return str(whole.relative_to(Path.cwd()) if whole.is_relative_to(Path.cwd()) else whole)
