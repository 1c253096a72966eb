"""The first third of an update: reads everything that the decision about one pull request depends on.

An *update* brings a pull request's comment, status and label in line with what GitHub holds now. It never
depends on which event woke it, because events come twice, late or never. `decision.py` and
`writing.py` are the other two thirds.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..commit.scope import Scope, read_templates
from ..commit.verdict import CommitVerdict, pass_holds, verdict_of_run
from ..rest.api import Api
from ..rest.facts import MEASURE_WORKFLOW, NO_ATTEMPT, Attempt, Pull, WorkflowRun, newest_run
from .consent import current_reviews, people_to_ask, pushers
from .earlier_failures import failure_in, unseen_failures
from .facts import PullFacts
from .state import FailedAttempt, State
from .thread import Thread


def read_pull(
    api: Api,
    pull: Pull,
    thread: Thread,
    scope: Scope,
    *,
    known_runs: Sequence[WorkflowRun] = (),
    trigger: int | None = None,
    reconciling: bool = False,
) -> PullFacts:
    """`known_runs` may be newer than GitHub's list. `trigger` is the comment that woke us, if one did."""
    state = thread.state_for(pull)
    # With nothing to measure and no command ever given, no run can have anything to tell.
    runs = [] if scope.is_untouched and not thread.involves_bot else _own_runs(api, pull, known_runs)
    run = _newest_run(api, runs, state.started)
    runs += [run] if run else []
    judged, failures = _read_results(api, scope, state, run, runs)
    push = state.push.with_runs(runs)

    # Nothing could record the answer to a command on a locked pull request, so it waits.
    commands = [] if pull.locked else thread.unanswered(run, trigger)
    people = people_to_ask(pull, thread.by_people, commands)
    passed = state.has_passed or (judged is not None and judged.verdict == "pass")
    reviews = api.reviews(pull.number) if passed or failures else []
    standing, force_pushed = current_reviews(reviews, pull.head), 0.0
    if passed:
        people |= pushers(pull, push) | {one.author for one in standing if one.state != "APPROVED"}
        approvers = {one.author for one in standing if one.state == "APPROVED"}
        if approvers and (failures or state.failures or not all(map(api.can_write, pushers(pull, push)))):
            people |= approvers
            force_pushed = api.last_force_push(pull.number)

    needs_status = reconciling or scope.lacks_config or (run is None and state.has_passed)
    has_text = thread.main or judged or commands
    return PullFacts(
        repository=api.repository,
        pull=pull,
        thread=thread,
        scope=scope,
        run=run,
        judged=judged,
        push=push,
        pass_holds=_stored_pass_holds(api, scope, state, run),
        failures=failures,
        commands=commands,
        writers=frozenset(filter(api.can_write, sorted(people))),
        reviews=reviews,
        force_pushed=force_pushed,
        status=api.status(pull.head) if needs_status else None,
        templates=read_templates(api, scope.trusted, scope.config_path, scope.base_ref) if has_text else {},
        reconciling=reconciling,
    )


def _own_runs(api: Api, pull: Pull, known: Sequence[WorkflowRun]) -> list[WorkflowRun]:
    ours = (MEASURE_WORKFLOW, "pull_request", pull.head, pull.branch)
    runs = [*api.measure_runs(pull.head), *known]
    return [run for run in runs if (run.workflow, run.event, run.head, run.branch) == ours]


def _read_results(
    api: Api, scope: Scope, state: State, run: WorkflowRun | None, runs: list[WorkflowRun]
) -> tuple[CommitVerdict | None, list[FailedAttempt]]:
    if run is None or run.key <= state.seen:
        return None, []
    measured, apart = scope.relevance.measure, state.serves_try_run(run.key)
    failures = unseen_failures(api, runs, after=state.seen, before=run.key) if measured else []
    if not (run.finished and (apart or measured)) or run.skipped:
        return None, failures
    judged = verdict_of_run(api, run, scope, whole_suite=not apart)
    if not apart and (failure := failure_in(judged.results, run.key, run.url)):
        failures.append(failure)
    return judged, failures


def _stored_pass_holds(api: Api, scope: Scope, state: State, run: WorkflowRun | None) -> bool:
    stored, config = state.outcome, scope.required
    if not (stored and state.has_passed and run and config) or stored.config_digest == config.digest:
        return False
    return pass_holds(api, state.seen if stored.attempt == NO_ATTEMPT else stored.attempt, config)


def _newest_run(api: Api, runs: list[WorkflowRun], started: Attempt) -> WorkflowRun | None:
    run = newest_run(runs)
    newest = max(started, run.key if run else NO_ATTEMPT)
    if newest == NO_ATTEMPT or (run and run.finished and run.key == newest):
        return run
    # The list of runs lags behind the runs themselves.
    return newest_run([one for one in (api.run(newest[0]), run) if one and one.key >= newest])
