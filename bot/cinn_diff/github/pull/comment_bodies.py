"""The bodies of the bot's comments."""

from __future__ import annotations

import secrets
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ...core.errors import CannotJudge
from ...core.faults.classify import classify_row
from ...core.results import WITHIN_TOLERANCE
from ...formats.config import Config
from ...report.comment import render_report
from ...report.context import ReportContext
from ...report.rendering import render
from ...report.safe_text import span
from ..commit.artifacts import report_artifact
from ..commit.verdict import CommitVerdict
from ..rest.facts import CommitStatus, Pull, WorkflowRun
from .facts import PullFacts
from .state import RunRequest, State, StoredVerdict, encode

# GitHub allows 65,536 characters in a comment. The main comment holds its report twice: as text, and
# compressed in the state. The rest is for the label line and for waiting requests.
REPORT_AND_STATE_BYTES = 54_000
REPORT_LIMITS = (44_000, 36_000, 22_000)
# The most bytes that no_verdict.md.j2 may add around the folded report.
FRAME_BYTES = 13_000
MESSAGE_BYTES = 50_000


def message(name: str, templates: Mapping[str, str], **values: Any) -> str:
    """Render `github/NAME.md.j2`.

    If the user's template fails, or its text is empty or too long, use the bundled template.
    """
    path = f"github/{name}.md.j2"
    if templates:
        try:
            text = render(path, values, templates)
        except CannotJudge:
            text = ""
        if text.strip() and len(text.encode()) <= MESSAGE_BYTES:
            return text
    return render(path, values)


def main_comment(state: State, text: str) -> str:
    """Return the body of the main comment: the hidden line that stores the state, and then the text."""
    return f"{encode(state)}\n{text}".rstrip()


def no_report(
    head: str, status: CommitStatus | None, line: str, templates: Mapping[str, str], *, waived: bool = False
) -> str:
    """Render the main comment's text for a head that has no report. `line` is the label line."""
    return message("no_report", templates, head=head, status=status, waived=waived, label_line=line or None)


def verdict_report(
    run_verdict: CommitVerdict, context: ReportContext, templates: Mapping[str, str], limit: int
) -> str:
    """Render the report of a run within `limit` bytes, or a message that says why there is no verdict."""
    if run_verdict.results and not run_verdict.problem:
        return render_report(run_verdict.results, context, templates=templates, limit=limit)
    # The headline must never look better than the status, so results that do not count are folded away.
    folded = run_verdict.results and render_report(
        run_verdict.results,
        replace(context, label_line=None, notices=(), show_commands=False, title="Not counted"),
        templates=templates,
        limit=limit - FRAME_BYTES,
    )
    return message("no_verdict", templates, judgement=run_verdict, context=context, report=folded)


def run_context(facts: PullFacts, run: WorkflowRun) -> ReportContext:
    """Return what a report shows besides the results: the commits, the links and the notices."""
    return ReportContext(
        head_sha=run.head,
        base_sha=facts.pull.base_sha,
        run_url=run.url,
        run_id=run.id,
        repository=facts.repository,
        artifact=report_artifact(run.attempt),
        notices=fixed_paddle_notices(facts.scope.settings),
        config=facts.scope.config_path,
        page_url=facts.page_url,
    )


def fixed_paddle_notices(config: Config | None, whose: str = "This PR's") -> tuple[str, ...]:
    """Return a notice that the commit's own Paddle was not tested, if the config pins a released Paddle."""
    requirement = config.paddle.requirement if config else None
    return (f"{whose} own Paddle was not tested: the run used {span(requirement)}.",) if requirement else ()


def stored_verdict(
    run_verdict: CommitVerdict,
    pull: Pull,
    run: WorkflowRun,
    context: ReportContext,
    templates: Mapping[str, str],
) -> StoredVerdict:
    """Return the verdict as the state stores it, with a report that is shortened to fit in the comment."""
    slot = secrets.token_hex(16)
    results = run_verdict.results
    differing = [row for row in results.measured if row.status not in WITHIN_TOLERANCE] if results else []
    stored = StoredVerdict(
        head=run.head,
        base=pull.base_branch,
        verdict=run_verdict.verdict,
        description=run_verdict.description,
        url=run.url,
        attempt=run.key,
        config_digest=results.config_digest[:64] if results and results.config_digest else None,
        known_failures=bool(differing),
        only_base_faults=bool(differing)
        and all(row.cases and classify_row(row) == "pre-existing" for row in differing),
    )
    for limit in REPORT_LIMITS:
        report = verdict_report(
            run_verdict, replace(context, label_line=slot, show_commands=True), templates, limit
        )
        before, found, after = report.partition(slot)
        # A user's template may leave the label line out.
        parts = (before, after.replace(slot, "")) if found else (before + "\n", "\n")
        stored = replace(stored, report=parts)
        if len(report.encode()) + len(encode(State(outcome=stored))) <= REPORT_AND_STATE_BYTES:
            break
    return stored


def try_run_report(
    run_verdict: CommitVerdict, request: RunRequest, context: ReportContext, templates: Mapping[str, str]
) -> str:
    """Render the reply that reports a try run to the person who asked for it."""
    # The login comes from GitHub, so it is safe to print. The mention notifies the person who asked.
    notice = f"@{request.user}, this is the run you asked for. It changes neither the status nor the label."
    context = replace(context, title="cinn-diff, on request", notices=(notice, *context.notices))
    return verdict_report(run_verdict, context, templates, REPORT_LIMITS[0])
