"""The second third of an update: decides what one pull request should show. It reads and writes nothing."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ..report.safe_text import prose
from . import comment_bodies
from .answers import CommandAnswer, Desk
from .commit_verdict import CommitVerdict
from .consent import consent
from .facts import STATUS_OF_VERDICT, Comment, CommitStatus, Pull, Reaction, WorkflowRun
from .label import label_line, name_files, objections
from .scope import Scope
from .state import RunRequest, State, encode
from .thread import Thread, reply_key, result_key

SHARED_HEAD = "Several open pull requests share this branch, and a commit has one status. Close all but one."

# The texts of comments to post once each, by their keys.
Notes = dict[str, str]


@dataclass(frozen=True)
class PullFacts:
    """What GitHub holds about one pull request."""

    repository: str
    pull: Pull
    thread: Thread
    scope: Scope
    # The newest attempt to measure the head, and what it proves if the state has not yet seen its end.
    run: WorkflowRun | None
    judged: CommitVerdict | None
    # The comments with a command that has had no answer.
    commands: list[Comment]
    # Of the people whose word matters here, those who have write access.
    writers: frozenset[str]
    templates: Mapping[str, str]
    # Another open pull request has this head, and one of the two needs measuring.
    shared_head: bool = False


@dataclass(frozen=True)
class Decision:
    """What to write. None stands for leaving a thing as it is."""

    withdraw: tuple[str, ...]
    status: CommitStatus | None
    cancel: bool
    reactions: Mapping[int, Reaction]
    notes: Notes
    comment: str | None
    # The request for which to start the run again.
    start: RunRequest | None
    grant: str | None


def decide(facts: PullFacts) -> Decision:
    pull, run, settings = facts.pull, facts.run, facts.scope.automerge
    state, notes = _take_in_run(facts, facts.thread.state_for(pull))
    state = state.keeping_requests(lambda request: result_key(request.comment) not in facts.thread.notes)
    state, answers = _answer_commands(facts, state)
    notes |= {reply_key(comment): answer.reply for comment, answer in answers.items() if answer.reply}

    reasons = _objections(facts, state)
    earned = facts.scope.relevance.measure and not reasons
    state, withdraw = _settle_label(facts, state, earned=earned, forbidden=bool(reasons))
    status = _status(facts, state)
    start = None
    if state.requests and run and run.finished:
        state = state.first_request_served_by((run.id, run.attempt + 1))
        start = state.requests[0]

    # The first comment waits for the first result, because only a new comment notifies the author. A command
    # that gets no reply needs the comment too, since nothing else would remember that it was answered.
    has_comment = facts.thread.main or state.outcome or not all(answer.reply for answer in answers.values())
    line = label_line(reasons, settings, removed=state.removed)
    return Decision(
        withdraw=withdraw,
        status=status,
        # A run that awaits approval is left alone: cancelling and re-running it would get round the approval.
        cancel=any(answer.cancel for answer in answers.values()) and bool(run and run.conclusion is None),
        reactions={comment: answer.reaction for comment, answer in answers.items()},
        notes={key: text for key, text in notes.items() if key not in facts.thread.notes},
        comment=_main_comment(facts, state, status, line) if has_comment else None,
        start=start,
        grant=state.granted if state.granted and not pull.has_label(state.granted) else None,
    )


def _take_in_run(facts: PullFacts, state: State) -> tuple[State, Notes]:
    """Takes in an attempt that is newer than anything the state knows the end of."""
    run, judged, notes = facts.run, facts.judged, {}
    if run is None or run.key <= state.seen:
        return state, {}
    request = state.request_served_by(run.key)
    if request and request.apart:
        state = state.started_apart(run.key)
        if judged:
            context = comment_bodies.run_context(facts.repository, facts.pull, run)
            report = comment_bodies.apart_report(judged, request, context, facts.templates)
            state, notes = state.ended_apart(run.key), {result_key(request.comment): report}
    else:
        state = state.started_whole(run.key)
        if judged:
            state, notes = _take_in_verdict(facts, state, run, judged)
    return state.without_served_requests(run.key, ended=run.finished), notes


def _take_in_verdict(
    facts: PullFacts, state: State, run: WorkflowRun, judged: CommitVerdict
) -> tuple[State, Notes]:
    context = comment_bodies.run_context(facts.repository, facts.pull, run)
    if guarded := facts.scope.relevance.guarded:
        notice = f"This PR changes {name_files(guarded)}, and was measured with its own version."
        context = replace(context, notices=(notice,))
    stored = comment_bodies.stored_verdict(judged, facts.pull, run, context, facts.templates)
    after = state.ended_whole(run.key, stored, cancelled=run.conclusion == "cancelled")
    if after.passing or not state.passing:
        return after, {}
    # An edit notifies nobody.
    note = (
        f"cinn-diff passed before, and does not on `{run.head[:7]}`. {prose(stored.description)} "
        f"The cinn-diff comment above has the report of [this run]({run.url})."
    )
    return after, {f"regressed-{run.id}-{run.attempt}": note}


def _answer_commands(facts: PullFacts, state: State) -> tuple[State, dict[int, CommandAnswer]]:
    answers = {}
    for comment in facts.commands:
        desk = Desk(facts.pull, facts.scope, facts.run, state, facts.writers, facts.templates)
        answer = answers[comment.id] = desk.answer(comment)
        state = state.having_answered(comment.id, answer.request)
        if answer.cancel:
            state = state.without_waiting_requests(facts.run.key if facts.run else None)
    return state, answers


def _objections(facts: PullFacts, state: State) -> list[str]:
    scope = facts.scope
    if not scope.relevance.measure:
        return []
    if facts.shared_head:
        return ["another open pull request has the same branch"]
    return objections(
        facts.pull,
        state.outcome,
        scope.relevance,
        consent(facts.thread.by_people, facts.pull, facts.writers),
        scope.automerge,
        scope.trusted.digest if scope.trusted else None,
    )


def _settle_label(
    facts: PullFacts, state: State, *, earned: bool, forbidden: bool
) -> tuple[State, tuple[str, ...]]:
    """Also gives the labels to take off. One that is neither earned nor forbidden is people's own affair."""
    settings = facts.scope.automerge
    lapsed = [state.granted] if state.granted and not (earned and state.granted == settings.label) else []
    unwanted = {label.casefold(): label for label in [*lapsed, *([settings.label] if forbidden else [])]}
    withdraw = tuple(filter(facts.pull.has_label, unwanted.values()))
    if lapsed or withdraw:
        state = state.label_withdrawn()
    if earned:
        state = state.label_earned(settings.label if settings.mode == "grant" else None)
    return state, withdraw


