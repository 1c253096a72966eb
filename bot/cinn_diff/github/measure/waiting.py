"""Waits for other workflows. This runs on a hosted runner, so that no GPU sits idle."""

from __future__ import annotations

import itertools
import posixpath
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from http import HTTPStatus

import requests

from ...core.errors import CannotJudge
from ...formats.github_settings import NO_WORKFLOW
from ..rest.api import Api
from ..rest.client import TIMEOUT_SECONDS
from ..rest.facts import Attempt, WorkflowRun, newest_run
from ..rest.retry import HourlyLimit, retrying
from .planning import Install, Plan

URL_POLL_SECONDS = 60
# The API is polled less often, because the whole repository shares one limit of calls.
API_POLL_SECONDS = 300
BUILD_POLL_SECONDS = 1200
END_POLL_SECONDS = 120
# A hosted job is stopped after six hours.
END_WAIT_MINUTES = 340
# Runs of other events are filed under the default branch's commit, whatever they built.
BUILDING_EVENTS = ("pull_request", "merge_group", "push", "workflow_dispatch")
FAILED = ("failure", "timed_out", "startup_failure", "cancelled")


def must_wait_for_urls(plan: Plan) -> bool:
    """Return whether the tested wheel has a URL, and that wheel or the base's wheel does not exist yet."""
    wheel = plan.paddle.wheel
    return wheel is not None and (not _exists(wheel) or _base_is_missing(plan))


def wait_for_wheels(api: Api, plan: Plan, own_run: int) -> int:
    """Wait for the tested wheel and then for the base's, in `wait_minutes` altogether.

    Return the run that holds the tested wheel if that is an artifact, and `own_run` otherwise.
    """
    paddle = plan.paddle
    start = time.monotonic()
    holder = own_run
    if paddle.wheel:
        _wait_for_url(api, paddle.wheel, paddle, plan.origin.head, own_run)
    elif paddle.artifact:
        holder = _wait_for_artifact(api, paddle.artifact, paddle, plan.origin.head, own_run)
    minutes_left = paddle.wait_minutes - (time.monotonic() - start) / 60
    for _ in _polls(minutes_left, URL_POLL_SECONDS):
        if not _base_is_missing(plan):
            return holder
    raise _out_of_time(f"The base's wheel {paddle.base}", paddle)


def _base_is_missing(plan: Plan) -> bool:
    """Return whether the server of the base's wheel answers 404.

    A server that refuses this runner, or that this runner cannot reach, may still serve the runners that
    measure. A previous release is never waited for, because nobody is building it.
    """
    base = plan.paddle.base
    if plan.release or not base or not base.startswith(("http://", "https://")):
        return False
    return _status_of(base) == HTTPStatus.NOT_FOUND


def _wait_for_url(api: Api, url: str, paddle: Install, head: str, own_run: int) -> None:
    """Wait until the wheel's URL exists. Raise CannotJudge if its build fails or the time runs out.

    The build is watched only if `paddle.workflow` names it. Otherwise this makes no API call.
    """
    for seconds in _polls(paddle.wait_minutes, URL_POLL_SECONDS):
        if _exists(url):
            return
        if seconds % BUILD_POLL_SECONDS == 0 and paddle.workflow not in (None, NO_WORKFLOW):
            with suppress(HourlyLimit):
                failed = retrying(lambda: _failed_build(api, _building_runs(api, head), paddle, own_run))
                if failed and not _exists(url):
                    raise _build_failed(f"The wheel {url}", failed)
    raise _out_of_time(f"The wheel {url}", paddle)


