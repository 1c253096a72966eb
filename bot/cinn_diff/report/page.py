"""Renders the full report: one HTML file that loads nothing. Users' templates do not apply to it."""

from __future__ import annotations

import base64
import hashlib
import re
from functools import cache

import jinja2
from markupsafe import Markup, escape

from ..core.faults.accepting import new_entries
from ..core.results import Results
from ..formats.known_failure import entry_text
from . import numbers, plots
from .context import ReportContext
from .findings import Finding
from .rendering import bundled_folder
from .safe_text import printable
from .template_values import template_values

FILTERS = (numbers.error, numbers.number, numbers.share, numbers.duration, numbers.shape, numbers.op_name)


def render_page(results: Results, context: ReportContext | None = None) -> str:
    script = (bundled_folder() / "page" / "table.js").read_text(encoding="utf-8")
    values = template_values(results, context or ReportContext()) | {
        "plots": plots,
        "known_entry": lambda finding: _known_entry(finding, results),
        "script": Markup(script),
        # The page's policy lets the browser run this one script, and no other.
        "script_digest": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    return _environment().get_template("report.html.j2").render(values)


def _known_entry(finding: Finding, results: Results) -> str:
    """Return what `accept` would write for a finding."""
    entries = new_entries(finding.rows, results)
    return "".join(entry_text(entry) for entry in entries if finding.fault and entry.matches(finding.fault))


def _with_code(text: str) -> Markup:
    """Return a sentence as escaped HTML, with the text in backticks shown as code."""
    return Markup(re.sub(r"`([^`]*)`", r"<code>\1</code>", str(escape(printable(text)))))


def _shown(value: object) -> object:
    if isinstance(value, Markup):
        return value
    return "" if value is None else printable(value)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(bundled_folder() / "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update({function.__name__: function for function in FILTERS})
    environment.filters.update(counted=numbers.count, with_code=_with_code)
    return environment
