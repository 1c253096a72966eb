"""Turns PyGithub's objects, which may make a call whenever they are read, into the values of `facts.py`."""

from __future__ import annotations

from collections.abc import Iterable

from github.File import File
from github.IssueComment import IssueComment
from github.NamedUser import NamedUser
from github.PullRequest import PullRequest
from github.Repository import Repository
from github.WorkflowRun import WorkflowRun as ListedRun

from .facts import AWAITING_APPROVAL, BOT_LOGIN, Branch, ChangedPaths, Comment, Pull, WorkflowRun


def _login(user: NamedUser | None) -> str | None:
    return user.login if user else None


def _branch(repository: Repository | None, name: str | None) -> Branch | None:
    return Branch(repository.id, repository.owner.login, name) if repository and name else None


def pull(given: PullRequest) -> Pull:
    return Pull(
        number=given.number,
        title=given.title,
        author=given.user.login,
        state="open" if given.state == "open" else "merged" if given.merged_at else "closed",
        draft=given.draft,
        head=given.head.sha,
        branch=_branch(given.head.repo, given.head.ref),
        from_fork=given.head.repo is None or given.head.repo.id != given.base.repo.id,
        base_branch=given.base.ref,
        base_sha=given.base.sha,
        labels=frozenset(label.name for label in given.labels),
    )


def run(given: ListedRun) -> WorkflowRun:
    conclusion = given.conclusion if given.status == "completed" else None
    return WorkflowRun(
        id=given.id,
        attempt=given.run_attempt,
        event=given.event,
        workflow=given.path.partition("@")[0].removeprefix(".github/workflows/"),
        head=given.head_sha,
        branch=_branch(given.head_repository, given.head_branch),
        conclusion=AWAITING_APPROVAL if AWAITING_APPROVAL in (given.status, given.conclusion) else conclusion,
        started=given.run_started_at.timestamp(),
        url=given.html_url,
        actor=_login(given.actor),
        silent=given.run_attempt > 1 and _login(given.triggering_actor) == BOT_LOGIN,
    )


def comment(given: IssueComment) -> Comment:
    # A deleted account leaves its comments without a user.
    user = given.user
    return Comment(
        id=given.id,
        author=user.login if user else "ghost",
        by_bot=not user or user.type == "Bot",
        body=given.body or "",
        created=given.created_at.timestamp(),
    )


def changes(files: Iterable[File], limit: int) -> ChangedPaths:
    listed = list(files)
    paths = [file.filename for file in listed]
    paths += [file.previous_filename for file in listed if file.status == "renamed"]
    patches = {file.filename: file.patch for file in listed if file.status != "renamed" or file.changes}
    return ChangedPaths(tuple(paths), len(listed) >= limit, patches)
