"""A *thread* is a pull request's comments, sorted into the bot's and everyone else's.

The bot has one *main comment*, which holds the report and the state and is edited in place. Its other
comments are *notes*. Each note starts with a hidden key, so that it is posted once.
"""

from __future__ import annotations

import re

from ..rest.facts import BOT_LOGIN, Comment, Pull, WorkflowRun
from .commands import is_command
from .state import STATE_MARK, State, decode

NOTE_MARK = re.compile(r"<!-- cinn-diff note (\S+) -->")


def note_mark(key: str) -> str:
    """Return the hidden first line of a note, which holds its key."""
    return f"<!-- cinn-diff note {key} -->"


def reply_key(command: int) -> str:
    """Return the key of the note that replies to a command. `command` is the id of its comment."""
    return f"reply-{command}"


def result_key(command: int) -> str:
    """Return the key of the note that reports the result of a command's run."""
    return f"result-{command}"


class Thread:
    def __init__(self, comments: list[Comment]) -> None:
        """Sort the comments, which must be given oldest first."""
        self.by_people = [comment for comment in comments if not comment.by_bot]
        self.size = len(comments)
        self.main: Comment | None = None
        self.notes: set[str] = set()
        self.duplicates: list[Comment] = []
        for comment in comments:
            if comment.author != BOT_LOGIN:
                continue
            if STATE_MARK.match(comment.body):
                if self.main:
                    self.duplicates.append(comment)
                else:
                    self.main = comment
            elif note := NOTE_MARK.match(comment.body):
                if note[1] in self.notes:
                    self.duplicates.append(comment)
                self.notes.add(note[1])
        self.state = decode(self.main.body) if self.main else None

    @property
    def involves_bot(self) -> bool:
        """Return whether the bot has a main comment here, or someone has given a command."""
        return self.main is not None or any(is_command(comment.body) for comment in self.by_people)

    def state_for(self, pull: Pull) -> State:
        """Return the stored state, without the parts that a push or a change of base has made stale."""
        return (self.state or State()).moved_to(pull.head, pull.base_branch)

    def unanswered(self, run: WorkflowRun | None, trigger: int | None) -> list[Comment]:
        """Return the comments with a command that the bot has not answered yet."""

        def is_due(comment: Comment) -> bool:
            """Return whether the comment is new enough that the bot may not have answered it."""
            if self.state:
                return comment.id > self.state.answered
            # If the state was lost with its comment, commands from before this run are not replayed.
            return run is None or comment.created >= run.started or comment.id == trigger

        return [
            comment
            for comment in self.by_people
            if is_due(comment) and reply_key(comment.id) not in self.notes and is_command(comment.body)
        ]
