"""Writes the full report to the file that the running job uploads.

A run's own report.html was written by the code under test, so the bot never links to that. It renders the
page again from the validated results, in a job that runs no such code.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ...core.results import Results
from ...formats.atomic_write import write_atomically
from ...report.context import ReportContext
from ...report.page import render_page


@dataclass(frozen=True)
class PageUpload:
    """The file that a later step of this job uploads, and the address of the job's run."""

    file: Path
    run_url: str

    def write(self, results: Results, context: ReportContext) -> str:
        """Write the page, and return the URL of the run's artifact list, where people can open it."""
        write_atomically(self.file, render_page(results, context))
        return f"{self.run_url}#artifacts"
