"""Turns PyGithub's objects, which may make a call whenever they are read, into the values of `facts.py`."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from github import BadAttributeException
from github.File import File
from github.IssueComment import IssueComment
from github.NamedUser import NamedUser
from github.Organization import Organization
from github.PullRequest import PullRequest
from github.Repository import Repository
from github.WorkflowRun import WorkflowRun as ListedRun

from .client import PAGE_SIZE
from .facts import AWAITING_APPROVAL, BOT_LOGIN, GHOST, Branch, ChangedPaths, Comment, Pull, WorkflowRun


def _login(user: NamedUser | Organization | None) -> str:
    """Return the account's login, or `GHOST` for a deleted account."""
    return user.login if user else GHOST


def _branch(read_repository: Callable[[], Repository | None], name: str | None) -> Branch | None:
    """Return the source branch of a pull request or a run, or None if its repository or name is missing."""
    try:
        repository = read_repository()
    except BadAttributeException as problem:
        # In a pull request, PyGithub cannot make a repository whose owner has been deleted.
        return Branch(problem.actual_value["id"], GHOST, name) if name else None
    return Branch(repository.id, _login(repository.owner), name) if repository and name else None


def pull(source: PullRequest) -> Pull:
    """Convert PyGithub's pull request to a plain `Pull`."""
    branch = _branch(lambda: source.head.repo, source.head.ref)
    return Pull(
        number=source.number,
        title=source.title,
        author=_login(source.user),
        state="open" if source.state == "open" else "merged" if source.merged_at else "closed",
        draft=source.draft,
        head=source.head.sha,
        branch=branch,
        from_fork=branch is None or branch.repository_id != source.base.repo.id,
        base_branch=source.base.ref,
        base_sha=source.base.sha,
        labels=frozenset(label.name for label in source.labels),
        updated=(source.updated_at or source.created_at).timestamp(),
        locked=source.locked,
    )


def run(source: ListedRun) -> WorkflowRun:
    """Convert PyGithub's workflow run to a plain `WorkflowRun`."""
    conclusion = source.conclusion if source.status == "completed" else None
    return WorkflowRun(
        id=source.id,
        attempt=source.run_attempt,
        event=source.event,
        workflow=source.path.partition("@")[0].removeprefix(".github/workflows/"),
        head=source.head_sha,
        branch=_branch(lambda: source.head_repository, source.head_branch),
        conclusion=AWAITING_APPROVAL
        if AWAITING_APPROVAL in (source.status, source.conclusion)
        else conclusion,
        created=source.created_at.timestamp(),
        started=source.run_started_at.timestamp(),
        updated=source.updated_at.timestamp(),
        url=source.html_url,
        actor=_login(source.actor),
        silent=source.run_attempt > 1 and _login(source.triggering_actor) == BOT_LOGIN,
    )


def comment(source: IssueComment) -> Comment:
    """Convert PyGithub's comment to a plain `Comment`."""
    # A deleted account leaves its comments without a user.
    user = source.user
    return Comment(
        id=source.id,
        author=_login(user),
        by_bot=not user or user.type == "Bot",
        body=source.body or "",
        created=source.created_at.timestamp(),
    )


def changes(files: Iterable[File], limit: int) -> ChangedPaths:
    """Convert PyGithub's changed files to `ChangedPaths`. A list that reaches `limit` counts as truncated."""
    listed = list(files)
    paths = [file.filename for file in listed]
    paths += [file.previous_filename for file in listed if file.status == "renamed"]
    patches = {file.filename: file.patch for file in listed if file.status != "renamed" or file.changes}
    links = [file.contents_url or "" for file in listed] if len(listed) < PAGE_SIZE else []
    commits = frozenset(link.rpartition("?ref=")[2] for link in links)
    return ChangedPaths(tuple(paths), len(listed) >= limit, patches, commits)