def _wait_for_artifact(api: Api, name: str, paddle: Install, head: str, own_run: int) -> int:
    """Wait for an artifact, and return the id of the newest run of this commit that has it."""
    ended_without: set[Attempt] = set()

    def holder() -> int | None:
        """Return the id of the newest run that has the artifact, or None. Raise if its build has failed."""
        runs = _building_runs(api, head)
        failed = _failed_build(api, runs, paddle, own_run)
        for run in sorted(runs, key=lambda run: run.key, reverse=True):
            if run.key in ended_without:
                continue
            if any(artifact.name == name for artifact in api.artifacts(run.id)):
                return run.id
            if run.finished:
                ended_without.add(run.key)
        if failed:
            raise _build_failed(f"The artifact {name}", failed)
        return None

    for _ in _polls(paddle.wait_minutes, API_POLL_SECONDS):
        with suppress(HourlyLimit):
            if found := retrying(holder):
                return found
    raise _out_of_time(f"The artifact {name}", paddle)


def wait_for_end(api: Api, run: WorkflowRun) -> None:
    """Wait until this attempt ends, is replaced or is gone, but at most `END_WAIT_MINUTES`."""
    for _ in _polls(END_WAIT_MINUTES, END_POLL_SECONDS):
        with suppress(HourlyLimit):
            now = retrying(lambda: api.run(run.id))
            if now is None or now.key > run.key or (now.key == run.key and now.finished):
                return


def _polls(minutes: float, interval: int) -> Iterator[int]:
    """Yield at once, after each interval and at the deadline.

    Each value is the sum of the intervals so far.
    """
    deadline = time.monotonic() + minutes * 60
    for seconds in itertools.count(0, interval):
        yield seconds
        left = deadline - time.monotonic()
        if left <= 0:
            return
        time.sleep(min(interval, left))


def _exists(url: str) -> bool:
    """Return whether the URL can be reached, and answers without an HTTP error."""
    status = _status_of(url)
    return status is not None and status < HTTPStatus.BAD_REQUEST


def _status_of(url: str) -> int | None:
    """Return the HTTP status code that the URL answers with, or None if the request fails."""
    # Signed URLs refuse HEAD, so this is a GET whose body is never read.
    try:
        with requests.get(url, stream=True, timeout=TIMEOUT_SECONDS) as response:
            return response.status_code
    except requests.RequestException:
        return None


def _building_runs(api: Api, head: str) -> list[WorkflowRun]:
    """Return the workflow runs of a commit that may be building its wheel."""
    return api.runs_of(head, BUILDING_EVENTS)


def _failed_build(api: Api, runs: list[WorkflowRun], paddle: Install, own_run: int) -> str | None:
    """Return the name of the failed workflow or job, if its failure means that no wheel will come."""
    others = [run for run in runs if run.id != own_run and not run.workflow.startswith("cinn-diff-")]
    if paddle.workflow is None:
        # Any of these workflows may be the build, so all of them must have ended.
        newest = {run.workflow: run for run in sorted(others, key=lambda run: run.key)}.values()
        failed = [run.workflow for run in newest if run.conclusion in FAILED]
        return ", ".join(failed) if all(run.finished for run in others) else None
    run = newest_run([run for run in others if run.workflow == posixpath.basename(paddle.workflow)])
    if run and paddle.job:
        # A job of a called workflow is named `CALLER / JOB`, and one of a matrix `JOB (VALUES)`.
        for name, conclusion in api.job_conclusions(run.id).items():
            if conclusion in (*FAILED, "skipped") and paddle.job in (name, *re.split(r" / | \(", name)):
                return f"{name} in {run.workflow}"
    return run.workflow if run and run.conclusion in FAILED else None


def _build_failed(what: str, failed: str) -> CannotJudge:
    """Return the error that says that `what` will not come, because a workflow or job failed."""
    return CannotJudge(
        f"{what} will not come, because {failed} did not succeed. Fix that, then run again. "
        "If the wheel is built elsewhere, set paddle.workflow to its workflow, or to `none`."
    )


def _out_of_time(what: str, paddle: Install) -> CannotJudge:
    """Return the error that says that `what` did not appear within `paddle.wait_minutes`."""
    return CannotJudge(
        f"{what} did not appear within {paddle.wait_minutes:g} minutes. "
        "Check the job that builds it, or raise paddle.wait_minutes, then run again."
    )
