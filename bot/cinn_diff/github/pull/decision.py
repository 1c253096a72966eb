"""The second third of an update: decides what one pull request should show. It reads and writes nothing."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ...report.safe_text import code, prose
from ..commit.verdict import CommitVerdict
from ..rest.facts import CommitStatus, Reaction, WorkflowRun
from . import comment_bodies
from .answers import CommandAnswer, CommandContext
from .consent import Waiver, consent
from .facts import PullFacts
from .label import earned_line, label_line, name_files, objections
from .state import RunRequest, Said, State
from .status import head_status
from .thread import reply_key, result_key

SAME_BRANCH = "another open pull request has the same branch"

# The texts of comments to post once each, by their keys.
Notes = dict[str, str]


@dataclass(frozen=True)
class Grant:
    """The label goes on after the comment is written, so the comment may then have to be corrected."""

    label: str
    comment_if_added: str
    comment_if_refused: str


@dataclass(frozen=True)
class Decision:
    """What to write. None stands for leaving a thing as it is."""

    withdraw: tuple[str, ...]
    status: CommitStatus | None
    cancel: bool
    reactions: Mapping[int, Reaction]
    notes: Notes
    # No event will tell of the run's end, so the reconcile workflow must wait for it.
    follow: bool
    comment: str | None
    # The request for which to start the run again.
    start: RunRequest | None
    grant: Grant | None


def decide(facts: PullFacts) -> Decision:
    pull, run, thread = facts.pull, facts.run, facts.thread
    before = thread.state_for(pull)
    state, notes = _take_in_run(facts, before.having_failed(facts.failures, _said_so_far(facts)))
    state = state.keeping_requests(lambda request: result_key(request.comment) not in thread.notes)
    state, answers = _answer_commands(facts, state)
    notes |= {reply_key(comment): answer.reply for comment, answer in answers.items() if answer.reply}

    said = consent(pull, run, thread.by_people, facts.reviews, facts.writers, state.said_before_failure)
    shared = facts.shared_head and facts.scope.relevance.measure
    reasons = [SAME_BRANCH] if shared else objections(pull, state, facts.scope, said)
    state, withdraw = _settle_label(facts, state, reasons)
    waiver = said.waiver if _can_be_waived(facts, state) else None
    status = head_status(facts, state, waiver)
    start = None
    if state.requests and run and run.finished:
        state = state.first_request_served_by((run.id, run.attempt + 1))
        start = state.requests[0]

    def comment(*, refused: bool) -> str:
        return _main_comment(
            facts, state.label_tried(refused=refused), status or facts.status, reasons, waiver
        )

    grant = None
    if state.granted and not pull.has_label(state.granted):
        grant = Grant(state.granted, comment(refused=False), comment(refused=True))
    # The first comment waits for the first result, because only a new comment notifies the author. A command
    # that gets no reply needs the comment too, since nothing else would remember that it was answered.
    has_comment = thread.main or state.outcome or not all(answer.reply for answer in answers.values())
    running = run if run and run.conclusion is None else None
    awaited = facts.scope.relevance.measure or bool(state.requests)
    return Decision(
        withdraw=withdraw,
        status=status,
        # A run that awaits approval is left alone: cancelling and re-running it would get round the approval.
        cancel=running is not None and any(answer.cancel for answer in answers.values()),
        reactions={comment: answer.reaction for comment, answer in answers.items()},
        notes={key: text for key, text in notes.items() if key not in thread.notes},
        follow=running is not None and running.silent and running.key > before.started and awaited,
        comment=comment(refused=grant is not None and state.label_refused) if has_comment else None,
        start=start,
        grant=grant,
    )


def _said_so_far(facts: PullFacts) -> Said:
    return Said(
        comment=max((comment.id for comment in facts.thread.by_people), default=0),
        review=max((review.id for review in facts.reviews), default=0),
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
        context = CommandContext(facts.pull, facts.scope, facts.run, state, facts.writers, facts.templates)
        answer = answers[comment.id] = context.answer(comment)
        state = state.having_answered(comment.id, answer.request)
        if answer.cancel:
            state = state.without_waiting_requests(facts.run.key if facts.run else None)
    return state, answers


def _settle_label(facts: PullFacts, state: State, reasons: list[str]) -> tuple[State, tuple[str, ...]]:
    """Also gives the labels to take off. One that is neither earned nor objected to is left alone."""
    settings = facts.scope.automerge
    earned = facts.scope.relevance.measure and not reasons
    lapsed = [state.granted] if state.granted and not (earned and state.granted == settings.label) else []
    unwanted = {label.casefold(): label for label in [*lapsed, *([settings.label] if reasons else [])]}
    withdraw = tuple(filter(facts.pull.has_label, unwanted.values()))
    if lapsed or withdraw:
        state = state.label_withdrawn()
    if earned:
        state = state.label_earned(settings.label if settings.mode == "grant" else None)
    return state, withdraw


def _can_be_waived(facts: PullFacts, state: State) -> bool:
    """A waiver stands in for a result, so any result outranks it."""
    passed = state.outcome is not None and state.outcome.verdict == "pass"
    needs_result = facts.scope.relevance.measure or facts.scope.lacks_config
    return needs_result and not (passed or state.has_failed or facts.shared_head)


def _main_comment(
    facts: PullFacts, state: State, status: CommitStatus | None, reasons: list[str], waiver: Waiver | None
) -> str:
    scope, stored, lines = facts.scope, state.outcome, []
    waived = waiver is not None and status is not None and status.state == "success"
    if waiver and waived:
        lines.append(
            f"**The status is green only because {code(waiver.user)} waived it:** {prose(waiver.reason)}"
        )
    if reasons:
        lines.append(label_line(reasons, scope.automerge.label, removed=state.removed))
    elif scope.relevance.measure:
        lines.append(earned_line(scope.automerge, refused=state.label_refused))
    if earlier := [one for one in state.failures if not (stored and stored.attempt == one.attempt)]:
        history = [f"- [Attempt {one.attempt[1]}]({one.url}): {prose(one.description)}" for one in earlier]
        lines.append("\n".join(["**This head has failed before.**", *history]))

    line = "\n\n".join(lines)
    if stored and (scope.relevance.measure or scope.lacks_config or state.is_failing):
        text = line.join(stored.report)
    else:
        text = comment_bodies.no_report(facts.pull.head, status, line, facts.templates, waived=waived)
    return comment_bodies.main_comment(state, text)
