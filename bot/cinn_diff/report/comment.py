"""The Markdown report: the PR comment, the job summary and report.md."""

from __future__ import annotations

import posixpath
import re
import shlex
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from ..core.code.printing import call_lines, is_plain
from ..core.errors import CannotJudge
from ..core.faults.accepting import new_entries
from ..core.results import Fault, Results
from ..formats.known_failure import entry_text
from . import numbers, outline
from .plain_lines import diff_line, gist, main_call
from .rendering import render
from .safe_text import MAX_SPAN, one_line, prose, span

TEMPLATE = "report.md.j2"
STATUS_LIMIT = 140
DOWNLOAD_FOLDER = "cinn-diff-out"
LONGEST_ENTRY = 1500
UNKNOWN_SIZE = 2


@dataclass(frozen=True)
class ReportContext:
    """What the publisher knows and results.json does not. `label_line` and `notices` are trusted Markdown."""

    head_sha: str | None = None
    base_sha: str | None = None
    run_url: str | None = None
    run_id: int | str | None = None
    repository: str | None = None
    # The artifact that holds the output folder, or a pattern with `*` for those of the shards.
    artifact: str | None = None
    label_line: str | None = None
    notices: Sequence[str] = ()
    title: str = "cinn-diff"
    show_commands: bool = False
    compare_releases: bool = False


@dataclass(frozen=True)
class Room:
    """How many of each thing the report may show."""

    # Rows that did not pass.
    problems: int = 1024
    findings: int = 64
    # Passing rows, speed rows, noise rows and notes.
    extras: int = 1024


def render_report(
    results: Results,
    context: ReportContext | None = None,
    *,
    templates: Mapping[str, str] | None = None,
    limit: int = 60_000,
) -> str:
    """At most `limit` bytes of UTF-8. Good news is left out before bad, and the report says what was."""
    context = context or ReportContext()
    if templates:
        try:
            return _fitted(results, context, templates, limit)
        except CannotJudge as problem:
            notice = f"The custom templates failed, so this is the standard report. {prose(problem)}"
            context = replace(context, notices=(*context.notices, notice))
    return _fitted(results, context, None, limit)


def status_line(results: Results) -> str:
    """For a commit status, which takes 140 characters and none above U+FFFF."""
    line = outline.headline(results)
    first = next(iter(outline.findings(results)), None)
    if first and first.outcome != "known":
        line += f": {one_line(first.row.name, 40)}"
        if first.fault and first.fault.op:
            line += f" at {numbers.op_name(first.fault.op)}"
    line = "".join(letter if letter <= "\uffff" else "?" for letter in one_line(line, STATUS_LIMIT))
    return line[0].upper() + line[1:]


def _fitted(results: Results, context: ReportContext, templates: Mapping[str, str] | None, limit: int) -> str:
    values = _values(results, context)

    @cache
    def report(room: Room) -> str:
        if not (text := render(TEMPLATE, {**values, "room": room}, templates).strip()):
            raise CannotJudge(f"Template {TEMPLATE} gave no text.")
        return text + "\n"

    def fits(room: Room) -> bool:
        return len(report(room).encode()) <= limit

    rooms = list(_shrinking_rooms())
    if (place := 0 if fits(rooms[0]) else bisect_left(rooms, True, key=fits)) < len(rooms):
        return report(rooms[place])
    if templates:
        raise CannotJudge(f"Template {TEMPLATE} gave more than {limit:,} bytes; have it respect `room`.")
    shortest = f"## {context.title}: {values['headline']}\n\nThe rest did not fit here; see `results.json`.\n"
    return shortest.encode()[:limit].decode(errors="ignore")


