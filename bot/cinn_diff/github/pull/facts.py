"""The facts that GitHub holds about one pull request, which `reading.py` passes to `decision.py`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ..commit.scope import Scope
from ..commit.verdict import CommitVerdict
from ..rest.facts import Comment, CommitStatus, Pull, Review, WorkflowRun
from .state import FailedAttempt, Push
from .thread import Thread


@dataclass(frozen=True)
class PullFacts:
    repository: str
    pull: Pull
    thread: Thread
    scope: Scope
    # The newest attempt to measure the head, and its verdict if the state has not yet recorded its end.
    run: WorkflowRun | None
    run_verdict: CommitVerdict | None
    push: Push
    # The stored pass was decided under an earlier config of the base branch, and holds under the current
    # config.
    pass_holds: bool
    # The attempts that gave wrong results, since the last attempt whose end the state has recorded.
    failures: list[FailedAttempt]
    # The comments with a command that has had no answer.
    commands: list[Comment]
    # The commenters, reviewers and pushers who matter here and have write access.
    writers: frozenset[str]
    # These four are read only where they can change the decision.
    reviews: list[Review]
    force_pushed: float
    status: CommitStatus | None
    templates: Mapping[str, str]
    # Reconciling comes long after the push, so a run that has not started by then never will.
    reconciling: bool
    # Another open pull request has this head, and one of the two needs measuring.
    shared_head: bool = False
    # The URL at which the full report of `run_verdict` will be.
    page_url: str | None = None


def on_one_branch(readings: list[PullFacts]) -> list[PullFacts]:
    """Mark the pull requests from one branch as `shared_head`, if there are several and any needs a run.

    GitHub keeps a status for each commit, so a pass for one of them would also show on the others.
    """
    shared = len(readings) > 1 and any(facts.scope.relevance.measure for facts in readings)
    return [replace(facts, shared_head=shared) for facts in readings]
