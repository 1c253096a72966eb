"""Writes JUnit XML for test dashboards, with one test case for each row."""

from __future__ import annotations

from xml.etree import ElementTree

from ..core.results import ModelResult, Results
from .plain_lines import describe
from .row_text import RowOutcome, outcome, result_words
from .safe_text import one_line, printable

TAGS: dict[RowOutcome, str] = {
    "failed": "failure",
    "unresolved": "error",
    "known": "skipped",
    "skipped": "skipped",
}


def render_junit(results: Results) -> str:
    """Return the results as JUnit XML, with one test case for each row."""
    # A dashboard shows an empty suite as green.
    nothing = [] if results.measured else [ModelResult("cinn-diff", "missing", message="No model ran.")]
    rows = [*results.models, *nothing]
    outcomes = [outcome(row) for row in rows]
    totals = {
        "name": "cinn-diff",
        "tests": str(len(rows)),
        "failures": str(outcomes.count("failed")),
        "errors": str(outcomes.count("unresolved")),
        "time": f"{results.seconds:.3f}",
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(
        root, "testsuite", totals, skipped=str(outcomes.count("known") + outcomes.count("skipped"))
    )
    properties = ElementTree.SubElement(suite, "properties")
    for name, value in {**vars(results.environment), "partial": results.partial}.items():
        if value is not None:
            ElementTree.SubElement(properties, "property", name=name, value=one_line(value))
    suite.extend([_case(row) for row in rows])
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, encoding="unicode") + "\n"


def _case(row: ModelResult) -> ElementTree.Element:
    case = ElementTree.Element(
        "testcase", classname="cinn-diff", name=one_line(row.name), time=f"{row.seconds:.3f}"
    )
    lines = describe(row)
    if tag := TAGS.get(outcome(row)):
        summary = one_line(": ".join([result_words(row), *lines[:1]]))
        ElementTree.SubElement(case, tag, message=summary, type=row.status).text = "\n".join(lines)
    if output := "\n".join([*row.notes, row.log_tail or ""]).strip():
        ElementTree.SubElement(case, "system-out").text = printable(output)
    return case
