"""The summary that a command prints when it ends."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..core.results import Coverage, ModelResult, Results
from . import numbers
from .outline import (
    RowCategory,
    failures_first,
    findings,
    headline,
    notes_with_rows,
    outcome,
    result_words,
    skipped_by_reason,
)
from .plain_lines import describe, diff_line
from .safe_text import MAX_PROSE, one_line

COLOURS: dict[RowCategory, str] = {
    "failed": "red",
    "unjudged": "yellow",
    "known": "cyan",
    "passed": "green",
    "skipped": "dim",
}
VERDICT_COLOURS = {"pass": "green", "fail": "red", "error": "yellow"}
# A job log has no width of its own, and rich would fold names at 80 columns.
LOG_WIDTH = 200
LOG_LINES = 8


def print_summary(results: Results) -> None:
    console = Console(highlight=False, width=None if sys.stdout.isatty() else LOG_WIDTH)
    encoding = console.encoding

    def text(content: str, style: str = "") -> Text:
        # A Text is never read as markup; a terminal that cannot show a name must not end the run.
        return Text(content.encode(encoding, "replace").decode(encoding), style)

    # The border, like the dash of each line below, keeps a name from starting a line as a workflow command.
    table = Table(box=box.ROUNDED)
    for title in ("Model", "Mode", "Result", "Max error", "Tolerance used", "First failing op"):
        table.add_column(
            title, justify="right" if title in ("Max error", "Tolerance used") else "left", overflow="fold"
        )
    rows = failures_first(results.models)
    for row in rows:
        table.add_row(
            text(one_line(row.name)),
            row.mode or "",
            Text(result_words(row), COLOURS[outcome(row)]),
            numbers.error(row.max_abs_error),
            numbers.share(row.tolerance_used),
            text(_first_op(row)),
        )
    console.print(table)

    for line, style in _explanations(results, rows):
        console.print(text(line, style), soft_wrap=True)
    notes = [
        *results.notes,
        diff_line(results.base_diff) if results.base_diff else "",
        _coverage_line(results),
    ]
    for note, noted in notes_with_rows(results):
        names = ", ".join(one_line(row.name) for row in noted[:3])
        more = f" and {len(noted) - 3:,} more" if noted[3:] else ""
        console.print(text(f"* {names}{more}: {one_line(note, MAX_PROSE)}"), soft_wrap=True)
    for note in filter(None, notes):
        console.print(text(f"* {one_line(note, MAX_PROSE)}"), soft_wrap=True)
    colour = VERDICT_COLOURS[results.verdict]
    console.print(Text(f"{results.verdict.upper()}: {headline(results)}", f"bold {colour}"), soft_wrap=True)


def _explanations(results: Results, rows: list[ModelResult]) -> Iterator[tuple[str, str]]:
    """Each line with its style. One broken set-up is told once, and not for every model."""
    groups = [finding.rows for finding in findings(results) if finding.outcome == "unjudged"]
    groups += [group for _, group in skipped_by_reason(results)]
    others = {id(group[0]): len(group) - 1 for group in groups}
    repeats = {id(row) for group in groups for row in group[1:]}
    for row in rows:
        if id(row) not in repeats and (lines := _explanation(row)):
            more = f" and {others[id(row)]:,} more" if others.get(id(row)) else ""
            yield f"* {one_line(row.name)}{more}", "bold"
            yield from ((f"  {line}", "") for line in lines)


def _coverage_line(results: Results) -> str:
    coverage, parts = results.coverage or Coverage(), []
    if rules := coverage.rules:
        parts.append(f"{rules.covered} of {rules.total} ops with a decomposition rule were exercised.")
    if coverage.changed is not None:
        ops = (
            f"{entry.op} ({'exercised' if entry.covered else 'not exercised'})" for entry in coverage.changed
        )
        parts.append(f"The change touches {', '.join(ops) or 'no particular op'}.")
    return " ".join(parts)


def _first_op(row: ModelResult) -> str:
    fault = row.first_failing_op
    if not (fault and fault.op):
        return ""
    return one_line(numbers.op_name(fault.op)) + (" (backward)" if fault.phase == "backward" else "")


def _explanation(row: ModelResult) -> list[str]:
    lines = [f"- {line}" for line in describe(row)]
    if outcome(row) != "passed" and not row.faults:
        lines += [f"| {one_line(line)}" for line in (row.log_tail or "").splitlines()[-LOG_LINES:]]
    return lines
