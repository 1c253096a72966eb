"""Brings one pull request's comment, status and label in line with what GitHub holds now.

Nothing here depends on which event woke us. Events come twice, late or never, so each update reads the
present, decides, and only then writes: the label comes off first and goes on last.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..report.comment import ReportContext
from ..report.safe_text import prose
from . import comment_bodies
from .answers import NO_RUN, Desk
from .api import Api
from .commit_verdict import judge_run
from .consent import consent
from .facts import MEASURE_WORKFLOW, STATUS_OF_VERDICT, CommitStatus, Pull, Reaction, WorkflowRun, newest_run
from .label import label_line, name_files, objections
from .scope import Scope
from .state import RunRequest, State, Thread, encode, note_mark

SHARED_HEAD = "Several open pull requests share this branch, and a commit has one status. Close all but one."


class PullUpdate:
    def __init__(self, api: Api, pull: Pull, config_path: str, known_runs: list[WorkflowRun]) -> None:
        """`known_runs` holds the event's own run. An attempt that we start is added to it."""
        self.api, self.pull, self.known_runs = api, pull, known_runs
        self.thread = Thread(api.comments(pull.number))
        self.state = self.thread.state or State()
        # Writes that wait until the label is off.
        self.notes: dict[str, str] = {}
        self.reactions: dict[int, Reaction] = {}
        self.cancel = False
        if self.state.head != pull.head:
            self._start_head()
        changes = api.pull_changes(pull.number)
        self.scope = Scope(api, config_path, pull.base_branch, pull.head, changes)
        self.run = self._find_run()

    def decide(self, prompt: int | None) -> None:
        """`prompt` is the comment that woke us, if one did."""
        if self.state.outcome and self.state.outcome.base != self.pull.base_branch:
            self._remember(outcome=None, seen=(0, 0))
        if self.run and self.run.key > self.state.seen:
            self._remember(started=self.run.key)
            self._take_in(self.run)
        self._keep_requests(lambda request: f"result-{request.comment}" not in self.thread.notes)
        self._answer_commands(prompt)

    def write(self, *, shared_head: bool) -> bool:
        """False when something moved meanwhile, so that another update is due.

        `shared_head`: another open pull request has this head, and one of the two needs measuring.
        """
        settings, measured = self.scope.automerge, self.scope.relevance.measure
        reasons = self._objections(shared_head) if measured else []
        earned = measured and not reasons
        if self.state.granted and (not earned or self.state.granted != settings.label):
            self._withdraw(self.state.granted)
        if reasons:
            self._withdraw(settings.label)
        if earned:
            self._remember(granted=settings.label if settings.mode == "grant" else None, removed=False)

        status = self._status(shared_head)
        if status and status.state != "success":
            self.api.set_status(self.pull.head, status)
        self._write_answers()
        due = self._next_request()
        self._write_comment(status, label_line(reasons, settings, removed=self.state.removed))
        if status and status.state == "success":
            self.api.set_status(self.pull.head, status)

        if due and self.run:
            self._start(due, self.run)
            return False
        if earned and settings.mode == "grant" and not self.pull.has_label(settings.label):
            if not self._unmoved():
                return False
            self.api.add_label(self.pull.number, settings.label)
        return self._unmoved()

    def _find_run(self) -> WorkflowRun | None:
        ours = (MEASURE_WORKFLOW, "pull_request", self.pull.head, self.pull.branch)
        runs = self.api.measure_runs(self.pull.head) + self.known_runs
        run = newest_run([run for run in runs if (run.workflow, run.event, run.head, run.branch) == ours])
        newest = max(self.state.started, run.key if run else (0, 0))
        if newest == (0, 0) or (run and run.finished and run.key == newest):
            return run
        # The list of runs lags behind the runs themselves.
        return newest_run([one for one in (self.api.run(newest[0]), run) if one and one.key >= newest])

    def _remember(self, **changes: Any) -> None:
        self.state = self.state.model_copy(update=changes)

    def _start_head(self) -> None:
        # Before any further read, because each of those may fail.
        if self.state.granted:
            self._withdraw(self.state.granted)
        self._remember(head=self.pull.head, outcome=None, started=(0, 0), seen=(0, 0), requests=())

    def _withdraw(self, label: str) -> None:
        if self.pull.has_label(label):
            self.api.remove_label(self.pull.number, label)
            rest = frozenset(own for own in self.pull.labels if own.casefold() != label.casefold())
            self.pull = replace(self.pull, labels=rest)
            self._remember(removed=True)
        if self.state.granted == label:
            self._remember(granted=None, removed=True)

    def _keep_requests(self, wanted: Callable[[RunRequest], bool]) -> None:
        self._remember(requests=tuple(filter(wanted, self.state.requests)))

    def _served_by(self, run: WorkflowRun) -> RunRequest | None:
        return next((request for request in self.state.requests if request.attempt == run.key), None)

    def _take_in(self, run: WorkflowRun) -> None:
        """Takes in an attempt that is newer than anything the state knows the end of."""
        request = self._served_by(run)
        context = comment_bodies.run_context(self.api.repository, self.pull, run)
        if request and request.apart:
            if run.finished:
                verdict = judge_run(self.api, run, self.scope, whole_suite=False)
                report = comment_bodies.apart_report(verdict, request, context, self.scope.templates)
                self.notes[f"result-{request.comment}"] = report
                self._remember(seen=run.key)
        elif run.finished and self.scope.relevance.measure:
            self._judge(run, context)
        else:
            self._remember(outcome=None)
        self._keep_requests(
            lambda one: one.attempt is None or one.attempt > run.key or (one is request and not run.finished)
        )

    def _judge(self, run: WorkflowRun, context: ReportContext) -> None:
        verdict = judge_run(self.api, run, self.scope)
        if guarded := self.scope.relevance.guarded:
            notice = f"This PR changes {name_files(guarded)}, and was measured with its own version."
            context = replace(context, notices=(notice,))
        outcome = comment_bodies.stored_verdict(verdict, self.pull, run, context, self.scope.templates)
        self._remember(outcome=outcome, seen=run.key)
        if run.conclusion == "cancelled":
            return
        if self.state.passing and outcome.verdict != "pass":
            # An edit notifies nobody.
            self.notes[f"regressed-{run.id}-{run.attempt}"] = (
                f"cinn-diff passed before, and does not on `{run.head[:7]}`. {prose(outcome.description)} "
                f"The cinn-diff comment above has the report of [this run]({run.url})."
            )
        self._remember(passing=outcome.verdict == "pass")

    def _answer_commands(self, prompt: int | None) -> None:
        for comment in self.thread.by_people:
            if comment.id <= self.state.answered or f"reply-{comment.id}" in self.thread.notes:
                continue
            # If the state was lost with its comment, commands from before this run are not replayed.
            if (
                not self.thread.state
                and self.run
                and comment.created < self.run.started
                and comment.id != prompt
            ):
                continue
            desk = Desk(self.pull, self.scope, self.run, self.state.requests, self.api.can_write)
            if answer := desk.answer(comment):
                self._remember(answered=comment.id)
                self.reactions[comment.id] = answer.reaction
                if answer.reply:
                    self.notes[f"reply-{comment.id}"] = f"@{comment.author} {answer.reply}"
                if answer.request:
                    self._remember(requests=(*self.state.requests, answer.request))
                if answer.cancel:
                    self.cancel = True
                    self._keep_requests(lambda one: self.run is not None and one.attempt == self.run.key)

    def _objections(self, shared_head: bool) -> list[str]:
        if shared_head:
            return ["another open pull request has the same branch"]
        trusted = self.scope.trusted
        return objections(
            self.pull,
            self.state.outcome,
            self.scope.relevance,
            consent(self.thread.by_people, self.pull, self.api.can_write),
            self.scope.automerge,
            trusted.digest if trusted else None,
        )

    def _status(self, shared_head: bool) -> CommitStatus | None:
        run, outcome = self.run, self.state.outcome
        if not self.scope.relevance.measure:
            return None if shared_head else self.scope.unmeasured_status
        if shared_head:
            return CommitStatus("error", SHARED_HEAD)
        if outcome:
            return CommitStatus(STATUS_OF_VERDICT[outcome.verdict], outcome.description, outcome.url)
        if run is None:
            return CommitStatus(
                "pending", "Waiting for a run. None starts while the pull request has conflicts."
            )
        if run.awaits_approval:
            return CommitStatus("pending", "Waiting for a maintainer to approve the run.", run.url)
        request = self._served_by(run)
        if run.finished or (request and request.apart):
            return CommitStatus(
                "error", "The whole suite has not run on this head. Comment `/cinn-diff`.", run.url
            )
        return CommitStatus("pending", "Measuring this head.", run.url)

    def _write_answers(self) -> None:
        # A run that awaits approval is left alone: cancelling and re-running it would get round the approval.
        if self.cancel and self.run and self.run.conclusion is None:
            self.api.cancel(self.run.id)
        # A reply marks its command as answered, so the reaction goes first.
        for comment, reaction in self.reactions.items():
            self.api.react(comment, reaction)
        for key, text in self.notes.items():
            self._post_once(key, text)

    def _post_once(self, key: str, text: str) -> None:
        if key not in self.thread.notes:
            self.api.add_comment(self.pull.number, f"{note_mark(key)}\n{text}")

    def _next_request(self) -> RunRequest | None:
        """Gives the first waiting request the next attempt, when the run is free for one."""
        run = self.run
        if not (self.state.requests and run and run.finished):
            return None
        first = self.state.requests[0].model_copy(update={"attempt": (run.id, run.attempt + 1)})
        self._remember(requests=(first, *self.state.requests[1:]))
        return first

    def _start(self, request: RunRequest, run: WorkflowRun) -> None:
        # A refusal may mean that an earlier try, which seemed to fail, has started it.
        if self.api.rerun(run.id) or (self.api.run(run.id) or run).attempt > run.attempt:
            self.known_runs.append(replace(run, attempt=run.attempt + 1, conclusion=None))
        else:
            self._post_once(f"result-{request.comment}", f"@{request.user} {NO_RUN}")

    def _write_comment(self, status: CommitStatus | None, line: str) -> None:
        state, main, measured = self.state, self.thread.main, self.scope.relevance.measure
        unreplied = any(f"reply-{comment}" not in self.notes for comment in self.reactions)
        # The first comment waits for the first result, because only a new comment notifies the author.
        if not (main or state.outcome or unreplied):
            return
        if measured and state.outcome:
            text = line.join(state.outcome.report)
        else:
            values = {"head": self.pull.head, "status": status, "label_line": line if measured else None}
            text = comment_bodies.message("no_report", self.scope.templates, **values)
        body = f"{encode(state)}\n{text}".rstrip()
        duplicates = self.thread.duplicates
        if main is None:
            self.api.add_comment(self.pull.number, body)
            duplicates = Thread(self.api.comments(self.pull.number)).duplicates
        elif body != main.body:
            self.api.edit_comment(self.pull.number, main.id, body)
        for duplicate in duplicates:
            self.api.delete_comment(duplicate.id)

    def _unmoved(self) -> bool:
        now = self.api.pull(self.pull.number)
        return replace(now, labels=self.pull.labels, base_sha=self.pull.base_sha) == self.pull
