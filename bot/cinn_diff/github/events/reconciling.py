"""*Reconciling* finds the open pull requests that are *behind*: an update would write something.

It is what mends a lost event. It only reads, because each pull request must be updated in its own branch's
queue. Its budget of calls covers those updates too.
"""

from __future__ import annotations

import itertools
import random
from dataclasses import dataclass, field

from ...core.errors import CannotJudge
from ..commit.scope import ReadConfig, pull_scope
from ..measure.waiting import wait_for_end
from ..pull.decision import Decision, decide
from ..pull.facts import PullFacts, on_one_branch
from ..pull.reading import read_pull
from ..pull.thread import Thread
from ..rest.api import Api
from ..rest.client import BudgetSpent
from ..rest.facts import Branch, Pull
from ..rest.retry import HourlyLimit, retrying

DEFAULT_BUDGET = 250
# What reconciling leaves of the hourly limit, for events and for the repository's other workflows.
HOURLY_RESERVE = 200
# The most that an update adds to the calls of a reading, replies aside: its writes, and what was cached.
UPDATE_CALLS = 14


@dataclass
class Findings:
    open: int = 0
    looked_at: int = 0
    # One pull request for each branch that is behind.
    behind: dict[Branch, int] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


class Reconciler:
    def __init__(self, api: Api, config_path: str) -> None:
        self._api, self._config_path = api, config_path
        self._base_configs: dict[str, ReadConfig] = {}

    def of_all(self, budget: int) -> Findings:
        found, calls = Findings(), self._api.budget
        calls.limit = budget
        try:
            pulls = retrying(self._api.open_pulls)
            found.open = len(pulls)
            for branch, siblings in _by_urgency(pulls, retrying(self._api.heads_measured_lately)).items():
                left = self._api.hourly_calls_left
                if left is not None and left < HOURLY_RESERVE + budget - calls.limit:
                    break
                if cost := self._cost_of_update(siblings, found):
                    if calls.used + cost > calls.limit:
                        break
                    calls.limit -= cost
                    found.behind[branch] = siblings[0].number
                found.looked_at += len(siblings)
        except (BudgetSpent, HourlyLimit):
            pass
        return found

    def of_one(self, number: int) -> Findings:
        """First waits for the end of a run that will not announce it."""
        pull = retrying(lambda: self._api.pull(number))
        if pull.branch is None:
            raise CannotJudge(f"The fork of pull request {number} is gone.")
        facts = retrying(lambda: self._read(pull))
        if facts.run and facts.run.silent and not facts.run.finished:
            wait_for_end(self._api, facts.run)
        return Findings(1, 1, {pull.branch: number})

    def _cost_of_update(self, siblings: list[Pull], found: Findings) -> int:
        """0 for a branch that needs none."""
        before = self._api.budget.used
        try:
            readings = retrying(lambda: on_one_branch([self._read(pull) for pull in siblings]))
        except HourlyLimit:
            raise
        except CannotJudge as problem:
            found.problems.append(f"Pull request {siblings[0].number} could not be read. {problem}")
            return 0
        decisions = [decide(facts) for facts in readings]
        if not any(map(_is_behind, readings, decisions)):
            return 0
        writes = sum(UPDATE_CALLS + len(one.notes) + len(one.reactions) for one in decisions)
        passes = 2 if any(one.start for one in decisions) else 1
        return passes * (self._api.budget.used - before + writes)

    def _read(self, pull: Pull) -> PullFacts:
        thread = Thread(self._api.comments(pull.number))
        scope = pull_scope(
            self._api, self._config_path, pull.number, pull.base_branch, pull.head, self._base_configs
        )
        return read_pull(self._api, pull, thread, scope, reconciling=True)


def _by_urgency(pulls: list[Pull], heads_measured: list[str]) -> dict[Branch, list[Pull]]:
    """Takes in turn one that changed lately, one whose run did, and a random one, which reaches the rest."""
    by_head = {pull.head: pull for pull in pulls}
    queues = (
        pulls,
        [by_head[head] for head in heads_measured if head in by_head],
        random.sample(pulls, len(pulls)),
    )
    order = [pull.branch for turn in itertools.zip_longest(*queues) for pull in turn if pull and pull.branch]
    return {branch: [pull for pull in pulls if pull.branch == branch] for branch in dict.fromkeys(order)}


def _is_behind(facts: PullFacts, decision: Decision) -> bool:
    main = facts.thread.main
    return bool(
        decision.withdraw
        or decision.grant
        or decision.start
        or decision.notes
        or decision.reactions
        or decision.comment != (main and main.body)
        or (decision.status and decision.status.fitted() != facts.status)
    )
