"""The *state* is the bot's memory of a pull request, kept in the first line of its own comment.

It changes only through the methods of `State`, each named after what has happened. The fields are a stored
format: add fields with defaults, and raise VERSION for any other change.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from pydantic import TypeAdapter

from ...core.overrides import Overrides as Overrides
from ...core.results import Verdict
from ..rest.facts import NO_ATTEMPT, Attempt, WorkflowRun
from .packing import pack, unpack

VERSION = 1
# Only the very start of a body counts, and no text from a run is ever put there.
STATE_MARK = re.compile(r"<!-- cinn-diff state (\d{1,9}) (\S*) -->")
MAX_FAILURES_KEPT = 5


@dataclass(frozen=True)
class RunRequest:
    """An authorised command to measure. It is stored for `plan`, because a re-run takes no arguments."""

    comment: int
    user: str
    head: str
    overrides: Overrides = field(default_factory=Overrides)
    # True for a try run, which is reported in a reply and has no effect on the status or the label.
    apart: bool = False
    # The attempt that will serve the request. It is None while the request waits in the queue.
    attempt: Attempt | None = None


@dataclass(frozen=True)
class StoredVerdict:
    """The verdict of a run. It lets the bot decide the label again after the run's artifacts are gone."""

    head: str
    base: str
    verdict: Verdict
    description: str
    url: str
    config_digest: str | None = None
    known_failures: bool = False
    # The rendered report, cut where the label line goes.
    report: tuple[str, str] = ("", "")
    attempt: Attempt = NO_ATTEMPT
    # Each known failure is in a row of cases, and the base has it too.
    only_base_faults: bool = False


@dataclass(frozen=True)
class FailedAttempt:
    """An attempt on which the head gave wrong results."""

    attempt: Attempt
    url: str
    description: str


@dataclass(frozen=True)
class Cursor:
    """A point in a pull request's discussion: the ids of the newest comment and review at that time."""

    comment: int = 0
    review: int = 0


@dataclass(frozen=True)
class Push:
    """Who pushed the head, and when, according to its runs.

    This is stored because the label depends on it, and GitHub deletes old runs.
    """

    # Everyone who caused a run, because a run does not show whether a push or a reopening caused it. Empty
    # while unknown.
    actors: tuple[str, ...] = ()
    # When the first of those runs was created.
    time: float | None = None

    def with_runs(self, runs: Sequence[WorkflowRun]) -> Push:
        """Return this record with the actors of these runs added, and with the earliest known time."""
        times = [*(run.created for run in runs), *([] if self.time is None else [self.time])]
        return Push(tuple(sorted({*self.actors, *(run.actor for run in runs)})), min(times, default=None))


