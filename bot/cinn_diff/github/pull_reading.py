"""The first third of an update: reads everything that the decision about one pull request depends on.

An *update* brings a pull request's comment, status and label in line with what GitHub holds now. It never
depends on which event woke it, because events come twice, late or never. `pull_decision.py` and
`pull_writing.py` are the other two thirds.
"""

from __future__ import annotations

from collections.abc import Sequence

from .api import Api
from .commit_verdict import judge_run
from .consent import people_to_ask
from .facts import MEASURE_WORKFLOW, NO_ATTEMPT, Attempt, Pull, WorkflowRun, newest_run
from .pull_decision import PullFacts
from .scope import Scope, read_templates
from .thread import Thread


def read_pull(
    api: Api, pull: Pull, thread: Thread, scope: Scope, known_runs: Sequence[WorkflowRun], prompt: int | None
) -> PullFacts:
    """`known_runs` may be newer than GitHub's list. `prompt` is the comment that woke us, if one did."""
    state = thread.state_for(pull)
    run = _newest_run(api, pull, known_runs, state.started)
    judged = None
    if run and run.finished and run.key > state.seen:
        apart = state.serves_apart(run.key)
        if apart or scope.relevance.measure:
            judged = judge_run(api, run, scope, whole_suite=not apart)
    commands = thread.unanswered(run, prompt)
    people = people_to_ask(pull, thread.by_people if scope.relevance.measure else [], commands)
    if scope.relevance.measure:
        people.add(pull.author)
    has_text = thread.main or judged or commands
    return PullFacts(
        repository=api.repository,
        pull=pull,
        thread=thread,
        scope=scope,
        run=run,
        judged=judged,
        commands=commands,
        writers=frozenset(filter(api.can_write, sorted(people))),
        templates=read_templates(api, scope.trusted, scope.config_path, scope.base_ref) if has_text else {},
    )


def _newest_run(
    api: Api, pull: Pull, known_runs: Sequence[WorkflowRun], started: Attempt
) -> WorkflowRun | None:
    ours = (MEASURE_WORKFLOW, "pull_request", pull.head, pull.branch)
    runs = [*api.measure_runs(pull.head), *known_runs]
    run = newest_run([run for run in runs if (run.workflow, run.event, run.head, run.branch) == ours])
    newest = max(started, run.key if run else NO_ATTEMPT)
    if newest == NO_ATTEMPT or (run and run.finished and run.key == newest):
        return run
    # The list of runs lags behind the runs themselves.
    return newest_run([one for one in (api.run(newest[0]), run) if one and one.key >= newest])
