"""*Reconciling* finds the pull requests and merge groups that are *behind*: an update would write something.

This makes up for lost events. Reconciling only reads, because each update must run in the concurrency group
of its own branch. The budget of API calls covers those updates too.

Reading a pull request takes about five calls, and reading its status takes one. So a large repository is
searched in this order: the pull requests that GitHub lists as pending, those that changed last, and a random
sample, which reaches all the others over time.
"""

from __future__ import annotations

import functools
import itertools
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from ...core.errors import CannotJudge
from ..commit.scope import BaseConfigs, ReadConfig, ends_as_untouched, pull_scope
from ..measure.waiting import wait_for_end
from ..pull.decision import Decision, decide
from ..pull.facts import PullFacts, on_one_branch
from ..pull.reading import read_pull
from ..pull.status import DRAFT
from ..pull.thread import Thread
from ..rest.api import Api
from ..rest.client import BudgetSpent
from ..rest.facts import MEASURE_WORKFLOW, Branch, Pull, WorkflowRun
from ..rest.retry import HourlyLimit, retrying
from .merge_groups import ended_groups

DEFAULT_BUDGET = 250
# The share of the budget for pull requests that are not known to be pending and turn out to be up to date.
ROUTINE_SHARE = 0.22
# The calls of that share that are kept for the random sample.
SAMPLE_CALLS = 8
# The calls of the hourly limit that are left for events and for the repository's other workflows.
HOURLY_RESERVE = 200
# The most calls that an update needs beyond those of a reading, not counting replies. They are its writes,
# and the reads that were cached here.
UPDATE_CALLS = 14


@dataclass
class ReconcileResult:
    open: int = 0
    looked_at: set[int] = field(default_factory=set)
    # One pull request for each branch that is behind, and the run of each merge group that is.
    behind: dict[Branch, int] = field(default_factory=dict)
    groups: dict[Branch, int] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