@dataclass(frozen=True)
class State:
    head: str = ""
    outcome: StoredVerdict | None = None
    # The newest attempt on this head that has started, and the newest whose end has been dealt with.
    started: Attempt = NO_ATTEMPT
    seen: Attempt = NO_ATTEMPT
    requests: tuple[RunRequest, ...] = ()
    # The id of the last command that has been answered.
    answered: int = 0
    # The label that the bot granted for `head`.
    granted: str | None = None
    # The label was taken off and has not come back since.
    removed: bool = False
    # The last run that was not cancelled passed, on this head or an earlier one.
    passing: bool = False
    # The newest failures of this head, and the point in the discussion at which the last failure was found.
    failures: tuple[FailedAttempt, ...] = ()
    said_before_failure: Cursor = Cursor()
    # GitHub refused to add the label, the last time that it was tried.
    label_refused: bool = False
    push: Push = Push()

    def request_served_by(self, attempt: Attempt) -> RunRequest | None:
        """Return the stored request for which this attempt was started, or None."""
        return next((request for request in self.requests if request.attempt == attempt), None)

    def serves_try_run(self, attempt: Attempt) -> bool:
        """Return whether this attempt was started for a try run, which changes no status or label."""
        request = self.request_served_by(attempt)
        return request is not None and request.apart

    @property
    def is_failing(self) -> bool:
        """Return whether the stored verdict of this head is `fail`."""
        return self.outcome is not None and self.outcome.verdict == "fail"

    @property
    def has_passed(self) -> bool:
        """Return whether the stored verdict of this head is `pass`."""
        return self.outcome is not None and self.outcome.verdict == "pass"

    @property
    def has_failed(self) -> bool:
        """Return whether this head fails now, or has failed in an earlier attempt."""
        return self.is_failing or bool(self.failures)

    def moved_to(self, head: str, base: str) -> State:
        """Return the state for this head and base branch, without what was only true of an earlier one."""
        if head != self.head:
            removed = self.removed or self.granted is not None
            return State(head, answered=self.answered, removed=removed, passing=self.passing)
        if self.outcome and self.outcome.base != base:
            return replace(self, outcome=None, seen=NO_ATTEMPT)
        return self

    def pushed(self, push: Push) -> State:
        """Record who pushed the head, and when."""
        return replace(self, push=push)

    def pass_confirmed(self, config_digest: str) -> State:
        """Record that the stored pass also holds under the config with this digest."""
        return replace(self, outcome=self.outcome and replace(self.outcome, config_digest=config_digest))

    def result_lost(self) -> State:
        """Forget the stored verdict, because it is out of date and the later run is gone."""
        return replace(self, outcome=None)

    def suite_run_started(self, attempt: Attempt) -> State:
        """Record that an attempt has started to run the whole suite, and forget the earlier verdict."""
        return replace(self, started=attempt, outcome=None)

    def suite_run_ended(self, attempt: Attempt, stored: StoredVerdict, *, cancelled: bool) -> State:
        """Store the verdict of an attempt that ran the whole suite, and mark its end as dealt with.

        A cancelled attempt leaves `passing` unchanged.
        """
        passing = self.passing if cancelled else stored.verdict == "pass"
        return replace(self, seen=attempt, outcome=stored, passing=passing)

    def having_failed(self, failures: list[FailedAttempt], cursor: Cursor) -> State:
        """Record failed attempts. If any is new, only approvals after `cursor` will count."""
        known = {failure.attempt: failure for failure in [*failures, *self.failures]}
        kept = tuple(known[attempt] for attempt in sorted(known)[-MAX_FAILURES_KEPT:])
        return self if kept == self.failures else replace(self, failures=kept, said_before_failure=cursor)

    def try_run_started(self, attempt: Attempt) -> State:
        """Record that a try run has started. The stored verdict stays."""
        return replace(self, started=attempt)

    def try_run_ended(self, attempt: Attempt) -> State:
        """Mark the end of a try run as dealt with. The stored verdict stays."""
        return replace(self, seen=attempt)

    def having_answered(self, comment: int, request: RunRequest | None) -> State:
        """Record that the command in this comment is answered, and queue its request for a run, if any."""
        return replace(
            self, answered=comment, requests=(*self.requests, request) if request else self.requests
        )

    def first_request_served_by(self, attempt: Attempt) -> State:
        """Record that this attempt will serve the first request in the queue."""
        return replace(self, requests=(replace(self.requests[0], attempt=attempt), *self.requests[1:]))

    def keeping_requests(self, wanted: Callable[[RunRequest], bool]) -> State:
        """Return the state with only the requests for which `wanted` is true."""
        return replace(self, requests=tuple(filter(wanted, self.requests)))

    def without_served_requests(self, newest: Attempt, *, ended: bool) -> State:
        """Drop the requests of attempts before `newest`, and that of `newest` too if it has ended."""
        return self.keeping_requests(
            lambda request: (
                request.attempt is None
                or request.attempt > newest
                or (request.attempt == newest and not ended)
            )
        )

    def without_waiting_requests(self, running: Attempt | None) -> State:
        """Drop every request, except the request that the `running` attempt serves."""
        return self.keeping_requests(lambda request: running is not None and request.attempt == running)

    def label_withdrawn(self) -> State:
        """Record that the label was taken off, and is no longer granted."""
        return replace(self, granted=None, removed=True, label_refused=False)

    def label_earned(self, granted: str | None) -> State:
        """Record that the label is earned. `granted` is None if people add the label themselves."""
        return replace(self, granted=granted, removed=False)

    def label_tried(self, *, refused: bool) -> State:
        """Record whether GitHub refused the bot's last try to add the label."""
        return replace(self, label_refused=refused)


AS_JSON = TypeAdapter(State)


def encode(state: State) -> str:
    """Return the hidden first line of the main comment, which stores the state."""
    return f"<!-- cinn-diff state {VERSION} {pack(AS_JSON, state)} -->"


def decode(body: str) -> State | None:
    """Return the state in a comment, or None if it is damaged or from another version.

    Without a state, nothing counts as measured.
    """
    mark = STATE_MARK.match(body)
    state = unpack(AS_JSON, mark[2]) if mark and int(mark[1]) == VERSION else None
    return state and _with_its_failure(state)


def _with_its_failure(state: State) -> State:
    """Upgrade a state from before failed attempts were stored: record its failed verdict as such an attempt.

    The verdict of such a state names no attempt.
    """
    stored = state.outcome
    if stored is None or stored.verdict != "fail" or stored.attempt != NO_ATTEMPT:
        return state
    failure = FailedAttempt(state.seen, stored.url, stored.description)
    return replace(state, outcome=replace(stored, attempt=state.seen), failures=(failure,))
