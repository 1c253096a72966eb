"""Who may give which command, and what the standing commands add up to.

Holds and approvals are read from people's own comments every time and never stored. Every workflow of a
repository comments under the bot's name, so a stored approval could be forged, and deleting a comment takes
it back.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from .commands import BadCommand, parse
from .facts import Comment, Pull
from .label import Consent

CanWrite = Callable[[str], bool]


def refusal(verb: str, user: str, pull: Pull, can_write: CanWrite) -> str | None:
    if verb in ("help", "list"):
        return None
    if verb == "approve":
        if user == pull.author:
            return "A pull request's author cannot approve it. Ask someone else who has write access."
        return None if can_write(user) else "Only people with write access can approve."
    if user == pull.author or can_write(user):
        return None
    return f"Only this pull request's author and people with write access can use `/cinn-diff {verb}`."


def consent(comments: list[Comment], pull: Pull, can_write: CanWrite) -> Consent:
    holders: list[str] = []
    approved = False
    for comment in comments:
        with suppress(BadCommand):
            command = parse(comment.body)
            if command is None or command.verb not in ("hold", "unhold", "approve"):
                continue
            if refusal(command.verb, comment.author, pull, can_write):
                continue
            if command.verb == "approve":
                approved |= command.sha == pull.head
            elif command.verb == "hold":
                holders.append(comment.author)
            elif can_write(comment.author):
                holders = []
            else:
                holders = [holder for holder in holders if holder != comment.author]
    return Consent(trusted=approved or can_write(pull.author), held_by=tuple(dict.fromkeys(holders)))
