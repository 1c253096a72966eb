"""*Consent* is what people have said about merging a head. This also says who may give which command.

Holds, approvals and waivers are read from people's own comments and reviews every time, and never stored.
Every workflow of a repository comments under the bot's name, so a stored approval could be forged, and
deleting a comment takes it back.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

from ..rest.facts import Comment, Pull, Review, WorkflowRun
from .commands import BadCommand, CommentCommand, parse
from .state import Said

FOR_ANYONE = ("help", "list")
FOR_OTHER_WRITERS = ("approve", "waive")
# These hold for as long as their comment is there.
STANDING = ("hold", "unhold", *FOR_OTHER_WRITERS)


@dataclass(frozen=True)
class Waiver:
    user: str
    reason: str


@dataclass(frozen=True)
class Consent:
    # Only people with write access are known to push to the head's branch.
    trusted: bool
    # A writer other than the author has approved this head, and has done so since it last failed.
    approved: bool
    held_by: tuple[str, ...]
    waiver: Waiver | None


def refusal(verb: str, user: str, pull: Pull, writers: Collection[str]) -> str | None:
    if verb in FOR_ANYONE:
        return None
    if verb in FOR_OTHER_WRITERS:
        if user == pull.author:
            return f"A pull request's author cannot {verb} it. Ask someone else who has write access."
        return None if user in writers else f"Only people with write access can {verb}."
    if user == pull.author or user in writers:
        return None
    return f"Only this pull request's author and people with write access can use `/cinn-diff {verb}`."


def pushers(pull: Pull, run: WorkflowRun | None) -> set[str]:
    """GitHub does not tell who may push to a fork, only who owns it and who did push."""
    on_fork = [pull.branch and pull.branch.owner, run and run.actor] if pull.from_fork else []
    return {pull.author, *(login for login in on_fork if isinstance(login, str))}


def people_to_ask(pull: Pull, comments: list[Comment], unanswered: list[Comment]) -> set[str]:
    """Those whose access decides a standing command, or one that awaits its answer."""
    standing = {comment.author for comment, command in _commands(comments) if command.verb in STANDING}
    asking = {comment.author for comment, command in _commands(unanswered) if command.verb not in FOR_ANYONE}
    return standing | (asking - {pull.author})


def approving(reviews: list[Review], head: str) -> list[Review]:
    """Each person's last review that takes a side, if it approves this head."""
    last = {one.author: one for one in reviews if one.state not in ("COMMENTED", "PENDING")}
    return [review for review in last.values() if (review.state, review.commit) == ("APPROVED", head)]


def consent(
    pull: Pull,
    run: WorkflowRun | None,
    comments: list[Comment],
    reviews: list[Review],
    writers: Collection[str],
    since: Said,
) -> Consent:
    """An approval from before `since` was given without knowing of a failure, and does not count."""
    holders: list[str] = []
    waiver = None
    approved = any(
        review.id > since.review and not refusal("approve", review.author, pull, writers)
        for review in approving(reviews, pull.head)
    )
    for comment, command in _commands(comments):
        if command.verb not in STANDING or refusal(command.verb, comment.author, pull, writers):
            continue
        if command.verb == "approve":
            approved |= command.sha == pull.head and comment.id > since.comment
        elif command.verb == "waive":
            if command.sha == pull.head and command.reason:
                waiver = Waiver(comment.author, command.reason)
        elif command.verb == "hold":
            holders.append(comment.author)
        elif comment.author in writers:
            holders = []
        else:
            holders = [holder for holder in holders if holder != comment.author]
    trusted = all(login in writers for login in pushers(pull, run))
    return Consent(trusted, approved, tuple(dict.fromkeys(holders)), waiver)


def _commands(comments: list[Comment]) -> Iterator[tuple[Comment, CommentCommand]]:
    for comment in comments:
        with suppress(BadCommand):
            if command := parse(comment.body):
                yield comment, command