class Reconciler:
    def __init__(self, api: Api, config_path: str) -> None:
        self._api = api
        self._config_path = config_path
        self._base_configs = BaseConfigs(api, config_path)
        self._status = functools.cache(api.status)
        self._found = ReconcileResult()
        self._pulls: list[Pull] = []
        self._read_branches: set[Branch] = set()
        # The newest run of each head, as far as the list of recent runs goes.
        self._runs: dict[tuple[Branch | None, str], WorkflowRun] = {}
        # The calls that were spent on reading pull requests that turned out to be behind.
        self._useful_calls = 0
        # The calls that are reserved for the updates.
        self._reserved = 0

    def check_all(self, budget: int) -> ReconcileResult:
        """Return the pull requests and merge groups that are behind, within `budget` API calls."""
        self._api.budget.limit = budget
        with suppress(BudgetSpent, HourlyLimit):
            self._pulls = pulls = retrying(self._api.open_pulls)
            self._found.open = len(pulls)
            runs = retrying(lambda: self._api.newest_runs(MEASURE_WORKFLOW))
            self._runs = {(run.branch, run.head): run for run in sorted(runs, key=lambda run: run.key)}
            with self._recording_errors("The merge queue"):
                self._check_groups()
            pending: set[int] = set()
            with self._recording_errors("The search for pending pull requests"):
                pending = retrying(self._api.pending_pulls)

            # Shuffle them, so that pull requests that stay pending cannot hide the others forever.
            shuffled = random.sample(pulls, len(pulls))
            by_last_run = sorted(shuffled, key=self._run_update_time, reverse=True)
            self._check([pull for pull in by_last_run if pull.number in pending], self._is_stuck, budget)
            routine = budget * ROUTINE_SHARE
            self._check(_interleave(pulls, by_last_run), self._has_changed, routine - SAMPLE_CALLS)
            # A change to the base's config does not mark a pull request as changed, but may invalidate its
            # label.
            labelled: list[Pull] = []
            with self._recording_errors("A base branch's config"):
                labelled = retrying(lambda: list(filter(self._has_label, shuffled)))
            self._check(_interleave(labelled, shuffled), lambda _: True, routine)
        return self._found

    def check_pull(self, number: int) -> ReconcileResult:
        """Return one pull request as behind.

        First wait for its run, if no event will report the run's end.
        """
        pull = retrying(lambda: self._api.pull(number))
        if pull.branch is None:
            raise CannotJudge(f"The fork of pull request {number} is gone.")
        facts = retrying(lambda: self._read(pull))
        if facts.run and facts.run.silent and not facts.run.finished:
            wait_for_end(self._api, facts.run)
        return ReconcileResult(1, {number}, {pull.branch: number})

    def _check_groups(self) -> None:
        """Record each merge group whose run has ended, but whose status is missing, pending or older."""
        for run in retrying(lambda: ended_groups(self._api)):
            status = retrying(functools.partial(self._status, run.head))
            if run.branch and (status is None or status.state == "pending" or status.written < run.started):
                self._reserve(UPDATE_CALLS)
                self._found.groups[run.branch] = run.id

    def _check(self, pulls: list[Pull], is_due: Callable[[Pull], bool], max_calls: float) -> None:
        """Read each pull request for which `is_due` holds, until `max_calls` calls have found nothing."""
        for pull in pulls:
            if self._api.budget.used - self._useful_calls >= max_calls:
                return
            if pull.branch is None or pull.branch in self._read_branches:
                continue
            self._leave_hourly_reserve()
            with self._recording_errors(f"Pull request {pull.number}"):
                if retrying(functools.partial(is_due, pull)):
                    self._check_branch(pull.branch)
            self._found.looked_at.add(pull.number)

    def _run_update_time(self, pull: Pull) -> float:
        """Return when the newest run of the pull request's head was last updated, or 0 with no run."""
        run = self._runs.get((pull.branch, pull.head))
        return run.updated if run else 0

    def _has_label(self, pull: Pull) -> bool:
        """Return whether the pull request has the automerge label that its base branch's config names."""
        config = self._base_configs.of(pull.base_branch).config if pull.labels else None
        return config is not None and pull.has_label(config.automerge.label)

    def _is_stuck(self, pull: Pull) -> bool:
        """Return whether the status is missing or pending, and no event is certain to change that."""
        run = self._runs.get((pull.branch, pull.head))
        if run is None and self._base_configs.of(pull.base_branch) == ReadConfig():
            return False
        status = self._status(pull.head)
        if status is None or status.state != "pending":
            return status is None
        if status.description == DRAFT:
            return not pull.draft
        return run is None or run.finished or run.silent

    def _has_changed(self, pull: Pull) -> bool:
        """Return whether the pull request is stuck, or it or its run has changed since the last status."""
        status = self._status(pull.head)
        run = self._runs.get((pull.branch, pull.head))
        if status is None or status.written < pull.updated or self._is_stuck(pull):
            return True
        return run is not None and status.written < run.updated and not ends_as_untouched(run, status)

    def _check_branch(self, branch: Branch) -> None:
        """Read the pull requests from a branch.

        If any is behind, record the branch and reserve API calls for its update.
        """
        self._read_branches.add(branch)
        siblings = [pull for pull in self._pulls if pull.branch == branch]
        used_before = self._api.budget.used
        readings = retrying(lambda: on_one_branch([self._read(pull) for pull in siblings]))
        decisions = [decide(facts) for facts in readings]
        if any(map(_is_behind, readings, decisions)):
            calls = self._api.budget.used - used_before
            writes = sum(
                UPDATE_CALLS + len(decision.notes) + len(decision.reactions) for decision in decisions
            )
            passes = 2 if any(decision.start or decision.retry for decision in decisions) else 1
            self._reserve(passes * (calls + writes))
            self._useful_calls += calls
            self._found.behind[branch] = siblings[0].number

    def _read(self, pull: Pull) -> PullFacts:
        """Read the facts that `decide` needs about a pull request, and write nothing."""
        thread = Thread(self._api.comments(pull.number))
        scope = pull_scope(
            self._api, self._config_path, pull.number, pull.base_branch, pull.head, self._base_configs
        )
        return read_pull(self._api, pull, thread, scope, reconciling=True)

    def _reserve(self, calls: int) -> None:
        """Set API calls aside for a later update. Raise BudgetSpent if too few are left."""
        self._api.budget.reserve(calls)
        self._reserved += calls

    def _leave_hourly_reserve(self) -> None:
        """Raise BudgetSpent if the calls left in this hour are needed for updates and other workflows."""
        left = self._api.hourly_calls_left
        if left is not None and left < HOURLY_RESERVE + self._reserved:
            raise BudgetSpent

    @contextmanager
    def _recording_errors(self, subject: str) -> Iterator[None]:
        """Record an error about `subject` and go on, so that the other things are still checked."""
        try:
            yield
        except (BudgetSpent, HourlyLimit):
            raise
        except Exception as problem:
            reason = problem if isinstance(problem, CannotJudge) else repr(problem)
            self._found.problems.append(f"{subject} could not be read. {reason}")


def _interleave(first: list[Pull], second: list[Pull]) -> list[Pull]:
    return [pull for pair in itertools.zip_longest(first, second) for pull in pair if pull]


def _is_behind(facts: PullFacts, decision: Decision) -> bool:
    """Return whether carrying out the decision would write something to the pull request."""
    main = facts.thread.main
    return bool(
        decision.withdraw
        or decision.grant
        or decision.start
        or decision.retry
        or decision.notes
        or decision.reactions
        or (decision.comment != (main and main.body) and not facts.pull.locked)
        or (decision.status and decision.status.fitted() != facts.status)
    )
