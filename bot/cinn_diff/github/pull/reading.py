"""The first third of an update: reads everything that the decision about one pull request depends on.

An *update* brings a pull request's comment, status and label in line with what GitHub holds now. It never
depends on which event woke it, because events come twice, late or never. `decision.py` and
`writing.py` are the other two thirds.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..commit.scope import Scope, read_templates
from ..commit.verdict import judge_run
from ..rest.api import Api
from ..rest.facts import MEASURE_WORKFLOW, NO_ATTEMPT, Attempt, Pull, WorkflowRun, newest_run
from .consent import approving, people_to_ask, pushers
from .earlier_failures import failure_in, unseen_failures
from .facts import PullFacts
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
    state, measured = thread.state_for(pull), scope.relevance.measure
    ours = (MEASURE_WORKFLOW, "pull_request", pull.head, pull.branch)
    runs = [*api.measure_runs(pull.head), *known_runs]
    runs = [run for run in runs if (run.workflow, run.event, run.head, run.branch) == ours]
    run = _newest_run(api, runs, state.started)

    judged, failures = None, []
    if run and run.key > state.seen:
        apart = state.serves_apart(run.key)
        if measured:
            failures = unseen_failures(api, [*runs, run], after=state.seen, before=run.key)
        if run.finished and (apart or measured):
            judged = judge_run(api, run, scope, whole_suite=not apart)
            if not apart and (failure := failure_in(judged.results, run.key, run.url)):
                failures.append(failure)

    commands = thread.unanswered(run, trigger)
    people = people_to_ask(pull, thread.by_people, commands)
    passed = any(one and one.verdict == "pass" for one in (judged, state.outcome))
    reviews = []
    if passed:
        people |= pushers(pull, run)
    if failures or (passed and (state.failures or not all(map(api.can_write, pushers(pull, run))))):
        reviews = api.reviews(pull.number)
        people |= {review.author for review in approving(reviews, pull.head)}

    has_text = thread.main or judged or commands
    return PullFacts(
        repository=api.repository,
        pull=pull,
        thread=thread,
        scope=scope,
        run=run,
        judged=judged,
        failures=failures,
        commands=commands,
        writers=frozenset(filter(api.can_write, sorted(people))),
        reviews=reviews,
        status=api.status(pull.head) if reconciling or scope.lacks_config else None,
        templates=read_templates(api, scope.trusted, scope.config_path, scope.base_ref) if has_text else {},
        reconciling=reconciling,
    )


def _newest_run(api: Api, runs: list[WorkflowRun], started: Attempt) -> WorkflowRun | None:
    run = newest_run(runs)
    newest = max(started, run.key if run else NO_ATTEMPT)
    if newest == NO_ATTEMPT or (run and run.finished and run.key == newest):
        return run
    # The list of runs lags behind the runs themselves.
    return newest_run([one for one in (api.run(newest[0]), run) if one and one.key >= newest])
