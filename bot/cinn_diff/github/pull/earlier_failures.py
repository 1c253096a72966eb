"""Finds the attempts on which a head gave wrong results, so that a retry cannot hide them.

The bot sees most attempts when they end. This module also looks up the attempts that were re-run before the
bot saw them.
"""

from __future__ import annotations

from collections.abc import Iterable

from ...core.errors import CannotJudge
from ...core.results import CANDIDATE_WRONG, Results
from ...report.comment import status_line
from ..commit.artifacts import NothingUploaded, fetch_results
from ..rest.api import Api
from ..rest.facts import Attempt, WorkflowRun
from .state import FailedAttempt


def failure_in(results: Results | None, attempt: Attempt, run_url: str) -> FailedAttempt | None:
    """Return a FailedAttempt if the results show a fault that is not known, and None otherwise.

    A failed speed gate does not count. Neither does a run with other models or settings.
    """
    if results is None or results.overrides:
        return None
    if any(
        row.verdict == "fail" and row.status in CANDIDATE_WRONG and not row.known for row in results.models
    ):
        return FailedAttempt(attempt, _attempt_url(run_url, attempt), status_line(results))
    return None


def unseen_failures(
    api: Api, runs: Iterable[WorkflowRun], after: Attempt, before: Attempt
) -> list[FailedAttempt]:
    """Return the failed attempts between `after` and `before`, both excluded."""
    urls = {(run.id, number): run.url for run in runs for number in range(1, run.attempt + 1)}
    found = [_look_up(api, attempt, urls[attempt]) for attempt in sorted(urls) if after < attempt < before]
    return [failure for failure in found if failure]


def _look_up(api: Api, attempt: Attempt, run_url: str) -> FailedAttempt | None:
    """Download an attempt's results, and return its failure, or None if it showed no wrong results.

    A failed attempt whose results are gone counts as a failure.
    """
    try:
        return failure_in(fetch_results(api, *attempt), attempt, run_url)
    except NothingUploaded:
        # A re-run may delete the artifacts. A failed attempt then counts, because nothing shows that it
        # failed for another reason.
        if api.conclusion(attempt) == "failure":
            return FailedAttempt(
                attempt, _attempt_url(run_url, attempt), "It failed, and its results are gone."
            )
    except CannotJudge:
        pass
    return None


def _attempt_url(run_url: str, attempt: Attempt) -> str:
    return f"{run_url}/attempts/{attempt[1]}"
