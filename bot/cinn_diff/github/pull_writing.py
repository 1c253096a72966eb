"""The last third of an update: carries out a decision, in an order that is safe to stop at any point.

The label comes off first and goes on last, and the status turns green only once the comment says why.
"""

from __future__ import annotations

from dataclasses import replace

from .answers import NO_RUN
from .api import Api
from .facts import Pull, WorkflowRun
from .pull_decision import Decision, PullFacts
from .state import RunRequest
from .thread import Thread, note_mark, result_key


def write_decision(api: Api, facts: PullFacts, decision: Decision, known_runs: list[WorkflowRun]) -> bool:
    """False when something moved meanwhile, so that another update is due.

    An attempt that this starts is added to `known_runs`, because GitHub's list may not show it at once.
    """
    pull, status = facts.pull, decision.status
    for label in decision.withdraw:
        api.remove_label(pull.number, label)
    if status and status.state != "success":
        api.set_status(pull.head, status)
    _write_answers(api, facts, decision)
    if decision.comment:
        _write_main_comment(api, pull, facts.thread, decision.comment)
    if status and status.state == "success":
        api.set_status(pull.head, status)

    if decision.start and facts.run:
        known_runs += _start(api, pull, decision.start, facts.run)
        return False
    if decision.grant:
        if not _unmoved(api, pull):
            return False
        api.add_label(pull.number, decision.grant)
    return _unmoved(api, pull)


def withdraw_from_older_head(api: Api, pull: Pull, thread: Thread) -> Pull:
    """Takes off a label that was granted for another head, and gives the pull request without it."""
    state = thread.state
    if not (state and state.head != pull.head and state.granted and pull.has_label(state.granted)):
        return pull
    api.remove_label(pull.number, state.granted)
    return pull.without_label(state.granted)


def _write_answers(api: Api, facts: PullFacts, decision: Decision) -> None:
    if decision.cancel and facts.run:
        api.cancel(facts.run.id)
    # A reply marks its command as answered, so the reaction goes first.
    for comment, reaction in decision.reactions.items():
        api.react(comment, reaction)
    for key, text in decision.notes.items():
        api.add_comment(facts.pull.number, f"{note_mark(key)}\n{text}")


def _write_main_comment(api: Api, pull: Pull, thread: Thread, body: str) -> None:
    if thread.main is None:
        api.add_comment(pull.number, body)
        thread = Thread(api.comments(pull.number))
    elif body != thread.main.body:
        api.edit_comment(pull.number, thread.main.id, body)
    for duplicate in thread.duplicates:
        api.delete_comment(duplicate.id)


def _start(api: Api, pull: Pull, request: RunRequest, run: WorkflowRun) -> list[WorkflowRun]:
    """Gives the new attempt, if there is one."""
    # A refusal may mean that an earlier try, which seemed to fail, has started it.
    if api.rerun(run.id) or (api.run(run.id) or run).attempt > run.attempt:
        return [replace(run, attempt=run.attempt + 1, conclusion=None)]
    api.add_comment(pull.number, f"{note_mark(result_key(request.comment))}\n@{request.user} {NO_RUN}")
    return []


def _unmoved(api: Api, pull: Pull) -> bool:
    return replace(api.pull(pull.number), labels=pull.labels, base_sha=pull.base_sha) == pull