def _shrinking_rooms() -> Iterator[Room]:
    room = Room()
    yield room
    for part, least in (("extras", 32), ("findings", 4), ("extras", 0), ("problems", 8), ("findings", 0)):
        while (size := getattr(room, part)) > least:
            room = replace(room, **{part: max(least, size * 2 // 3)})
            yield room


def _values(results: Results, context: ReportContext) -> dict[str, Any]:
    rows = outline.failures_first(results.measured)
    findings = outline.findings(results)
    is_listed = set(listed := outline.only_listed(findings))
    return {
        "results": results,
        "context": context,
        "headline": outline.headline(results),
        "problems": [row for row in rows if outline.outcome(row) != "passed"],
        "passed": [row for row in rows if outline.outcome(row) == "passed"],
        "skipped": outline.skipped_by_reason(results),
        "pasted_lines": _pasted_lines,
        "diff_line": lambda diff: diff_line(diff, span),
        "gist": gist,
        "main_call": main_call,
        "place_link": lambda place: _place_link(place, context),
        "recheck_command": lambda repro: _recheck_command(repro, context),
        "known_entry": cache(lambda finding: _known_entry(finding, results)),
        "findings": findings,
        "told": [finding for finding in findings if finding not in is_listed],
        "listed": listed,
        "case_words": outline.case_words,
        "notes": outline.notes_with_rows(results),
        "changes": outline.changes(results),
        "pipelines": list(dict.fromkeys((row.baseline, row.candidate) for row in rows if row.candidate)),
        "baselines": list(dict.fromkeys(row.baseline for row in rows if row.baseline)),
        "outcome": outline.outcome,
        "result": outline.result,
        "result_words": outline.result_words,
        "repro_commands": lambda repro: _repro_commands(repro, context),
    }


def _known_entry(finding: outline.Finding, results: Results) -> str:
    """What `accept` would write for it; nothing when that is too long to paste."""
    entries = new_entries(finding.rows, results)
    text = "".join(entry_text(it) for it in entries if finding.fault and it.matches(finding.fault))
    return text if len(text) <= LONGEST_ENTRY else ""


def _pasted_lines(fault: Fault) -> list[str]:
    """Its smallest case, or else the calls of its one-file test, with all that they need to run."""
    if fault.case:
        return ["import paddle", *fault.case]
    if not (fault.code and is_plain(fault.code)):
        return []
    lines = ["import numpy as np", "import paddle", "from paddle import _C_ops"]
    for given in fault.code.inputs:
        shape, unknown = [UNKNOWN_SIZE if size < 0 else size for size in given.shape], -1 in given.shape
        drawn = f"paddle.rand({shape})" if "float" in given.dtype else f"paddle.zeros({shape})"
        cast = "" if given.dtype == "float32" else f'.astype("{given.dtype}")'
        lines.append(f"{given.name} = {drawn}{cast}" + f"  # compiled for {given.shape}" * unknown)
    lines += (line for call in fault.code.calls for line in call_lines(call))
    return [line.replace("self.", "") for line in lines]


def _place_link(place: str, context: ReportContext) -> str:
    """A link to the line at the head, for a path that is safe in one."""
    found = re.fullmatch(r"((?:\w[\w.+-]*/)*\w[\w.+-]*):(\d{1,7})", place[:MAX_SPAN], re.ASCII)
    repository, marker, _ = (context.run_url or "").partition("/actions/runs/")
    if not (found and marker and context.head_sha):
        return span(place)
    return f"[{span(posixpath.basename(place))}]({repository}/blob/{context.head_sha}/{found[1]}#L{found[2]})"


def _recheck_command(repro: str, context: ReportContext) -> str:
    folder = shlex.quote(one_line(posixpath.dirname(repro)))
    if not (context.run_id and context.artifact):
        return f"cinn-diff recheck ./{folder}"
    return f"cinn-diff recheck {DOWNLOAD_FOLDER}/{'*/' if '*' in context.artifact else ''}{folder}"


def _repro_commands(repro: str, context: ReportContext) -> str:
    # People paste these into a shell, and the path comes from results.json.
    path = shlex.quote(one_line(repro))
    if not (context.run_id and context.artifact):
        return f"python {'./' if repro.lstrip().startswith('-') else ''}{path}"
    sharded = "*" in context.artifact
    fetch = ["gh", "run", "download", str(context.run_id)]
    fetch += ["--repo", context.repository] if context.repository else []
    fetch += ["--pattern" if sharded else "--name", context.artifact, "--dir", DOWNLOAD_FOLDER]
    return f"{shlex.join(fetch)}\npython {DOWNLOAD_FOLDER}/{'*/' if sharded else ''}{path}"
