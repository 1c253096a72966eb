"""*Consent* is what people have said about merging a head. This also says who may give which command.

Holds and approvals are read from people's own comments every time and never stored. Every workflow of a
repository comments under the bot's name, so a stored approval could be forged, and deleting a comment takes
it back.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress

from .commands import BadCommand, CommentCommand, parse
from .facts import Comment, Pull
from .label import Consent

FOR_ANYONE = ("help", "list")
# These hold for as long as their comment is there.
STANDING = ("hold", "unhold", "approve")


def refusal(verb: str, user: str, pull: Pull, writers: Collection[str]) -> str | None:
    if verb in FOR_ANYONE:
        return None
    if verb == "approve":
        if user == pull.author:
            return "A pull request's author cannot approve it. Ask someone else who has write access."
        return None if user in writers else "Only people with write access can approve."
    if user == pull.author or user in writers:
        return None
    return f"Only this pull request's author and people with write access can use `/cinn-diff {verb}`."


def people_to_ask(pull: Pull, comments: list[Comment], unanswered: list[Comment]) -> set[str]:
    """Those whose access decides a standing command, or one that awaits its answer."""
    standing = {comment.author for comment, command in _commands(comments) if command.verb in STANDING}
    asking = {comment.author for comment, command in _commands(unanswered) if command.verb not in FOR_ANYONE}
    return standing | (asking - {pull.author})


def consent(comments: list[Comment], pull: Pull, writers: Collection[str]) -> Consent:
    holders: list[str] = []
    approved = False
    for comment, command in _commands(comments):
        if command.verb not in STANDING or refusal(command.verb, comment.author, pull, writers):
            continue
        if command.verb == "approve":
            approved |= command.sha == pull.head
        elif command.verb == "hold":
            holders.append(comment.author)
        elif comment.author in writers:
            holders = []
        else:
            holders = [holder for holder in holders if holder != comment.author]
    return Consent(trusted=approved or pull.author in writers, held_by=tuple(dict.fromkeys(holders)))


def _commands(comments: list[Comment]) -> Iterator[tuple[Comment, CommentCommand]]:
    for comment in comments:
        with suppress(BadCommand):
            if command := parse(comment.body):
                yield comment, command
