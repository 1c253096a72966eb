"""The second step of an update: decides what one pull request should show. It reads and writes nothing."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ...report.safe_text import code, prose
from ..commit.verdict import POSTPONED, CommitVerdict
from ..rest.facts import CommitStatus, Reaction, WorkflowRun
from . import comment_bodies
from .answers import CommandAnswer, CommandContext
from .consent import Waiver, consent
from .facts import PullFacts
from .label import earned_line, label_line, name_files, objections
from .state import Cursor, RunRequest, State
from .status import head_status
from .thread import reply_key, result_key

SAME_BRANCH = "another open pull request has the same branch"

# The comments to post, by key. Each key is posted only once.
Notes = dict[str, str]


@dataclass(frozen=True)
class Grant:
    """A label to add. It is added after the comment is written, so the comment may need a correction."""

    label: str
    comment_if_added: str
    comment_if_refused: str


@dataclass(frozen=True)
class Decision:
    """What to write to a pull request. A field that is None leaves that thing unchanged."""

    withdraw: tuple[str, ...]
    status: CommitStatus | None
    cancel: bool
    reactions: Mapping[int, Reaction]
    notes: Notes
    # No event will report the run's end, so the reconcile workflow must wait for it.
    follow: bool
    comment: str | None
    # The request for which to start the run again.
    start: RunRequest | None
    # The run measured nothing because it had no API calls left, so the bot starts it again.
    retry: bool
    grant: Grant | None


def decide(facts: PullFacts) -> Decision:
    """Return everything that an update must write to the pull request: status, comments, label and runs."""
    pull = facts.pull
    run = facts.run
    thread = facts.thread
    before = thread.state_for(pull)
    state, notes = _apply_run(facts, _apply_history(facts, before))
    state = state.keeping_requests(lambda request: result_key(request.comment) not in thread.notes)
    state, answers = _answer_commands(facts, state)
    notes |= {reply_key(comment): answer.reply for comment, answer in answers.items() if answer.reply}

    head_consent = consent(pull, state, thread.by_people, facts.reviews, facts.writers, facts.force_pushed)
    shared = facts.shared_head and facts.scope.relevance.measure
    reasons = [SAME_BRANCH] if shared else objections(pull, state, facts.scope, head_consent)
    state, withdraw = _settle_label(facts, state, reasons)
    waiver = head_consent.waiver if _can_be_waived(facts, state) else None
    status = head_status(facts, state, waiver)
    retry = _is_postponed(facts, state)
    if retry and status and status.description == POSTPONED:
        status = replace(status, state="pending")
    start = None
    if state.requests and run and run.finished and not pull.locked:
        state = state.first_request_served_by((run.id, run.attempt + 1))
        start = state.requests[0]

    def comment(*, refused: bool) -> str:
        """Return the main comment's body, for the case that GitHub refuses the label or that it does not."""
        return _main_comment(
            facts, state.label_tried(refused=refused), status or facts.status, reasons, waiver
        )

    grant = None
    if state.granted and not pull.has_label(state.granted):
        grant = Grant(state.granted, comment(refused=False), comment(refused=True))
    has_comment = thread.main or _needs_first_comment(facts, state, answers)
    running = run if run and run.conclusion is None else None
    awaited = facts.scope.relevance.measure or bool(state.requests)
    return Decision(
        withdraw=withdraw,
        status=status,
        # A run that awaits approval is left alone: cancelling and re-running it would bypass the approval.
        cancel=running is not None and any(answer.cancel for answer in answers.values()),
        reactions={comment: answer.reaction for comment, answer in answers.items()},
        notes={key: text for key, text in notes.items() if key not in thread.notes and not pull.locked},
        follow=running is not None and running.silent and running.key > before.started and awaited,
        comment=comment(refused=grant is not None and state.label_refused) if has_comment else None,
        start=start,
        retry=retry,
        grant=grant,
    )


def _needs_first_comment(facts: PullFacts, state: State, answers: dict[int, CommandAnswer]) -> bool:
    """Return whether to post the main comment now.

    The comment waits for the first result, because only a new comment notifies the author. A command that
    gets no reply also needs the comment, because only its state records that the command was answered.
    """
    pull = facts.pull
    run = facts.run
    ended_by_closing = pull.state != "open" and run is not None and run.conclusion == "cancelled"
    has_result = state.outcome is not None and not ended_by_closing
    return not pull.locked and (has_result or not all(answer.reply for answer in answers.values()))


def _is_postponed(facts: PullFacts, state: State) -> bool:
    """Return whether the newest run ran out of API calls, and no waiting request will start it again."""
    stored = state.outcome
    run = facts.run
    if not (stored and run and facts.pull.state == "open" and facts.scope.relevance.measure):
        return False
    waiting = bool(state.requests) and not facts.pull.locked
    return stored.description == POSTPONED and run.key == state.seen and not waiting


