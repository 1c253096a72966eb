"""All that GitHub holds about one pull request, as `reading.py` hands it to `decision.py`."""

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
    # The newest attempt to measure the head, and what it proves if the state has not yet seen its end.
    run: WorkflowRun | None
    judged: CommitVerdict | None
    push: Push
    # The stored pass was judged under an earlier config of the base branch, and holds under today's.
    pass_holds: bool
    # The attempts that failed on their numbers since the state last saw one end.
    failures: list[FailedAttempt]
    # The comments with a command that has had no answer.
    commands: list[Comment]
    # Of the people whose word matters here, those who have write access.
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
    # Where the full report of `judged` will be.
    page_url: str | None = None


def on_one_branch(readings: list[PullFacts]) -> list[PullFacts]:
    shared = len(readings) > 1 and any(facts.scope.relevance.measure for facts in readings)
    return [replace(facts, shared_head=shared) for facts in readings]
