"""Prints the summary with which a command ends: the comment's table, its findings and its headline."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..core.names import some_of
from ..core.results import Results
from . import fault_text, summary
from .context import ReportContext
from .findings import Finding, findings, skipped_by_reason
from .plain_lines import diff_line
from .row_text import MARKS, Mark, case_words
from .safe_text import MAX_PROSE, one_line

COLOURS: dict[Mark, str] = {
    "failed": "red",
    "unresolved": "yellow",
    "pre-existing": "yellow",
    "known": "cyan",
    "passed": "green",
    "skipped": "dim",
}
VERDICT_COLOURS = {"pass": "green", "fail": "red", "error": "yellow"}
# A job log has no width of its own, and rich would fold names at 80 columns.
LOG_WIDTH = 200
LOG_LINES = 8


def print_summary(results: Results, context: ReportContext | None = None) -> None:
    """Print the summary of a run. `context` names the output folder, and is None if no files were written."""
    console = Console(highlight=False, width=None if sys.stdout.isatty() else LOG_WIDTH)

    def show(line: str, style: str = "") -> None:
        console.print(_text(console, line, style), soft_wrap=True)

    found = findings(results)
    console.print(_table(console, summary.table_lines(results, found)))
    if legend := summary.legend(results):
        show(" · ".join(legend))
    # Each line starts with a mark, so that a name cannot be read as a workflow command.
    for finding in found:
        show(f"{MARKS[finding.mark]} {fault_text.title(finding)}", "bold")
        for line in _details(finding, context) if finding.outcome != "known" else ():
            show(f"  - {one_line(line, MAX_PROSE)}")
    for note in _notes(results, context):
        show(f"* {one_line(note, MAX_PROSE)}")
    show(
        f"{results.verdict.upper()}: {summary.headline(results)}", f"bold {VERDICT_COLOURS[results.verdict]}"
    )


def _text(console: Console, content: str, style: str = "") -> Text:
    """Return text that rich never reads as markup, with the characters that the terminal lacks replaced."""
    return Text(content.encode(console.encoding, "replace").decode(console.encoding), style)


def _table(console: Console, lines: Sequence[summary.TableLine]) -> Table:
    has_base = any(line.base_error for line in lines)
    table = Table(box=box.ROUNDED)
    table.add_column("Model", overflow="fold")
    table.add_column("Max error", justify="right")
    if has_base:
        table.add_column("On the base", justify="right")
    table.add_column("First failing op", overflow="fold")
    for line in lines:
        cells = [line.error, *([line.base_error] if has_base else []), one_line(f"{line.op} {line.words}")]
        name = _text(console, f"{MARKS[line.mark]} {one_line(line.row.name)}", COLOURS[line.mark])
        table.add_row(name, *(_text(console, cell) for cell in cells))
    return table


def _details(finding: Finding, context: ReportContext | None) -> Iterator[str]:
    """Yield the lines that the terminal prints under a finding's title."""
    fault = finding.fault
    if len(finding.rows) > 1:
        yield some_of([row.name for row in finding.rows])
    place = [fault.source or fault.case_label, *fault_text.blamed(fault)] if fault else []
    if any(place):
        yield ", ".join(filter(None, place))
    yield from fault_text.sentences(finding)
    if not fault:
        yield from (finding.row.log_tail or "").splitlines()[-LOG_LINES:]
        return
    if fault.message:
        yield fault.message
    if context and fault.test:
        yield f"To see it fail: python {context.path(fault.test)}"
    if context and fault.repro:
        yield f"To confirm a fix: {context.recheck_command(fault.repro)}"


def _notes(results: Results, context: ReportContext | None) -> Iterator[str]:
    """Yield the closing lines: case counts, skipped rows, untested ops and where the report is."""
    for row in results.measured:
        if row.cases:
            yield f"{row.name}: {case_words(row)}"
        if row.fixed_known_failures:
            yield f"{row.name} no longer has its known failure in {some_of(row.fixed_known_failures)}."
    for reason, rows in skipped_by_reason(results):
        yield f"Skipped {some_of([row.name for row in rows])}: {reason}"
    if untested := summary.untested_ops(results):
        yield f"Not tested, although the change touches it: {some_of(untested, 16)}."
    if results.base_diff:
        yield diff_line(results.base_diff)
    yield from results.notes
    if context:
        yield f"The full report: {context.path('report.html')}"
