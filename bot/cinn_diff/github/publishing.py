"""Finds what an event is about, and has it brought up to date."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace

from ..core.errors import CannotJudge
from .api import Api
from .commit_verdict import judge_run
from .facts import MEASURE_WORKFLOW, Branch, CommitStatus, Pull, WorkflowRun, newest_run
from .pull_decision import PullFacts, decide
from .pull_reading import read_pull
from .pull_writing import withdraw_from_older_head, write_decision
from .retry import retrying
from .scope import Scope, pull_scope, queue_scope
from .thread import Thread

QUEUE_BRANCH = re.compile(r"gh-readonly-queue/(?P<base>.+)/pr-\d+-[0-9a-f]+")
MAX_PASSES = 6


class Publisher:
    def __init__(self, api: Api, config_path: str) -> None:
        self._api, self._config_path = api, config_path
        self._known_runs: list[WorkflowRun] = []
        # The latest look at each pull request, by its number.
        self._scopes: dict[int, Scope] = {}

    def on_run(self, run: WorkflowRun) -> None:
        """For a `workflow_run` event of the measure workflow or the relay."""
        self._known_runs.append(run)
        ended_measuring = run.workflow == MEASURE_WORKFLOW and run.finished
        try:
            if run.event == "merge_group" and run.workflow == MEASURE_WORKFLOW:
                retrying(lambda: self._update_queue(run))
            elif run.event == "pull_request" and run.branch:
                self.update_branch(run.branch)
                if ended_measuring and all(scope.head != run.head for scope in self._scopes.values()):
                    retrying(lambda: self._close_status(run))
        except Exception:
            if ended_measuring:
                self._give_up(run)
            raise

    def update_branch(self, branch: Branch, prompt: int | None = None) -> None:
        for _ in range(MAX_PASSES):
            if retrying(lambda: self._pass(branch, prompt)):
                return
        raise CannotJudge("The pull request kept changing while it was being updated. Re-run this job.")

    def _pass(self, branch: Branch, prompt: int | None) -> bool:
        pulls = self._api.pulls_from(branch)
        current = [pull for pull in pulls if pull.state == "open"]
        current = current or [pull for pull in pulls[:1] if pull.state == "closed"]
        looks = [self._read(pull, prompt) for pull in current]
        shared = len(looks) > 1 and any(facts.scope.relevance.measure for facts in looks)
        looks = [replace(facts, shared_head=shared) for facts in looks]
        return all(write_decision(self._api, facts, decide(facts), self._known_runs) for facts in looks)

    def _read(self, pull: Pull, prompt: int | None) -> PullFacts:
        thread = Thread(self._api.comments(pull.number))
        # Before any further read, because each of those may fail.
        pull = withdraw_from_older_head(self._api, pull, thread)
        scope = pull_scope(self._api, self._config_path, pull.number, pull.base_branch, pull.head)
        self._scopes[pull.number] = scope
        return read_pull(self._api, pull, thread, scope, self._known_runs, prompt)

    def _update_queue(self, run: WorkflowRun) -> None:
        """A merge group gets the status alone: it has no thread to comment on and no label."""
        named = QUEUE_BRANCH.fullmatch(run.branch.name) if run.branch else None
        if named is None:
            raise CannotJudge("This merge group's branch is not named as GitHub names them.")
        scope = queue_scope(self._api, self._config_path, named["base"], run.head)
        listed = [other for other in self._api.measure_runs(run.head) if other.event == "merge_group"]
        run = newest_run([run, *listed]) or run
        if not scope.relevance.measure:
            status = scope.unmeasured_status
        elif run.finished:
            status = judge_run(self._api, run, scope).status(run.url)
        else:
            status = CommitStatus("pending", "Measuring this merge group.", run.url)
        self._api.set_status(run.head, status)

    def _close_status(self, run: WorkflowRun) -> None:
        if self._api.is_pending(run.head):
            self._api.set_status(
                run.head, CommitStatus("error", "No longer the head of a pull request.", run.url)
            )

    def _give_up(self, run: WorkflowRun) -> None:
        """No later event will come for this run, so leave neither a label nor a pending status behind."""
        for number, scope in self._scopes.items():
            if scope.relevance.measure and scope.head == run.head:
                with suppress(Exception):
                    self._api.remove_label(number, scope.automerge.label)
        with suppress(Exception):
            advice = "The result could not be published. Re-run the publish job."
            self._api.set_status(run.head, CommitStatus("error", advice, run.url))