def _apply_history(facts: PullFacts, state: State) -> State:
    """Return the state with the head's push and earlier failures recorded, and its stored pass rechecked."""
    cursor = Cursor(
        comment=max((comment.id for comment in facts.thread.by_people), default=0),
        review=max((review.id for review in facts.reviews), default=0),
    )
    state = state.pushed(facts.push).having_failed(facts.failures, cursor)
    if facts.pass_holds and facts.scope.trusted:
        state = state.pass_confirmed(facts.scope.trusted.digest)
    if facts.run is None and state.has_passed and facts.status and facts.status.state != "success":
        # The comment missed a later attempt, as happens while the conversation is locked. GitHub has since
        # deleted the run.
        return state.result_lost()
    return state


def _apply_run(facts: PullFacts, state: State) -> tuple[State, Notes]:
    """Record the newest attempt, unless the state has its end already. Return the state and notes to post."""
    run = facts.run
    run_verdict = facts.run_verdict
    notes: Notes = {}
    if run is None or run.key <= state.seen:
        return state, {}
    request = state.request_served_by(run.key)
    if request and request.apart:
        state = state.try_run_started(run.key)
        if run_verdict:
            context = comment_bodies.run_context(facts, run)
            report = comment_bodies.try_run_report(run_verdict, request, context, facts.templates)
            state = state.try_run_ended(run.key)
            notes = {result_key(request.comment): report}
    else:
        state = state.suite_run_started(run.key)
        if run_verdict:
            state, notes = _apply_verdict(facts, state, run, run_verdict)
    return state.without_served_requests(run.key, ended=run.finished), notes


def _apply_verdict(
    facts: PullFacts, state: State, run: WorkflowRun, run_verdict: CommitVerdict
) -> tuple[State, Notes]:
    """Store the verdict of a run of the whole suite. Also return a note if a passing PR stopped passing."""
    context = comment_bodies.run_context(facts, run)
    if guarded := facts.scope.relevance.guarded:
        notice = f"This PR changes {name_files(guarded)}, and the run used the changed version."
        context = replace(context, notices=(*context.notices, notice))
    stored = comment_bodies.stored_verdict(run_verdict, facts.pull, run, context, facts.templates)
    if run_verdict.verdict == "pass" and facts.scope.required:
        stored = replace(stored, config_digest=facts.scope.required.digest)
    cut_short = run.conclusion == "cancelled" or run_verdict.problem == POSTPONED
    after = state.suite_run_ended(run.key, stored, cancelled=cut_short)
    if after.passing or not state.passing:
        return after, {}
    # Editing the main comment notifies nobody, so post a note.
    note = (
        f"cinn-diff passed before, but does not pass on `{run.head[:7]}`. {prose(stored.description)} "
        f"The cinn-diff comment above has the report of [this run]({run.url})."
    )
    return after, {f"regressed-{run.id}-{run.attempt}": note}


def _answer_commands(facts: PullFacts, state: State) -> tuple[State, dict[int, CommandAnswer]]:
    """Answer each new command in order. Return the new state, and the answers by comment id."""
    answers = {}
    for comment in facts.commands:
        context = CommandContext(facts.pull, facts.scope, facts.run, state, facts.writers, facts.templates)
        answer = answers[comment.id] = context.answer(comment)
        state = state.having_answered(comment.id, answer.request)
        if answer.cancel:
            state = state.without_waiting_requests(facts.run.key if facts.run else None)
    return state, answers


def _settle_label(facts: PullFacts, state: State, reasons: list[str]) -> tuple[State, tuple[str, ...]]:
    """Record whether the label is earned, and return the state and the labels to remove.

    A label that is neither earned nor objected to is left alone.
    """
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
    """Return whether the head needs a result and has none. A waiver never overrides a pass or a failure."""
    needs_result = facts.scope.relevance.measure or facts.scope.lacks_config
    return needs_result and not (state.has_passed or state.has_failed or facts.shared_head)


def _main_comment(
    facts: PullFacts, state: State, status: CommitStatus | None, reasons: list[str], waiver: Waiver | None
) -> str:
    """Return the main comment's body: the state and the report.

    The report gets lines about the label, a waiver and earlier failures.
    """
    scope = facts.scope
    stored = state.outcome
    lines = []
    waived = waiver is not None and status is not None and status.state == "success"
    if waiver and waived:
        lines.append(
            f"**The status is green only because {code(waiver.user)} waived it:** {prose(waiver.reason)}"
        )
    if reasons:
        lines.append(label_line(reasons, scope.automerge.label, removed=state.removed))
    elif scope.relevance.measure:
        lines.append(earned_line(scope.automerge, refused=state.label_refused))
    if earlier := [
        failure for failure in state.failures if not (stored and stored.attempt == failure.attempt)
    ]:
        history = [
            f"- [Attempt {failure.attempt[1]}]({failure.url}): {prose(failure.description)}"
            for failure in earlier
        ]
        lines.append("\n".join(["**This head has failed before.**", *history]))

    line = "\n\n".join(lines)
    if stored and (scope.relevance.measure or scope.lacks_config or state.is_failing):
        text = line.join(stored.report)
    else:
        text = comment_bodies.no_report(facts.pull.head, status, line, facts.templates, waived=waived)
    return comment_bodies.main_comment(state, text)
