"""Repeats a whole step after a temporary error.

A write that seemed to fail may have taken effect, so it is not safe to send it again. It is safe to start the
step again, because every step first reads what GitHub holds and then writes only what is missing.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TypeVar

import requests
from github import GithubException, RateLimitExceededException

from ...core.errors import CannotJudge

T = TypeVar("T")

PAUSES = (2, 8, 30, 60)
RATE_LIMIT_PAUSE = 60
MAX_PAUSE_SECONDS = 300
HOUR_SPENT = "The repository has used up this hour's API calls."


class HourlyLimit(CannotJudge):
    """The hourly limit of API calls is used up, and resets too late to keep a runner waiting."""

    def __init__(self) -> None:
        super().__init__(
            f"{HOUR_SPENT} The reconcile workflow catches up on pull requests and merge groups; "
            "re-run any other job later."
        )


def retrying(step: Callable[[], T]) -> T:
    """Run a step, and repeat it after a pause when a call to GitHub has a temporary error.

    Raise CannotJudge if GitHub refuses the call, keeps failing, or has no calls left in this hour.
    """
    pauses = iter(PAUSES)
    while True:
        try:
            return step()
        except (GithubException, requests.RequestException) as problem:
            if isinstance(problem, GithubException) and is_refusal(problem):
                raise CannotJudge(
                    f"GitHub refused a call ({_describe(problem)}). "
                    "Check the token, and the `permissions:` of this job."
                ) from problem
            if _hourly_limit_lifts_in(problem) > MAX_PAUSE_SECONDS:
                raise HourlyLimit from problem
            pause = next(pauses, None)
            if pause is None:
                raise CannotJudge(
                    f"A call to GitHub kept failing ({_describe(problem)}). Re-run this job later."
                ) from problem
            time.sleep(min(max(pause, _asked_pause(problem)), MAX_PAUSE_SECONDS))


def is_refusal(problem: GithubException) -> bool:
    """Return whether GitHub understood the call, and would give the same error again."""
    return problem.status < 500 and not _is_rate_limit(problem)


def _is_rate_limit(problem: GithubException) -> bool:
    return (
        problem.status == 429
        or isinstance(problem, RateLimitExceededException)
        or "retry-after" in (problem.headers or {})
    )


def _asked_pause(problem: Exception) -> float:
    """Return the seconds to wait after a rate limit, or 0 for any other error."""
    if not isinstance(problem, GithubException) or not _is_rate_limit(problem):
        return 0
    headers = problem.headers or {}
    if headers.get("retry-after", "").isdigit():
        return int(headers["retry-after"])
    return _hourly_limit_lifts_in(problem) or RATE_LIMIT_PAUSE


def _hourly_limit_lifts_in(problem: Exception) -> float:
    """Return the seconds until the used-up hourly limit resets, or 0 if it is not used up."""
    headers = (problem.headers or {}) if isinstance(problem, GithubException) else {}
    if headers.get("x-ratelimit-remaining") == "0" and headers.get("x-ratelimit-reset", "").isdigit():
        return int(headers["x-ratelimit-reset"]) - time.time() + 1
    return 0


def _describe(problem: Exception) -> str:
    """Describe a failed call for a message: its HTTP status and GitHub's text, or the error's type."""
    if not isinstance(problem, GithubException):
        # The text of a transport error holds the URL, and a download link is a secret.
        return type(problem).__name__
    message = problem.data.get("message") if isinstance(problem.data, dict) else None
    return f"{problem.status} {message}" if message else str(problem.status)
