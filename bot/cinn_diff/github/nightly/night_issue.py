"""The *tracking issue* is the one issue that the nightly workflow keeps up to date."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from pydantic import TypeAdapter

from ...core.errors import CannotJudge
from ...formats.config import Config
from ...report.context import ReportContext
from ..commit.artifacts import (
    EXPLORE_PREFIX,
    SUITE_PREFIX,
    fetch_results,
    last_measuring_attempt,
    report_artifact,
)
from ..commit.page import PageUpload
from ..commit.provenance import RunOrigin, origin_problem
from ..commit.scope import config_at, read_templates
from ..commit.verdict import CommitVerdict, verdict_of_release
from ..pull.comment_bodies import message
from ..pull.packing import pack, unpack
from ..pull.thread import Thread, note_mark
from ..rest.api import Api, accepted
from ..rest.facts import Attempt, Issue
from .night_faults import NightChanges, NightState, Part, PartVerdict, TrackedFault, compare_nights

VERSION = 1
TITLE = "cinn-diff nightly: open faults"
MARK = re.compile(r"<!-- cinn-diff nightly (\d{1,9}) (\S*) -->")
AS_JSON = TypeAdapter(NightState)
PREFIXES: dict[Part, str] = {"suite": SUITE_PREFIX, "explore": EXPLORE_PREFIX}
# GitHub allows 65,536 characters in an issue, which the state and the text share.
STATE_BYTES = 36_000
TEXT_BYTES = 28_000
ROWS_SHOWN = (100, 40, 15, 5, 0)


@dataclass(frozen=True)
class Night:
    """The run that is being published."""

    commit: str
    attempt: Attempt
    # The repository's URL.
    url: str
    upload: PageUpload | None = None


def recall(api: Api) -> tuple[Issue | None, NightState]:
    """Return the tracking issue and the state stored in it, or None and an empty state."""
    issue = api.own_issue(lambda body: MARK.match(body) is not None)
    mark = MARK.match(issue.body) if issue else None
    if issue is None or mark is None:
        return None, NightState()
    if int(mark[1]) != VERSION:
        raise CannotJudge(
            f"A newer cinn-diff wrote issue {issue.number}. Upgrade, or delete that issue's text."
        )
    return issue, unpack(AS_JSON, mark[2]) or NightState()


def publish_night(api: Api, config_path: str, night: Night) -> tuple[str, bool]:
    """Update the tracking issue. Return its text, and whether both parts of the night got a verdict."""
    config = config_at(api, config_path, night.commit)
    measured = {part: _verdict_of_part(api, config, config_path, night, part) for part in PREFIXES}
    verdicts = {part: verdict for part, (_, verdict) in measured.items()}
    parts = {
        part: PartVerdict(attempt, verdict.results)
        for part, (attempt, verdict) in measured.items()
        if verdict.results and not verdict.problem
    }
    complete = all(verdict.verdict != "error" for verdict in verdicts.values())
    newest = max(attempt for attempt, _ in measured.values())
    issue, before = recall(api)
    if issue and before.attempt >= newest:
        return "The tracking issue already holds this night, or a later one.", complete

    changes = compare_nights(before, night.commit, parts)
    faults = (*changes.still_open, *(fault for fault, _ in changes.new))
    after = NightState(night.commit if complete else before.commit, newest, faults)
    templates = read_templates(api, config, config_path, night.commit)
    mark, untracked = _state_mark(after)
    values = {"night": night, "previous": before.commit, "verdicts": verdicts, "untracked": untracked}
    values["page_url"] = _write_page(night, parts)
    text = _render_to_fit("nightly", api.repository, changes, templates, values)
    news = _render_to_fit("nightly_news", api.repository, changes, templates, values) if changes.new else None
    number = _write_issue(api, issue, f"{mark}\n{text}", news, "night-{}-{}".format(*newest))
    is_reported = news is not None or issue is None or number != issue.number
    if is_reported and not api.assign_issue(number, config.nightly.labels, config.nightly.assignees):
        text += "\n\nGitHub refused `nightly.labels` or `nightly.assignees`. Check their names."
    return text, complete


def _write_page(night: Night, parts: Mapping[Part, PartVerdict]) -> str | None:
    """Write one full report for both parts, and return its URL."""
    all_results = [part.results for part in parts.values()]
    if not (night.upload and all_results):
        return None
    joined = replace(all_results[0], models=[row for results in all_results for row in results.models])
    return night.upload.write(joined, ReportContext(head_sha=night.commit, title="cinn-diff nightly"))


def _write_issue(api: Api, issue: Issue | None, body: str, news: str | None, key: str) -> int:
    """Create or edit the tracking issue, post `news` as a comment, and return the issue's number.

    A new issue replaces a locked one if there is news, or if GitHub refuses the edit.
    """
    if issue is None:
        return api.add_issue(TITLE, body)
    edit = partial(api.edit_issue, issue.number, body, reopen=news is not None)
    if issue.locked:
        if news is None and accepted(edit):
            return issue.number
        return api.add_issue(TITLE, f"{body}\n\nThis follows #{issue.number}, which is locked.")
    # Post the comment first. Once the issue is edited, a repeated attempt would find no new fault to report.
    if news and key not in Thread(api.comments(issue.number)).notes:
        api.add_comment(issue.number, f"{note_mark(key)}\n{news}")
    edit()
    return issue.number


def _verdict_of_part(
    api: Api, config: Config, config_path: str, night: Night, part: Part
) -> tuple[Attempt, CommitVerdict]:
    """Return the last attempt that measured one part of the night, and the verdict on its results."""
    run_id, newest = night.attempt
    attempt = run_id, last_measuring_attempt(api, run_id, newest, PREFIXES[part])
    try:
        if part == "suite":
            return attempt, verdict_of_release(api, config, config_path, night.commit, attempt)
        results = fetch_results(api, *attempt, EXPLORE_PREFIX)
    except CannotJudge as problem:
        return attempt, CommitVerdict(problem="This part ended without usable results.", detail=str(problem))
    origin = RunOrigin(night.commit, source=config.source_digest)
    return attempt, CommitVerdict(results, origin_problem(results, origin, api.parents))


def _state_mark(state: NightState) -> tuple[str, int]:
    """Return the hidden line that stores the state, and how many of the newest faults did not fit in it."""
    kept = len(state.faults)
    while len(packed := pack(AS_JSON, replace(state, faults=state.faults[:kept]))) > STATE_BYTES:
        kept = kept * 9 // 10
    return f"<!-- cinn-diff nightly {VERSION} {packed} -->", len(state.faults) - kept


def _render_to_fit(
    name: str,
    repository: str,
    changes: NightChanges,
    templates: Mapping[str, str],
    values: Mapping[str, object],
) -> str:
    """Render a template, with fewer and fewer faults until the text fits in TEXT_BYTES."""

    def artifact(fault: TrackedFault) -> str:
        """Return the name of the artifact that holds the fault's reproducer."""
        return report_artifact(fault.attempt[1], PREFIXES[fault.key.part])

    for max_rows in ROWS_SHOWN:
        text = message(
            name,
            templates,
            changes=changes,
            repository=repository,
            artifact=artifact,
            most=max_rows,
            **values,
        )
        if len(text.encode()) <= TEXT_BYTES:
            break
    return text
