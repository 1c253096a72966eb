"""Gives the templates of the comment and of the full report the same values, so that the two agree."""

from __future__ import annotations

from functools import cache
from typing import Any

from ..core.pipelines import CINN
from ..core.results import Results
from . import fault_text, row_text, summary
from .changes import changes
from .context import ReportContext
from .findings import Finding, findings, skipped_by_reason
from .loss_chart import loss_caption, loss_chart
from .pasted_block import pasted_block
from .plain_lines import diff_line


def template_values(results: Results, context: ReportContext) -> dict[str, Any]:
    """Return the variables and functions that the report templates can use."""
    found = findings(results)
    lines = summary.table_lines(results, found)
    measured = [line.row for line in lines if line.mark != "skipped"]
    pipelines = dict.fromkeys((row.baseline, row.candidate) for row in results.measured if row.candidate)
    return {
        "results": results,
        "context": context,
        "headline": summary.headline(results),
        "headline_mark": summary.headline_mark(results),
        "marks": row_text.MARKS,
        "lines": lines,
        "legend": summary.legend(results, context.compare_releases),
        "untested_ops": summary.untested_ops(results),
        "problems": [row for row in measured if row_text.outcome(row) != "passed"],
        "passed": [row for row in measured if row_text.outcome(row) == "passed"],
        "skipped": skipped_by_reason(results),
        "findings": found,
        "changes": changes(results),
        "pipelines": list(pipelines),
        "cinn_ran": any(row.candidate == CINN.name and row.status != "not_compiled" for row in measured),
        "diff_line": diff_line(results.base_diff, fault_text.quoted) if results.base_diff else "",
        "title": fault_text.title,
        "sentences": fault_text.sentences,
        "blamed": fault_text.blamed,
        "pasted_block": cache(_block_of),
        "loss_chart": loss_chart,
        "loss_caption": loss_caption,
        "result_words": row_text.result_words,
        "case_words": row_text.case_words,
    }


def _block_of(finding: Finding) -> str:
    return pasted_block(finding.fault.code if finding.fault else None)