def _status(facts: PullFacts, state: State) -> CommitStatus | None:
    run, stored = facts.run, state.outcome
    if not facts.scope.relevance.measure:
        return None if facts.shared_head else facts.scope.unmeasured_status
    if facts.shared_head:
        return CommitStatus("error", SHARED_HEAD)
    if stored:
        return CommitStatus(STATUS_OF_VERDICT[stored.verdict], stored.description, stored.url)
    if run is None:
        return CommitStatus("pending", "Waiting for a run. None starts while the pull request has conflicts.")
    if run.awaits_approval:
        return CommitStatus("pending", "Waiting for a maintainer to approve the run.", run.url)
    if run.finished or state.serves_apart(run.key):
        return CommitStatus(
            "error", "The whole suite has not run on this head. Comment `/cinn-diff`.", run.url
        )
    return CommitStatus("pending", "Measuring this head.", run.url)


def _main_comment(facts: PullFacts, state: State, status: CommitStatus | None, line: str) -> str:
    measured = facts.scope.relevance.measure
    if measured and state.outcome:
        text = line.join(state.outcome.report)
    else:
        values = {"head": facts.pull.head, "status": status, "label_line": line if measured else None}
        text = comment_bodies.message("no_report", facts.templates, **values)
    return f"{encode(state)}\n{text}".rstrip()
