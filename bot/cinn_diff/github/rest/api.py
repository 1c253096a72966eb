"""The calls that the bot makes to GitHub. Each is sent once; `retry` repeats a whole step instead."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

from github import GithubException
from github.Artifact import Artifact as ListedArtifact
from github.CommitStatus import CommitStatus as ListedStatus
from github.GithubObject import NotSet
from github.PaginatedList import PaginatedList
from github.Repository import Repository
from github.WorkflowJob import WorkflowJob
from github.WorkflowRun import WorkflowRun as ListedRun

from ...core.errors import CannotJudge
from . import conversions
from .client import CallBudget, Client, unless_missing
from .facts import (
    BOT_LOGIN,
    CONTEXT,
    FORMER_RECONCILE_WORKFLOW,
    MEASURE_WORKFLOW,
    RECONCILE_WORKFLOW,
    Artifact,
    Attempt,
    Branch,
    ChangedPaths,
    Comment,
    CommitStatus,
    Issue,
    Pull,
    Reaction,
    Review,
    WorkflowRun,
)
from .retry import is_refusal

T = TypeVar("T")

MAX_PULL_FILES = 3000
MAX_COMPARED_FILES = 300
LABEL_COLOUR = "0e8a16"


class Api:
    def __init__(
        self, api_url: str, repository: str, token: str | None, app_token: str | None = None
    ) -> None:
        self.repository = repository
        self.budget = CallBudget()
        self._own = Client(api_url, repository, token, self.budget)
        # What an App does wakes other workflows; what the workflow's own token does, does not.
        self._app = Client(api_url, repository, app_token, self.budget) if app_token else None
        self._writers: dict[str, bool] = {}

    @property
    def has_app(self) -> bool:
        return self._app is not None

    @property
    def hourly_calls_left(self) -> int | None:
        """For the workflow's own token, as of its last call."""
        left, _ = self._own.repo.requester.rate_limiting
        return left if left >= 0 else None

    def _read(self, read: Callable[[Repository], T]) -> T:
        """An App has a larger hourly limit, and one of its own. It may lack a permission, or have expired."""
        if self._app:
            try:
                return read(self._app.repo)
            except GithubException as problem:
                if problem.status not in (401, 403, 429):
                    raise
        return read(self._own.repo)

    def _find(self, read: Callable[[Repository], T]) -> T | None:
        return unless_missing(lambda: self._read(read))

    def default_branch(self) -> str:
        return self._read(lambda repo: repo.default_branch)

    def pull(self, number: int) -> Pull:
        return self._read(lambda repo: conversions.pull(repo.get_pull(number)))

    def open_pulls(self) -> list[Pull]:
        """The one that changed last comes first."""
        return self._read(lambda repo: list(map(conversions.pull, repo.get_pulls("open", "updated", "desc"))))

    def pulls_from(self, branch: Branch) -> list[Pull]:
        """The newest pull requests from a branch, open or not."""
        head = f"{branch.owner}:{branch.name}"
        page = self._read(lambda repo: repo.get_pulls(state="all", head=head).get_page(0))
        # The search by branch has been seen to find nothing for a branch that has a pull request.
        pulls = list(map(conversions.pull, page)) or self.open_pulls()
        return [pull for pull in pulls if pull.branch == branch]

    def pull_changes(self, number: int) -> ChangedPaths:
        files = self._read(lambda repo: list(repo.get_pull(number).get_files()))
        return conversions.changes(files, MAX_PULL_FILES)

    def compared_changes(self, base: str, head: str) -> ChangedPaths:
        return conversions.changes(
            self._read(lambda repo: repo.compare(base, head).files), MAX_COMPARED_FILES
        )

    def reviews(self, number: int) -> list[Review]:
        """Oldest first, without those of bots and of deleted accounts."""
        listed = self._find(lambda repo: list(repo.get_pull(number).get_reviews())) or []
        return [
            Review(one.id, one.user.login, one.state, one.commit_id)
            for one in listed
            if one.user and one.user.type != "Bot"
        ]

    def file(self, path: str, ref: str) -> bytes | None:
        found = self._find(lambda repo: repo.get_contents(path, ref))
        if found is None:
            return None
        if isinstance(found, list) or found.encoding != "base64":
            raise CannotJudge(f"{path} must be a file of at most 1 MB.")
        return found.decoded_content

    def files_under(self, path: str, ref: str) -> list[str]:
        found = self._find(lambda repo: repo.get_contents(path, ref))
        entries = found if isinstance(found, list) else []
        files = [entry.path for entry in entries if entry.type == "file"]
        folders = [entry.path for entry in entries if entry.type == "dir"]
        return files + [file for folder in folders for file in self.files_under(folder, ref)]

    def parents(self, sha: str) -> list[str]:
        """Empty for a commit that GitHub does not have, such as a merge made on a build machine."""
        try:
            return self._find(lambda repo: [parent.sha for parent in repo.get_git_commit(sha).parents]) or []
        except GithubException as problem:
            if problem.status == 422:
                return []
            raise

    def can_write(self, user: str) -> bool:
        if user not in self._writers:
            permission = self._find(lambda repo: repo.get_collaborator_permission(user))
            self._writers[user] = permission in ("admin", "write")
        return self._writers[user]

    def comments(self, number: int) -> list[Comment]:
        return self._read(lambda repo: list(map(conversions.comment, repo.get_issue(number).get_comments())))

    def add_comment(self, number: int, body: str) -> int:
        return self._own.repo.get_issue(number).create_comment(body).id

    def edit_comment(self, comment: int, body: str) -> bool:
        """False when someone has deleted it."""
        edited = unless_missing(lambda: self._own.call("PATCH", f"issues/comments/{comment}", {"body": body}))
        return edited is not None

    def delete_comment(self, comment: int) -> None:
        unless_missing(lambda: self._own.call("DELETE", f"issues/comments/{comment}"))

    def react(self, comment: int, reaction: Reaction) -> None:
        path = f"issues/comments/{comment}/reactions"
        unless_missing(lambda: self._own.call("POST", path, {"content": reaction}))

    def own_issue(self, wanted: Callable[[str], bool]) -> Issue | None:
        """The newest issue of the bot's, open or closed, whose text is the one wanted."""

        def search(repo: Repository) -> Issue | None:
            for one in repo.get_issues(state="all", creator=BOT_LOGIN):
                if one.user.login == BOT_LOGIN and wanted(one.body or ""):
                    return Issue(one.number, one.body)
            return None

        return self._read(search)

    def add_issue(self, title: str, body: str) -> None:
        self._own.repo.create_issue(title, body)

    def edit_issue(self, number: int, body: str, *, reopen: bool) -> None:
        self._own.call("PATCH", f"issues/{number}", {"body": body} | ({"state": "open"} if reopen else {}))

    def add_label(self, number: int, label: str) -> bool:
        """False when GitHub refuses. A new label takes `issues: write`, which an App need not have."""

        def add() -> None:
            (self._app or self._own).repo.get_issue(number).add_to_labels(label)

        def create() -> None:
            self._own.repo.create_label(label, LABEL_COLOUR, "Granted by cinn-diff")

        return _accepted(add) or (_accepted(create) and _accepted(add))

    def remove_label(self, number: int, label: str) -> None:
        # PyGithub's own method leaves a slash in the name unescaped.
        unless_missing(lambda: self._own.call("DELETE", f"issues/{number}/labels/{quote(label, safe='')}"))

    def set_status(self, sha: str, status: CommitStatus, context: str = CONTEXT) -> None:
        commit = self._own.repo.get_commit(sha)
        commit.create_status(status.state, status.url or NotSet, status.fitted().description, context)

    def status(self, sha: str) -> CommitStatus | None:
        def pages(repo: Repository) -> Iterator[Any]:
            # The combined status is paged like a list, and PyGithub reads only its first 30.
            url = f"{repo.url}/commits/{sha}/status"
            return iter(PaginatedList(ListedStatus, repo.requester, url, None, list_item="statuses"))

        ours = self._find(lambda repo: next((one for one in pages(repo) if one.context == CONTEXT), None))
        return ours and CommitStatus(ours.state, ours.description or "", ours.target_url)

    def run(self, run_id: int) -> WorkflowRun | None:
        return self._find(lambda repo: conversions.run(repo.get_workflow_run(run_id)))

    def conclusion(self, attempt: Attempt) -> str | None:
        path = "actions/runs/{}/attempts/{}".format(*attempt)
        found = self._find(lambda repo: repo.requester.requestJsonAndCheck("GET", f"{repo.url}/{path}")[1])
        return found["conclusion"] if found else None

    def run_in_event(self, payload: dict[str, Any]) -> WorkflowRun:
        return conversions.run(self._own.github.create_from_raw_data(ListedRun, payload))

    def measure_runs(self, head: str) -> list[WorkflowRun]:
        page = self._find(
            lambda repo: repo.get_workflow(MEASURE_WORKFLOW).get_runs(head_sha=head).get_page(0)
        )
        return list(map(conversions.run, page or []))

    def heads_measured_lately(self) -> list[str]:
        """Of the 100 newest runs. The head whose run moved last comes first."""
        page = self._find(lambda repo: repo.get_workflow(MEASURE_WORKFLOW).get_runs().get_page(0))
        return [run.head_sha for run in sorted(page or [], key=lambda run: run.updated_at, reverse=True)]

    def all_runs(self, head: str) -> list[WorkflowRun]:
        return self._read(lambda repo: list(map(conversions.run, repo.get_workflow_runs(head_sha=head))))

    def job_conclusions(self, run_id: int) -> dict[str, str | None]:
        jobs = self._find(lambda repo: _run_items(repo, run_id, "jobs", WorkflowJob))
        return {job.name: job.conclusion for job in jobs or []}

    def rerun(self, run_id: int) -> bool:
        """False when GitHub refuses: the run is too old, or is already running."""
        return _accepted(lambda: (self._app or self._own).call("POST", f"actions/runs/{run_id}/rerun"))

    def cancel(self, run_id: int) -> bool:
        """False when GitHub refuses: the run has already ended."""
        return _accepted(lambda: self._own.call("POST", f"actions/runs/{run_id}/cancel"))

    def start_reconciling(self, number: int) -> bool:
        """For one pull request. False when the workflow is missing or disabled."""
        body = {"ref": self.default_branch(), "inputs": {"pull": str(number)}}
        return any(
            _accepted(partial(self._own.call, "POST", f"actions/workflows/{name}/dispatches", body))
            for name in (RECONCILE_WORKFLOW, FORMER_RECONCILE_WORKFLOW)
        )

    def artifacts(self, run_id: int) -> list[Artifact]:
        listed = self._find(lambda repo: _run_items(repo, run_id, "artifacts", ListedArtifact))
        return [Artifact(one.id, one.name, one.size_in_bytes) for one in listed or [] if not one.expired]

    def artifact_url(self, artifact: Artifact) -> str | None:
        """A link that works for a minute, without the token."""
        path = f"actions/artifacts/{artifact.id}/zip"
        headers = self._find(lambda repo: repo.requester.requestJsonAndCheck("GET", f"{repo.url}/{path}")[0])
        return str(headers["location"]) if headers else None


def _run_items(repo: Repository, run_id: int, kind: str, item: type[Any]) -> list[Any]:
    # PyGithub's own methods work only on a run that has been fetched, which costs a call.
    url = f"{repo.url}/actions/runs/{run_id}/{kind}"
    return list(PaginatedList(item, repo.requester, url, None, list_item=kind))


def _accepted(write: Callable[[], object]) -> bool:
    # PyGithub's methods for runs give the same False for a refusal and for a passing 502.
    try:
        write()
    except GithubException as problem:
        if is_refusal(problem):
            return False
        raise
    return True
