"""*Reconciling* finds the pull requests and merge groups that are *behind*: an update would write something.

It is what mends a lost event. It only reads, because each must be updated in its own branch's queue. Its
budget of calls covers those updates too.

Reading a pull request takes about five calls and its status one, so a large repository is searched in this
order: what GitHub lists as pending, what moved last, and a random sample, which in time reaches the rest.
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
# The share of the budget that may go on pull requests that are not known to be pending, and prove up to date.
ROUTINE_SHARE = 0.22
# What the random sample keeps of that share.
SAMPLE_CALLS = 8
# What reconciling leaves of the hourly limit, for events and for the repository's other workflows.
HOURLY_RESERVE = 200
# The most that an update adds to the calls of a reading, replies aside: its writes, and what was cached.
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
        self._api, self._config_path = api, config_path
        self._base_configs = BaseConfigs(api, config_path)
        self._status = functools.cache(api.status)
        self._found = ReconcileResult()
        self._pulls: list[Pull] = []
        self._read_branches: set[Branch] = set()
        # The newest run of each head, as far as the list of recent runs goes.
        self._runs: dict[tuple[Branch | None, str], WorkflowRun] = {}
        # The calls of the readings that found something, and those set aside for updates.
        self._fruitful = self._reserved = 0

    def of_all(self, budget: int) -> ReconcileResult:
        self._api.budget.limit = budget
        with suppress(BudgetSpent, HourlyLimit):
            self._pulls = pulls = retrying(self._api.open_pulls)
            self._found.open = len(pulls)
            runs = retrying(lambda: self._api.newest_runs(MEASURE_WORKFLOW))
            self._runs = {(run.branch, run.head): run for run in sorted(runs, key=lambda run: run.key)}
            with self._noting("The merge queue"):
                self._check_groups()
            pending: set[int] = set()
            with self._noting("The search for pending pull requests"):
                pending = retrying(self._api.pending_pulls)

            # Shuffled, so that those that stay pending cannot hide the others for good.
            shuffled = random.sample(pulls, len(pulls))
            by_last_run = sorted(shuffled, key=self._run_moved, reverse=True)
            self._check([pull for pull in by_last_run if pull.number in pending], self._is_stuck, budget)
            routine = budget * ROUTINE_SHARE
            self._check(_in_turn(pulls, by_last_run), self._has_moved, routine - SAMPLE_CALLS)
            # A change of the base's config moves no pull request, and may take a label's grounds away.
            labelled: list[Pull] = []
            with self._noting("A base branch's config"):
                labelled = retrying(lambda: list(filter(self._has_label, shuffled)))
            self._check(_in_turn(labelled, shuffled), lambda _: True, routine)
        return self._found

    def of_one(self, number: int) -> ReconcileResult:
        """First waits for the end of a run that will not announce it."""
        pull = retrying(lambda: self._api.pull(number))
        if pull.branch is None:
            raise CannotJudge(f"The fork of pull request {number} is gone.")
        facts = retrying(lambda: self._read(pull))
        if facts.run and facts.run.silent and not facts.run.finished:
            wait_for_end(self._api, facts.run)
        return ReconcileResult(1, {number}, {pull.branch: number})

    def _check_groups(self) -> None:
        for run in retrying(lambda: ended_groups(self._api)):
            status = retrying(functools.partial(self._status, run.head))
            if run.branch and (status is None or status.state == "pending" or status.written < run.started):
                self._reserve(UPDATE_CALLS)
                self._found.groups[run.branch] = run.id

    def _check(self, pulls: list[Pull], is_due: Callable[[Pull], bool], max_calls: float) -> None:
        for pull in pulls:
            if self._api.budget.used - self._fruitful >= max_calls:
                return
            if pull.branch is None or pull.branch in self._read_branches:
                continue
            self._leave_hourly_reserve()
            with self._noting(f"Pull request {pull.number}"):
                if retrying(functools.partial(is_due, pull)):
                    self._check_branch(pull.branch)
            self._found.looked_at.add(pull.number)

    def _run_moved(self, pull: Pull) -> float:
        run = self._runs.get((pull.branch, pull.head))
        return run.updated if run else 0

    def _has_label(self, pull: Pull) -> bool:
        config = self._base_configs.of(pull.base_branch).config if pull.labels else None
        return config is not None and pull.has_label(config.automerge.label)

    def _is_stuck(self, pull: Pull) -> bool:
        """Its status is missing or pending, and no event is sure to change that."""
        run = self._runs.get((pull.branch, pull.head))
        if run is None and self._base_configs.of(pull.base_branch) == ReadConfig():
            return False
        status = self._status(pull.head)
        if status is None or status.state != "pending":
            return status is None
        if status.description == DRAFT:
            return not pull.draft
        return run is None or run.finished or run.silent

    def _has_moved(self, pull: Pull) -> bool:
        """Something has happened since its status was written."""
        status, run = self._status(pull.head), self._runs.get((pull.branch, pull.head))
        if status is None or status.written < pull.updated or self._is_stuck(pull):
            return True
        return run is not None and status.written < run.updated and not ends_as_untouched(run, status)

    def _check_branch(self, branch: Branch) -> None:
        self._read_branches.add(branch)
        siblings, before = [pull for pull in self._pulls if pull.branch == branch], self._api.budget.used
        readings = retrying(lambda: on_one_branch([self._read(pull) for pull in siblings]))
        decisions = [decide(facts) for facts in readings]
        if any(map(_is_behind, readings, decisions)):
            calls = self._api.budget.used - before
            writes = sum(
                UPDATE_CALLS + len(decision.notes) + len(decision.reactions) for decision in decisions
            )
            passes = 2 if any(decision.start or decision.retry for decision in decisions) else 1
            self._reserve(passes * (calls + writes))
            self._fruitful += calls
            self._found.behind[branch] = siblings[0].number

    def _read(self, pull: Pull) -> PullFacts:
        thread = Thread(self._api.comments(pull.number))
        scope = pull_scope(
            self._api, self._config_path, pull.number, pull.base_branch, pull.head, self._base_configs
        )
        return read_pull(self._api, pull, thread, scope, reconciling=True)

    def _reserve(self, calls: int) -> None:
        self._api.budget.set_aside(calls)
        self._reserved += calls

    def _leave_hourly_reserve(self) -> None:
        left = self._api.hourly_calls_left
        if left is not None and left < HOURLY_RESERVE + self._reserved:
            raise BudgetSpent

    @contextmanager
    def _noting(self, subject: str) -> Iterator[None]:
        """Whatever is wrong with one thing, the others are still looked at."""
        try:
            yield
        except (BudgetSpent, HourlyLimit):
            raise
        except Exception as problem:
            reason = problem if isinstance(problem, CannotJudge) else repr(problem)
            self._found.problems.append(f"{subject} could not be read. {reason}")


def _in_turn(first: list[Pull], second: list[Pull]) -> list[Pull]:
    return [pull for turn in itertools.zip_longest(first, second) for pull in turn if pull]


def _is_behind(facts: PullFacts, decision: Decision) -> bool:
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
