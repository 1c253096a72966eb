"""The *answer* to a command is a reaction, and perhaps a reply, a request for a run or a cancellation.

A run with chosen models or options is a *try run*. It is reported in a reply, and changes no status or label.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ...report.safe_text import code
from ..commit.provenance import OTHER_BASE
from ..commit.scope import Scope
from ..rest.facts import Comment, Pull, Reaction, WorkflowRun
from .commands import BadCommand, CommentCommand, parse, resolve_models
from .comment_bodies import message
from .consent import FOR_OTHER_WRITERS, refusal
from .state import Overrides, RunRequest, State

MAX_REQUESTS = 3
MAX_MODELS_LISTED = 200
NO_RUN = (
    "This head has no run that can be started again: GitHub allows that for 30 days, and starts no run "
    "while a pull request has conflicts. Push a commit (an empty one will do) to get a new run."
)


@dataclass(frozen=True)
class CommandAnswer:
    reaction: Reaction
    reply: str | None = None
    request: RunRequest | None = None
    cancel: bool = False


@dataclass(frozen=True)
class CommandContext:
    """The facts on which the answer to a command depends."""

    pull: Pull
    scope: Scope
    run: WorkflowRun | None
    state: State
    writers: frozenset[str]
    templates: Mapping[str, str]

    def answer(self, comment: Comment) -> CommandAnswer:
        """Return the answer to the command in a comment. A reply mentions the author, to notify them."""
        try:
            command = parse(comment.body)
            assert command is not None
            reason = refusal(command.verb, comment.author, self.pull, self.writers)
            answer = CommandAnswer("-1", reason) if reason else self._carry_out(command, comment)
        except BadCommand as problem:
            answer = CommandAnswer("confused", str(problem))
        return replace(answer, reply=answer.reply and f"@{comment.author} {answer.reply}")

    def _carry_out(self, command: CommentCommand, comment: Comment) -> CommandAnswer:
        """Return the answer to a command that its author may give. Raise BadCommand if it cannot be done."""
        if command.verb == "help":
            return CommandAnswer("+1", message("help", self.templates, label=self.scope.automerge.label))
        if command.verb == "list":
            config = self.scope.measured.config
            models = config.models if config else []
            return CommandAnswer(
                "+1", message("models", self.templates, models=models, most=MAX_MODELS_LISTED)
            )
        if command.verb in FOR_OTHER_WRITERS and command.sha != self.pull.head:
            raise BadCommand(self._wrong_sha_message(command))
        if command.verb == "waive":
            self._check_waiver(command)
        if command.verb == "cancel":
            return self._cancel()
        if command.verb == "run":
            return self._request(command.overrides, comment)
        # The other commands need no action here, because every update reads them from the comments again.
        return CommandAnswer("+1")

    def _wrong_sha_message(self, command: CommentCommand) -> str:
        """Return the reply to an `approve` or a `waive` that does not name the head's full SHA."""
        sha = command.sha
        if not sha or self.pull.head.startswith(sha):
            reason = "Name the commit in full, because two commits can have the same short SHA."
        else:
            reason = f"{code(sha[:40])} is not the head of this pull request."
        again = f"/cinn-diff {command.verb} {self.pull.head}{' REASON' if command.verb == 'waive' else ''}"
        return f"{reason} Once you have reviewed it, send `{again}`."

    def _check_waiver(self, command: CommentCommand) -> None:
        """Raise BadCommand if the waiver gives no reason, or if this head has failed."""
        if not command.reason:
            raise BadCommand(f"Say why, as in `/cinn-diff waive {command.sha} the GPU runners are down`.")
        if self.state.has_failed:
            raise BadCommand(
                "A waiver replaces only a missing result, and this head has failed. "
                "Fix the fault, or list it under `known_failure`."
            )

    def _cancel(self) -> CommandAnswer:
        """Return the answer that cancels the run and the waiting requests.

        Raise BadCommand if there are none.
        """
        if self.state.requests or (self.run and self.run.conclusion is None):
            return CommandAnswer("+1", cancel=True)
        raise BadCommand("Nothing is running for this head.")

    def _request(self, overrides: Overrides, comment: Comment) -> CommandAnswer:
        """Return the answer to `run`: a request for a run, unless the same suite is already coming.

        Raise BadCommand if no run can be started.
        """
        if self.pull.state != "open":
            raise BadCommand("This pull request is closed. Reopen it, then send the command again.")
        if self.run is None:
            raise BadCommand(NO_RUN)
        if self.state.outcome and self.state.outcome.description == OTHER_BASE:
            raise BadCommand(OTHER_BASE)
        config = self.scope.measured.config
        if config is None:
            raise BadCommand(f"There is no usable {code(self.scope.config_path)} to take models from.")
        if len(self.state.requests) >= MAX_REQUESTS:
            raise BadCommand("Several runs are waiting already. `/cinn-diff cancel` drops them.")
        models = resolve_models(overrides.models, [model.name for model in config.models])
        is_try_run = overrides != Overrides() or not self.scope.relevance.measure
        if not is_try_run and self._whole_suite_is_coming(self.run):
            return CommandAnswer("+1", "This head is being measured already, or its run is in the queue.")
        overrides = replace(overrides, models=models)
        request = RunRequest(
            comment=comment.id,
            user=comment.author,
            head=self.pull.head,
            overrides=overrides,
            apart=is_try_run,
        )
        return CommandAnswer("rocket", request=request)

    def _whole_suite_is_coming(self, run: WorkflowRun) -> bool:
        """Return whether a run of the whole suite is in progress, or has been requested."""
        running_whole = not run.finished and not self.state.serves_try_run(run.key)
        return running_whole or any(not request.apart for request in self.state.requests)
