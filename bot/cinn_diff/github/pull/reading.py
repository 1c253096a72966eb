"""The first step of an update: reads everything that the decision about one pull request depends on.

An *update* makes a pull request's comment, status and label agree with what GitHub holds now. An update never
depends on the event that started it, because events come twice, late or never. `decision.py` and `writing.py`
are the other two steps.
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
    """Return the facts that `decide` needs about a pull request.

    `known_runs` may be newer than GitHub's list of runs. `trigger` is the id of the comment that started this
    job, if a comment did.
    """
    state = thread.state_for(pull)
    # If there is nothing to measure and no command was ever given, no run can have a result to report.
    runs = [] if scope.is_untouched and not thread.involves_bot else _own_runs(api, pull, known_runs)
    run = _newest_run(api, runs, state.started)
    runs += [run] if run else []
    run_verdict, failures = _read_results(api, scope, state, run, runs)
    push = state.push.with_runs(runs)

    # On a locked pull request the bot cannot record its answers, so the commands wait.
    commands = [] if pull.locked else thread.unanswered(run, trigger)
    people = people_to_ask(pull, thread.by_people, commands)
    passed = state.has_passed or (run_verdict is not None and run_verdict.verdict == "pass")
    reviews = api.reviews(pull.number) if passed or failures else []
    current = current_reviews(reviews, pull.head)
    force_pushed = 0.0
    if passed:
        people |= pushers(pull, push) | {review.author for review in current if review.state != "APPROVED"}
        approvers = {review.author for review in current if review.state == "APPROVED"}
        if approvers and (failures or state.failures or not all(map(api.can_write, pushers(pull, push)))):
            people |= approvers
            force_pushed = api.last_force_push(pull.number)

    needs_status = reconciling or scope.lacks_config or (run is None and state.has_passed)
    has_text = thread.main or run_verdict or commands
    return PullFacts(
        repository=api.repository,
        pull=pull,
        thread=thread,
        scope=scope,
        run=run,
        run_verdict=run_verdict,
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
    """Return the measure workflow's runs for this pull request's head and branch, including `known` runs."""
    ours = (MEASURE_WORKFLOW, "pull_request", pull.head, pull.branch)
    runs = [*api.measure_runs(pull.head), *known]
    return [run for run in runs if (run.workflow, run.event, run.head, run.branch) == ours]


def _read_results(
    api: Api, scope: Scope, state: State, run: WorkflowRun | None, runs: list[WorkflowRun]
) -> tuple[CommitVerdict | None, list[FailedAttempt]]:
    """Return the verdict of the newest run and the failed attempts, if the state has not recorded them."""
    if run is None or run.key <= state.seen:
        return None, []
    measured = scope.relevance.measure
    is_try_run = state.serves_try_run(run.key)
    failures = unseen_failures(api, runs, after=state.seen, before=run.key) if measured else []
    if not (run.finished and (is_try_run or measured)) or run.skipped:
        return None, failures
    run_verdict = verdict_of_run(api, run, scope, whole_suite=not is_try_run)
    if not is_try_run and (failure := failure_in(run_verdict.results, run.key, run.url)):
        failures.append(failure)
    return run_verdict, failures


def _stored_pass_holds(api: Api, scope: Scope, state: State, run: WorkflowRun | None) -> bool:
    """Return whether a pass that was stored under an earlier config also holds under the current config.

    Return False if the config has not changed.
    """
    stored = state.outcome
    config = scope.required
    if not (stored and state.has_passed and run and config) or stored.config_digest == config.digest:
        return False
    return pass_holds(api, state.seen if stored.attempt == NO_ATTEMPT else stored.attempt, config)


def _newest_run(api: Api, runs: list[WorkflowRun], started: Attempt) -> WorkflowRun | None:
    """Return the newest attempt, and read it again if the list of runs may be out of date.

    `started` is the newest attempt that the state knows.
    """
    run = newest_run(runs)
    newest = max(started, run.key if run else NO_ATTEMPT)
    if newest == NO_ATTEMPT or (run and run.finished and run.key == newest):
        return run
    # The list of runs lags behind the runs themselves.
    return newest_run([known for known in (api.run(newest[0]), run) if known and known.key >= newest])
