"""*Consent* is what people have decided about merging a head. This module also checks who may give a command.

Holds, approvals and waivers are read from people's own comments and reviews every time, and never stored.
Every workflow of a repository comments under the bot's name, so a stored approval could be forged. Reading
them again also lets people take one back by deleting their comment.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

from ..rest.facts import GHOST, Comment, Pull, Review
from .commands import BadCommand, CommentCommand, parse
from .state import Push, State

FOR_ANYONE = ("help", "list")
FOR_OTHER_WRITERS = ("approve", "waive")
# These commands stay in effect for as long as their comment exists.
LASTING_COMMANDS = ("hold", "unhold", *FOR_OTHER_WRITERS)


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
    changes_requested_by: tuple[str, ...]
    waiver: Waiver | None


def refusal(verb: str, user: str, pull: Pull, writers: Collection[str]) -> str | None:
    """Return why the user may not give this command, or None if they may."""
    if verb in FOR_ANYONE:
        return None
    if verb in FOR_OTHER_WRITERS:
        if user == pull.author:
            return f"A pull request's author cannot {verb} it. Ask someone else who has write access."
        return None if user in writers else f"Only people with write access can {verb}."
    if user == pull.author or user in writers:
        return None
    return f"Only this pull request's author and people with write access can use `/cinn-diff {verb}`."


def pushers(pull: Pull, push: Push) -> set[str]:
    """Return the people who are known to be able to push to the pull request's branch.

    GitHub does not show who may push to a fork, only who owns it and who did push. An unknown person counts
    as a deleted account, which has no write access.
    """
    if not pull.from_fork:
        return {pull.author}
    return {pull.author, pull.branch.owner if pull.branch else GHOST, *(push.actors or [GHOST])}


def people_to_ask(pull: Pull, comments: list[Comment], unanswered: list[Comment]) -> set[str]:
    """Return the people whose write access must be looked up, for a lasting or an unanswered command."""
    lasting = {comment.author for comment, command in _commands(comments) if command.verb in LASTING_COMMANDS}
    asking = {comment.author for comment, command in _commands(unanswered) if command.verb not in FOR_ANYONE}
    return lasting | (asking - {pull.author})


def current_reviews(reviews: list[Review], head: str) -> list[Review]:
    """Return each person's last review, if it approves this head or requests changes to any commit.

    Reviews that only comment are ignored.
    """
    last = {review.author: review for review in reviews if review.state != "COMMENTED"}.values()
    return [
        review
        for review in last
        if review.state == "CHANGES_REQUESTED" or (review.state, review.commit) == ("APPROVED", head)
    ]


def consent(
    pull: Pull,
    state: State,
    comments: list[Comment],
    reviews: list[Review],
    writers: Collection[str],
    force_pushed: float,
) -> Consent:
    """Return the holds, approvals, objections and waiver that apply to the head.

    An approval counts only if it was given after the head was pushed, and after the head last failed.
    """
    last_failure = state.said_before_failure
    pushed_at = state.push.time
    writer_reviews = [review for review in current_reviews(reviews, pull.head) if review.author in writers]
    holders: list[str] = []
    waiver = None
    # A force push can move a review to a head that the reviewer never saw, even to an earlier head.
    approved = pushed_at is not None and any(
        review.id > last_failure.review and review.submitted > max(pushed_at, force_pushed)
        for review in writer_reviews
        if review.state == "APPROVED" and review.author != pull.author
    )
    for comment, command in _commands(comments):
        if command.verb not in LASTING_COMMANDS or refusal(command.verb, comment.author, pull, writers):
            continue
        if command.verb == "approve":
            is_new = comment.id > last_failure.comment and comment.created >= (pushed_at or 0)
            approved |= command.sha == pull.head and is_new
        elif command.verb == "waive":
            if command.sha == pull.head and command.reason:
                waiver = Waiver(comment.author, command.reason)
        elif command.verb == "hold":
            holders.append(comment.author)
        elif comment.author in writers:
            holders = []
        else:
            holders = [holder for holder in holders if holder != comment.author]
    trusted = all(login in writers for login in pushers(pull, state.push))
    objectors = tuple(review.author for review in writer_reviews if review.state == "CHANGES_REQUESTED")
    return Consent(trusted, approved, tuple(dict.fromkeys(holders)), objectors, waiver)


def _commands(comments: list[Comment]) -> Iterator[tuple[Comment, CommentCommand]]:
    """Yield each comment that holds a valid command, together with that command."""
    for comment in comments:
        with suppress(BadCommand):
            if command := parse(comment.body):
                yield comment, command
