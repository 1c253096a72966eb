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
    return user.login if user else GHOST


def _branch(read_repository: Callable[[], Repository | None], name: str | None) -> Branch | None:
    try:
        repository = read_repository()
    except BadAttributeException as problem:
        # In a pull request, PyGithub cannot make a repository whose owner has been deleted.
        return Branch(problem.actual_value["id"], GHOST, name) if name else None
    return Branch(repository.id, _login(repository.owner), name) if repository and name else None


def pull(given: PullRequest) -> Pull:
    branch = _branch(lambda: given.head.repo, given.head.ref)
    return Pull(
        number=given.number,
        title=given.title,
        author=_login(given.user),
        state="open" if given.state == "open" else "merged" if given.merged_at else "closed",
        draft=given.draft,
        head=given.head.sha,
        branch=branch,
        from_fork=branch is None or branch.repository_id != given.base.repo.id,
        base_branch=given.base.ref,
        base_sha=given.base.sha,
        labels=frozenset(label.name for label in given.labels),
        updated=(given.updated_at or given.created_at).timestamp(),
        locked=given.locked,
    )


def run(given: ListedRun) -> WorkflowRun:
    conclusion = given.conclusion if given.status == "completed" else None
    return WorkflowRun(
        id=given.id,
        attempt=given.run_attempt,
        event=given.event,
        workflow=given.path.partition("@")[0].removeprefix(".github/workflows/"),
        head=given.head_sha,
        branch=_branch(lambda: given.head_repository, given.head_branch),
        conclusion=AWAITING_APPROVAL if AWAITING_APPROVAL in (given.status, given.conclusion) else conclusion,
        created=given.created_at.timestamp(),
        started=given.run_started_at.timestamp(),
        updated=given.updated_at.timestamp(),
        url=given.html_url,
        actor=_login(given.actor),
        silent=given.run_attempt > 1 and _login(given.triggering_actor) == BOT_LOGIN,
    )


def comment(given: IssueComment) -> Comment:
    # A deleted account leaves its comments without a user.
    user = given.user
    return Comment(
        id=given.id,
        author=_login(user),
        by_bot=not user or user.type == "Bot",
        body=given.body or "",
        created=given.created_at.timestamp(),
    )


def changes(files: Iterable[File], limit: int) -> ChangedPaths:
    listed = list(files)
    paths = [file.filename for file in listed]
    paths += [file.previous_filename for file in listed if file.status == "renamed"]
    patches = {file.filename: file.patch for file in listed if file.status != "renamed" or file.changes}
    links = [file.contents_url or "" for file in listed] if len(listed) < PAGE_SIZE else []
    commits = frozenset(link.rpartition("?ref=")[2] for link in links)
    return ChangedPaths(tuple(paths), len(listed) >= limit, patches, commits)
