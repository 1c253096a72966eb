"""Finds the pull request or merge group that an event is about, and brings it up to date."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from ...core.errors import CannotJudge
from ..commit.scope import Scope, pull_scope
from ..pull.comment_bodies import run_context
from ..pull.decision import decide
from ..pull.facts import PullFacts, on_one_branch
from ..pull.reading import read_pull
from ..pull.thread import Thread
from ..pull.writing import PullWriter
from ..rest.api import Api
from ..rest.facts import MEASURE_WORKFLOW, Branch, CommitStatus, Pull, WorkflowRun
from ..rest.retry import HourlyLimit, retrying
from .actions import page_upload
from .merge_groups import update_merge_group

MAX_PASSES = 6
UNPUBLISHED = "The result could not be published. Re-run the publish job, or the reconcile workflow."


class Publisher:
    def __init__(self, api: Api, config_path: str, *, reconciling: bool = False) -> None:
        self._api = api
        self._config_path = config_path
        self._reconciling = reconciling
        self._writer = PullWriter(api)
        self._event_runs: list[WorkflowRun] = []
        # The latest scope of each pull request, by its number. The value is None until the scope has been
        # read.
        self._scopes: dict[int, Scope | None] = {}

    @property
    def warnings(self) -> list[str]:
        return self._writer.warnings

    def on_run(self, run: WorkflowRun) -> None:
        """Handle a `workflow_run` event of the measure workflow or the relay workflow."""
        self._event_runs.append(run)
        ended_measuring = run.workflow == MEASURE_WORKFLOW and run.finished
        with self._cleanup_on_failure(run if ended_measuring else None):
            if run.event == "merge_group" and run.workflow == MEASURE_WORKFLOW:
                retrying(lambda: update_merge_group(self._api, self._config_path, run))
            elif run.event in ("pull_request", "pull_request_review") and run.branch:
                self._update(run.branch)
                if any(scope and scope.head == run.head for scope in self._scopes.values()):
                    return
                if ended_measuring:
                    retrying(lambda: self._close_status(run))
                elif run.event == "pull_request_review":
                    retrying(lambda: self._hand_over(run.head))

    def update_branch(self, branch: Branch, trigger: int | None = None) -> None:
        """Bring the pull requests from a branch up to date.

        `trigger` is the id of the comment that started this job, if a comment did.
        """
        with self._cleanup_on_failure(None):
            self._update(branch, trigger)

    def _update(self, branch: Branch, trigger: int | None = None) -> None:
        """Update a branch's pull requests, and start again if they change meanwhile.

        Raise CannotJudge after `MAX_PASSES` tries.
        """
        for _ in range(MAX_PASSES):
            if retrying(lambda: self._update_once(branch, trigger)):
                return
        raise CannotJudge("The pull request kept changing while it was being updated. Re-run this job.")

    def _update_once(self, branch: Branch, trigger: int | None) -> bool:
        """Read, decide and write for a branch's pull requests. Return False if this must be repeated."""
        pulls = self._api.pulls_from(branch)
        current = [pull for pull in pulls if pull.state == "open"]
        if pulls and not current:
            self._cancel_runs(pulls[0])
            current = [pulls[0]] if pulls[0].state == "closed" else []
        readings = on_one_branch([self._read(pull, trigger) for pull in current])
        return all(self._writer.write(facts, decide(facts)) for facts in readings)

    def _read(self, pull: Pull, trigger: int | None) -> PullFacts:
        """Read the facts of a pull request.

        Also remove a label that was granted for an older head, and write the full report of a run that has
        just ended.
        """
        self._scopes.setdefault(pull.number)
        thread = Thread(self._api.comments(pull.number))
        # Remove a stale label before any further read, because each read may fail.
        pull = self._writer.withdraw_from_older_head(pull, thread)
        scope = pull_scope(self._api, self._config_path, pull.number, pull.base_branch, pull.head)
        self._scopes[pull.number] = scope
        known = [*self._event_runs, *self._writer.started]
        facts = read_pull(
            self._api, pull, thread, scope, known_runs=known, trigger=trigger, reconciling=self._reconciling
        )
        return _with_page(facts)

    def _hand_over(self, head: str) -> None:
        """Ask the reconcile workflow to update the open pull requests that have this head.

        The run of a review event may not name the fork. This job is then in the wrong concurrency group, and
        must not write.
        """
        for pull in self._api.open_pulls():
            if pull.head == head:
                self._writer.hand_over(pull)

    def _cancel_runs(self, pull: Pull) -> None:
        """Cancel the runs of a closed or merged pull request, to free the runners."""
        for run in self._api.measure_runs(pull.head):
            running = (run.event, run.branch, run.conclusion) == ("pull_request", pull.branch, None)
            # The pull request may have been reopened in the meantime, and then the run is needed.
            if running and self._api.pull(pull.number).state != "open":
                self._api.cancel(run.id)

    def _close_status(self, run: WorkflowRun) -> None:
        """Turn a pending status into an error, for a commit that is no longer a pull request's head."""
        current_status = self._api.status(run.head)
        if current_status and current_status.state == "pending":
            reason = "This commit has no result, since it is no longer the head of a pull request."
            self._api.set_status(run.head, CommitStatus("error", reason, run.url))

    @contextmanager
    def _cleanup_on_failure(self, ended: WorkflowRun | None) -> Iterator[None]:
        """Take back the label if the update fails, and set an error status on the run that `ended`.

        No later event comes for a run that has ended, so its status must not stay pending.
        """
        try:
            yield
        except HourlyLimit:
            raise
        except Exception:
            status = CommitStatus("error", UNPUBLISHED, ended.url if ended else None)
            for number, scope in self._scopes.items():
                with suppress(Exception):
                    if ended and scope and scope.relevance.measure and scope.head == ended.head:
                        self._api.remove_label(number, scope.automerge.label)
                    self._writer.retract_label(number, status)
            if ended:
                with suppress(Exception):
                    self._api.set_status(ended.head, status)
            raise


def _with_page(facts: PullFacts) -> PullFacts:
    """Write the full report of a run that has just ended, unless its numbers do not count."""
    run_verdict = facts.run_verdict
    upload = page_upload()
    if not (upload and facts.run and run_verdict and run_verdict.results) or run_verdict.problem:
        return facts
    return replace(facts, page_url=upload.write(run_verdict.results, run_context(facts, facts.run)))
