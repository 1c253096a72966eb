"""The Markdown report: the PR comment, the job summary and report.md."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from ..core.errors import CannotJudge
from ..core.results import Results
from . import numbers
from .context import ReportContext
from .findings import findings
from .rendering import render
from .safe_text import one_line, prose
from .summary import headline
from .template_values import template_values

TEMPLATE = "report.md.j2"
STATUS_LIMIT = 140


@dataclass(frozen=True)
class SizeLimits:
    """How many of each thing the report may show."""

    # Rows that did not pass.
    problems: int = 1024
    findings: int = 64
    # Passing rows and speed rows.
    extras: int = 1024


def render_report(
    results: Results,
    context: ReportContext | None = None,
    *,
    templates: Mapping[str, str] | None = None,
    limit: int = 60_000,
) -> str:
    """Return the report in at most `limit` bytes of UTF-8.

    Passing rows are left out before failures, and the report says what it left out.
    """
    context = context or ReportContext()
    if templates:
        try:
            return _render_to_fit(results, context, templates, limit)
        except CannotJudge as problem:
            notice = f"The custom templates failed, so this is the standard report. {prose(problem)}"
            context = replace(context, notices=(*context.notices, notice))
    return _render_to_fit(results, context, None, limit)


def status_line(results: Results) -> str:
    """Return the text of a commit status, which takes 140 characters and none above U+FFFF."""
    line = headline(results)
    first = next(iter(findings(results)), None)
    if first and first.outcome != "known":
        line += f": {one_line(first.row.name, 40)}"
        if first.fault and first.fault.op:
            line += f" at {numbers.op_name(first.fault.op)}"
    line = "".join(letter if letter <= "\uffff" else "?" for letter in one_line(line, STATUS_LIMIT))
    return line[0].upper() + line[1:]


def _render_to_fit(
    results: Results, context: ReportContext, templates: Mapping[str, str] | None, limit: int
) -> str:
    """Render the report with the largest size limits under which it fits in `limit` bytes."""
    values: dict[str, Any] = template_values(results, context)

    @cache
    def report(limits: SizeLimits) -> str:
        if not (text := render(TEMPLATE, {**values, "room": limits}, templates).strip()):
            raise CannotJudge(f"Template {TEMPLATE} gave no text.")
        return text + "\n"

    def fits(limits: SizeLimits) -> bool:
        return len(report(limits).encode()) <= limit

    choices = list(_shrinking_limits())
    if (index := 0 if fits(choices[0]) else bisect_left(choices, True, key=fits)) < len(choices):
        return report(choices[index])
    if templates:
        raise CannotJudge(
            f"Template {TEMPLATE} gave more than {limit:,} bytes. Make it show no more than `room` allows."
        )
    shortest = f"## {context.title}: {values['headline']}\n\nThe rest did not fit here; see `results.json`.\n"
    return shortest.encode()[:limit].decode(errors="ignore")


def _shrinking_limits() -> Iterator[SizeLimits]:
    limits = SizeLimits()
    yield limits
    for part, least in (("extras", 32), ("findings", 4), ("extras", 0), ("problems", 8), ("findings", 0)):
        while (size := getattr(limits, part)) > least:
            limits = replace(limits, **{part: max(least, size * 2 // 3)})
            yield limits
