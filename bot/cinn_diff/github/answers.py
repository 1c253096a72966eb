"""Decides what to do about one command."""

from __future__ import annotations

from dataclasses import dataclass

from ..report.safe_text import code
from .commands import BadCommand, CommentCommand, parse, resolve_models
from .comment_bodies import message
from .consent import CanWrite, refusal
from .facts import Comment, Pull, Reaction, WorkflowRun
from .scope import Scope
from .state import Overrides, RunRequest

MAX_REQUESTS = 3
MODELS_LISTED = 200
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
class Desk:
    """What an answer depends on."""

    pull: Pull
    scope: Scope
    run: WorkflowRun | None
    requests: tuple[RunRequest, ...]
    can_write: CanWrite

    def answer(self, comment: Comment) -> CommandAnswer | None:
        """None for a comment that is not a command."""
        try:
            command = parse(comment.body)
            if command is None:
                return None
            if reason := refusal(command.verb, comment.author, self.pull, self.can_write):
                return CommandAnswer("-1", reason)
            return self._carry_out(command, comment)
        except BadCommand as problem:
            return CommandAnswer("confused", str(problem))

    def _carry_out(self, command: CommentCommand, comment: Comment) -> CommandAnswer:
        if command.verb == "help":
            return CommandAnswer(
                "+1", message("help", self.scope.templates, label=self.scope.automerge.label)
            )
        if command.verb == "list":
            config = self.scope.measured.config
            models = config.models if config else []
            return CommandAnswer(
                "+1", message("models", self.scope.templates, models=models, most=MODELS_LISTED)
            )
        if command.verb == "approve" and command.sha != self.pull.head:
            raise BadCommand(self._wrong_sha(command.sha))
        if command.verb == "cancel":
            return self._cancel()
        if command.verb == "run":
            return self._request(command.overrides, comment)
        # hold, unhold and approve are read from the comments whenever the label is decided.
        return CommandAnswer("+1")

    def _wrong_sha(self, sha: str) -> str:
        if not sha or self.pull.head.startswith(sha):
            reason = "Name the commit in full, because two commits can be made to start alike."
        else:
            reason = f"{code(sha[:40])} is not the head of this pull request."
        return f"{reason} Once you have reviewed it, send `/cinn-diff approve {self.pull.head}`."

    def _cancel(self) -> CommandAnswer:
        if self.requests or (self.run and self.run.conclusion is None):
            return CommandAnswer("+1", cancel=True)
        raise BadCommand("Nothing is running for this head.")

    def _request(self, overrides: Overrides, comment: Comment) -> CommandAnswer:
        if self.pull.state != "open":
            raise BadCommand("This pull request is closed.")
        if self.run is None:
            raise BadCommand(NO_RUN)
        config = self.scope.measured.config
        if config is None:
            raise BadCommand(f"There is no usable {code(self.scope.config_path)} to take models from.")
        if len(self.requests) >= MAX_REQUESTS:
            raise BadCommand("Several runs are waiting already. `/cinn-diff cancel` drops them.")
        models = resolve_models(overrides.models, [model.name for model in config.models])
        apart = overrides != Overrides() or not self.scope.relevance.measure
        if not apart and self._whole_suite_is_coming(self.run):
            return CommandAnswer("+1", "This head is being measured already, or is waiting for its turn.")
        overrides = overrides.model_copy(update={"models": models})
        request = RunRequest(
            comment=comment.id, user=comment.author, head=self.pull.head, overrides=overrides, apart=apart
        )
        return CommandAnswer("rocket", request=request)

    def _whole_suite_is_coming(self, run: WorkflowRun) -> bool:
        running_apart = any(request.attempt == run.key and request.apart for request in self.requests)
        return (not run.finished and not running_apart) or any(not one.apart for one in self.requests)
