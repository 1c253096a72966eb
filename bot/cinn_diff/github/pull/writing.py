"""The last step of an update: carries out a decision, in an order that is safe to stop at any point.

The label is removed first and added last. The status turns green only after the comment says why.
"""

from __future__ import annotations

from dataclasses import replace

from ..rest.api import Api, accepted
from ..rest.facts import RECONCILE_WORKFLOW, CommitStatus, Pull, WorkflowRun
from .answers import NO_RUN
from .comment_bodies import main_comment, no_report
from .decision import Decision, Grant
from .facts import PullFacts
from .label import label_line
from .thread import Thread, note_mark, result_key

NOT_RESTARTED = "The run found no API calls left, and cannot be started again. Push, or close and reopen."


class PullWriter:
    def __init__(self, api: Api) -> None:
        self._api = api
        # The attempts that this writer has started. GitHub's list of runs may not show them at once.
        self.started: list[WorkflowRun] = []
        # For the job's log.
        self.warnings: list[str] = []

    def write(self, facts: PullFacts, decision: Decision) -> bool:
        """Carry out a decision.

        Return False if something changed meanwhile, so that another update is due.
        """
        pull = facts.pull
        status = decision.status
        for label in decision.withdraw:
            self._api.remove_label(pull.number, label)
        if status and status.state != "success" and not self._set_status(facts, status):
            return False
        self._write_answers(facts, decision)
        if decision.follow:
            self.hand_over(pull)
        main = decision.comment and self._write_main_comment(facts, decision, decision.comment)
        if decision.comment and not main:
            return False
        checked = bool(main) and facts.thread.main is None
        if status and status.state == "success" and not self._set_status(facts, status, checked=checked):
            return False
        if self._start_run(facts, decision):
            return False
        if decision.grant and main:
            return self._grant(pull, decision.grant, main, decision.comment)
        return True

    def withdraw_from_older_head(self, pull: Pull, thread: Thread) -> Pull:
        """Remove a label that was granted for another head, and return the pull request without the label."""
        state = thread.state
        if not (state and state.head != pull.head and state.granted and pull.has_label(state.granted)):
            return pull
        self._api.remove_label(pull.number, state.granted)
        return pull.without_label(state.granted)

    def retract_label(self, number: int, status: CommitStatus) -> None:
        """Correct a comment that claims a label which is not there, after an update that failed halfway."""
        pull = self._api.pull(number)
        thread = Thread(self._api.comments(number))
        if thread.main and thread.state and (label := thread.state.granted) and not pull.has_label(label):
            line = label_line(["the last update did not finish"], label, removed=False)
            text = no_report(pull.head, status, line, {})
            self._api.edit_comment(thread.main.id, main_comment(thread.state.label_withdrawn(), text))

    def hand_over(self, pull: Pull) -> None:
        """Start the reconcile workflow for a pull request, or record a warning if that is not possible."""
        if not self._api.start_reconciling(pull.number):
            self.warnings.append(
                f"{RECONCILE_WORKFLOW} is missing or disabled, so pull request {pull.number} may have to "
                "wait for its next event. Run `cinn-diff init --update`, or enable the workflow."
            )

    def _set_status(self, facts: PullFacts, status: CommitStatus, *, checked: bool = False) -> bool:
        """Set the status and return True, unless the pull request has changed since it was read."""
        pull = facts.pull
        scope = facts.scope
        # The list of changed files belongs to whichever commit was the head when it was read. If the list
        # links to this head, the pull request need not be read again.
        checked |= scope.is_untouched and pull.head in scope.changes.commits
        if not (checked or self._api.pull(pull.number) == pull):
            return False
        self._api.set_status(pull.head, status)
        return True

    def _write_answers(self, facts: PullFacts, decision: Decision) -> None:
        """Cancel the run if a command asked for that, then add the reactions and post the notes."""
        if decision.cancel and facts.run:
            self._api.cancel(facts.run.id)
        # A reply marks its command as answered, so the reaction goes first.
        for comment, reaction in decision.reactions.items():
            self._api.react(comment, reaction)
        for key, text in decision.notes.items():
            self._post_note(facts.pull, key, text)

    def _post_note(self, pull: Pull, key: str, text: str) -> None:
        """Post a comment that starts with a hidden key, by which later updates know that it was posted."""
        self._api.add_comment(pull.number, f"{note_mark(key)}\n{text}")

    def _write_main_comment(self, facts: PullFacts, decision: Decision, body: str) -> int | None:
        """Post or edit the main comment. Return its id, or None if another update is due.

        After posting the first comment, read the pull request again to check that it has not changed.
        """
        pull = facts.pull
        thread = facts.thread
        if thread.main is None:
            main = self._api.add_comment(pull.number, body)
            now = self._api.pull(pull.number)
            # An extra comment may be another job's first comment, which the next update deletes.
            has_no_extra_comment = now.comments in (None, thread.size + len(decision.notes) + 1)
            return main if now == pull and has_no_extra_comment else None
        main = thread.main.id
        if pull.locked:
            if body != thread.main.body:
                accepted(lambda: self._api.edit_comment(main, body))
            return main
        if body != thread.main.body and not self._api.edit_comment(main, body):
            return None
        for duplicate in thread.duplicates:
            self._api.delete_comment(duplicate.id)
        return main

    def _start_run(self, facts: PullFacts, decision: Decision) -> bool:
        """Start the run again if the decision asks for it. Return whether another update is due.

        An update is also due when GitHub refused a request, so that the request is dropped from the state.
        """
        run = facts.run
        request = decision.start
        if run is None or not (request or decision.retry):
            return False
        # A refusal may mean that an earlier call, which seemed to fail, has started the run.
        if self._api.rerun(run.id) or (self._api.run(run.id) or run).attempt > run.attempt:
            silent = not self._api.has_app
            self.started.append(replace(run, attempt=run.attempt + 1, conclusion=None, silent=silent))
            return True
        if request:
            self._post_note(facts.pull, result_key(request.comment), f"@{request.user} {NO_RUN}")
        else:
            self._api.set_status(run.head, CommitStatus("error", NOT_RESTARTED, run.url))
        return request is not None

    def _grant(self, pull: Pull, grant: Grant, main: int, written: str | None) -> bool:
        """Add the label, and make the bot's comment say whether GitHub accepted the label.

        `main` is that comment's id, and `written` is its present text. Return False if the comment is gone
        or the pull request has changed meanwhile, since the caller must then decide again.
        """
        added = self._api.add_label(pull.number, grant.label)
        body = grant.comment_if_added if added else grant.comment_if_refused
        is_comment_right = body == written or self._api.edit_comment(main, body)
        return is_comment_right and self._api.pull(pull.number) == pull
