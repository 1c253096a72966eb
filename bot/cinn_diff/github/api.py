"""The calls that the bot makes to GitHub. Each is sent once; `retry` repeats a whole step instead."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from github import Auth, Github, GithubException, UnknownObjectException
from github.Artifact import Artifact as ListedArtifact
from github.File import File
from github.GithubObject import NotSet
from github.IssueComment import IssueComment
from github.PaginatedList import PaginatedList
from github.PullRequest import PullRequest
from github.Repository import Repository
from github.WorkflowRun import WorkflowRun as ListedRun

from ..core.errors import CannotJudge
from .facts import (
    AWAITING_APPROVAL,
    CONTEXT,
    MEASURE_WORKFLOW,
    Branch,
    ChangedPaths,
    Comment,
    CommitStatus,
    Pull,
    Reaction,
    WorkflowRun,
)
from .retry import is_refusal

TIMEOUT_SECONDS = 30
MAX_PULL_FILES = 3000
MAX_COMPARED_FILES = 300
MAX_DESCRIPTION = 140


@dataclass(frozen=True)
class Artifact:
    id: int
    name: str
    size: int


def _client(api_url: str, token: str) -> Github:
    # Lazy objects cost no call until they are read. PyGithub's own retries would post a comment twice.
    return Github(
        base_url=api_url,
        auth=Auth.Token(token),
        lazy=True,
        per_page=100,
        retry=None,
        timeout=TIMEOUT_SECONDS,
        seconds_between_requests=None,
        seconds_between_writes=None,
    )


class Api:
    def __init__(self, api_url: str, repository: str, token: str, app_token: str | None = None) -> None:
        self.repository = repository
        self._github = _client(api_url, token)
        self._repo = self._github.get_repo(repository)
        # What an App does wakes other workflows; what the workflow's own token does, does not.
        self._app_repo = _client(api_url, app_token).get_repo(repository) if app_token else self._repo
        self._writers: dict[str, bool] = {}

    def pull(self, number: int) -> Pull:
        return _pull(self._repo.get_pull(number))

    def pulls_from(self, branch: Branch) -> list[Pull]:
        """The newest pull requests from a branch, open or not."""
        page = self._repo.get_pulls(state="all", head=f"{branch.owner}:{branch.name}").get_page(0)
        return [pull for pull in map(_pull, page) if pull.branch == branch]

    def pull_changes(self, number: int) -> ChangedPaths:
        return _changes(self._repo.get_pull(number).get_files(), MAX_PULL_FILES)

    def compared_changes(self, base: str, head: str) -> ChangedPaths:
        return _changes(self._repo.compare(base, head).files, MAX_COMPARED_FILES)

    def file(self, path: str, ref: str) -> bytes | None:
        try:
            found = self._repo.get_contents(path, ref)
        except UnknownObjectException:
            return None
        if isinstance(found, list) or found.encoding != "base64":
            raise CannotJudge(f"{path} must be a file of at most 1 MB.")
        return found.decoded_content

    def files_under(self, path: str, ref: str) -> list[str]:
        try:
            found = self._repo.get_contents(path, ref)
        except UnknownObjectException:
            return []
        entries = found if isinstance(found, list) else []
        files = [entry.path for entry in entries if entry.type == "file"]
        folders = [entry.path for entry in entries if entry.type == "dir"]
        return files + [file for folder in folders for file in self.files_under(folder, ref)]

    def parents(self, sha: str) -> list[str]:
        """Empty for a commit that GitHub does not have, such as a merge made on a build machine."""
        try:
            return [parent.sha for parent in self._repo.get_git_commit(sha).parents]
        except GithubException as problem:
            if problem.status in (404, 422):
                return []
            raise

    def can_write(self, user: str) -> bool:
        if user not in self._writers:
            try:
                self._writers[user] = self._repo.get_collaborator_permission(user) in ("admin", "write")
            except UnknownObjectException:
                self._writers[user] = False
        return self._writers[user]

    def comments(self, number: int) -> list[Comment]:
        return [_comment(comment) for comment in self._repo.get_issue(number).get_comments()]

    def add_comment(self, number: int, body: str) -> None:
        self._repo.get_issue(number).create_comment(body)

    def edit_comment(self, number: int, comment: int, body: str) -> None:
        self._repo.get_issue(number).get_comment(comment).edit(body)

    def delete_comment(self, comment: int) -> None:
        _unless_gone(self._repo, "DELETE", f"issues/comments/{comment}")

    def react(self, comment: int, reaction: Reaction) -> None:
        _unless_gone(self._repo, "POST", f"issues/comments/{comment}/reactions", {"content": reaction})

    def add_label(self, number: int, label: str) -> None:
        self._app_repo.get_issue(number).add_to_labels(label)

    def remove_label(self, number: int, label: str) -> None:
        # PyGithub's own method leaves a slash in the name unescaped.
        _unless_gone(self._repo, "DELETE", f"issues/{number}/labels/{quote(label, safe='')}")

    def set_status(self, sha: str, status: CommitStatus, context: str = CONTEXT) -> None:
        # GitHub refuses a long description, and one with a character above U+FFFF.
        text = "".join(c if c.isprintable() and c <= "\uffff" else " " for c in status.description)
        if len(text) > MAX_DESCRIPTION:
            text = text[: MAX_DESCRIPTION - 1] + "…"
        self._repo.get_commit(sha).create_status(status.state, status.url or NotSet, text, context)

    def is_pending(self, sha: str) -> bool:
        statuses = self._repo.get_commit(sha).get_combined_status().statuses
        return any(status.context == CONTEXT and status.state == "pending" for status in statuses)

    def run(self, run_id: int) -> WorkflowRun | None:
        try:
            return _run(self._repo.get_workflow_run(run_id))
        except UnknownObjectException:
            return None

    def run_in_event(self, payload: dict[str, Any]) -> WorkflowRun:
        return _run(self._github.create_from_raw_data(ListedRun, payload))

    def measure_runs(self, head: str) -> list[WorkflowRun]:
        try:
            page = self._repo.get_workflow(MEASURE_WORKFLOW).get_runs(head_sha=head).get_page(0)
        except UnknownObjectException:
            return []
        return [_run(run) for run in page]

    def all_runs(self, head: str) -> list[WorkflowRun]:
        return [_run(run) for run in self._repo.get_workflow_runs(head_sha=head)]

    def rerun(self, run_id: int) -> bool:
        """False when GitHub refuses: the run is too old, or is already running."""
        return _accepted(self._app_repo, f"actions/runs/{run_id}/rerun")

    def cancel(self, run_id: int) -> bool:
        """False when GitHub refuses: the run has already ended."""
        return _accepted(self._repo, f"actions/runs/{run_id}/cancel")

    def artifacts(self, run_id: int) -> list[Artifact]:
        # WorkflowRun.get_artifacts() works only on a run that has been fetched, which costs a call.
        url = f"{self._repo.url}/actions/runs/{run_id}/artifacts"
        listed = PaginatedList(ListedArtifact, self._repo.requester, url, None, list_item="artifacts")
        return [Artifact(one.id, one.name, one.size_in_bytes) for one in listed if not one.expired]

    def artifact_url(self, artifact: Artifact) -> str:
        """A link that works for a minute, without the token."""
        url = f"{self._repo.url}/actions/artifacts/{artifact.id}/zip"
        headers, _ = self._repo.requester.requestJsonAndCheck("GET", url)
        return str(headers["location"])


def _unless_gone(repo: Repository, verb: str, path: str, body: dict[str, str] | None = None) -> None:
    try:
        repo.requester.requestJsonAndCheck(verb, f"{repo.url}/{path}", input=body)
    except UnknownObjectException:
        return


def _accepted(repo: Repository, path: str) -> bool:
    # WorkflowRun.rerun() and cancel() give the same False for a refusal and for a passing 502.
    try:
        repo.requester.requestJsonAndCheck("POST", f"{repo.url}/{path}")
    except GithubException as problem:
        if is_refusal(problem):
            return False
        raise
    return True


def _branch(repository: Repository | None, name: str | None) -> Branch | None:
    return Branch(repository.id, repository.owner.login, name) if repository and name else None


def _pull(pull: PullRequest) -> Pull:
    return Pull(
        number=pull.number,
        title=pull.title,
        author=pull.user.login,
        state="open" if pull.state == "open" else "merged" if pull.merged_at else "closed",
        draft=pull.draft,
        head=pull.head.sha,
        branch=_branch(pull.head.repo, pull.head.ref),
        base_branch=pull.base.ref,
        base_sha=pull.base.sha,
        labels=frozenset(label.name for label in pull.labels),
    )


def _run(run: ListedRun) -> WorkflowRun:
    conclusion = run.conclusion if run.status == "completed" else None
    return WorkflowRun(
        id=run.id,
        attempt=run.run_attempt,
        event=run.event,
        workflow=run.path.partition("@")[0].removeprefix(".github/workflows/"),
        head=run.head_sha,
        branch=_branch(run.head_repository, run.head_branch),
        conclusion=AWAITING_APPROVAL if AWAITING_APPROVAL in (run.status, run.conclusion) else conclusion,
        started=run.run_started_at.timestamp(),
        url=run.html_url,
    )


def _comment(comment: IssueComment) -> Comment:
    # A deleted account leaves its comments without a user.
    user = comment.user
    return Comment(
        id=comment.id,
        author=user.login if user else "ghost",
        by_bot=not user or user.type == "Bot",
        body=comment.body or "",
        created=comment.created_at.timestamp(),
    )


def _changes(files: Iterable[File], limit: int) -> ChangedPaths:
    listed = list(files)
    paths = [file.filename for file in listed]
    paths += [file.previous_filename for file in listed if file.status == "renamed"]
    return ChangedPaths(tuple(paths), truncated=len(listed) >= limit)
