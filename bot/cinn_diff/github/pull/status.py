"""Chooses the status of a pull request's head. The status is about the results, and never about the label."""

from __future__ import annotations

from ..rest.facts import STATUS_OF_VERDICT, CommitStatus
from .consent import Waiver
from .facts import PullFacts
from .state import State

SHARED_HEAD = "Several open pull requests share this branch, and a commit has one status. Close all but one."
DRAFT = "A draft is not measured. Mark it as ready for review, or comment `/cinn-diff`."
NO_RUN_CAME = "No run has measured this head. Resolve any conflicts, then push, or close and reopen."


def head_status(facts: PullFacts, state: State, waiver: Waiver | None) -> CommitStatus | None:
    """Return the status to set, or None to leave it unchanged. `waiver` is the waiver in effect, if any."""
    scope = facts.scope
    stored = state.outcome
    result = (
        CommitStatus(STATUS_OF_VERDICT[stored.verdict], stored.description, stored.url) if stored else None
    )
    if waiver:
        result = CommitStatus("success", f"Waived by {waiver.user}, not measured: {waiver.reason}")
    if facts.shared_head:
        return CommitStatus("error", SHARED_HEAD) if scope.relevance.measure else None
    if scope.lacks_config:
        return _without_config(facts, result)
    if not scope.relevance.measure:
        # The config may have changed since the run, or the run may have used another config. A failure of
        # this head still stands.
        return result if state.is_failing else scope.untouched_status
    if result:
        return result
    return _without_result(facts, state)


def _without_result(facts: PullFacts, state: State) -> CommitStatus:
    """Return the pending or error status of a head that needs measuring and has no verdict yet."""
    run = facts.run
    if run and run.skipped and facts.pull.draft:
        return CommitStatus("pending", DRAFT)
    if (run is None or run.skipped) and facts.reconciling:
        return CommitStatus("error", NO_RUN_CAME)
    if run is None or run.skipped:
        return CommitStatus("pending", "Waiting for a run. None starts while the pull request has conflicts.")
    if run.awaits_approval:
        return CommitStatus("pending", "Waiting for a maintainer to approve the run.", run.url)
    if run.finished or state.serves_try_run(run.key):
        return CommitStatus(
            "error", "The whole suite has not run on this head. Comment `/cinn-diff`.", run.url
        )
    return CommitStatus("pending", "Measuring this head.", run.url)


def _without_config(facts: PullFacts, result: CommitStatus | None) -> CommitStatus | None:
    """Return the status when no usable config was found, or None to leave it unchanged.

    The cause may be a wrong config path in just this workflow, so an existing result stays. This function
    never sets a green status.
    """
    if result and result.state != "success":
        return result
    if not (result or facts.status or facts.run or facts.scope.base.problem):
        # With neither the config nor the measure workflow, the branch has never asked for a status.
        return None
    valid_statuses = [status.fitted() for status in (result, facts.scope.untouched_status) if status]
    if facts.status and (facts.status.state == "failure" or facts.status in valid_statuses):
        return None
    return facts.scope.no_config_status
