"""The calls that the bot makes to GitHub. Each is sent once; `retry` repeats a whole step instead."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar
from urllib.parse import quote

from github import GithubException
from github.Artifact import Artifact as ListedArtifact
from github.CommitStatus import CommitStatus as ListedStatus
from github.File import File
from github.GithubObject import NotSet
from github.Issue import Issue as ListedIssue
from github.IssueEvent import IssueEvent
from github.PaginatedList import PaginatedList
from github.Repository import Repository
from github.WorkflowJob import WorkflowJob
from github.WorkflowRun import WorkflowRun as ListedRun

from ...core.errors import CannotJudge
from . import conversions
from .client import PAGE_SIZE, CallBudget, Client, unless_missing
from .facts import (
    BOT_LOGIN,
    CONTEXT,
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
        self._search = Client(api_url, repository, token, self.budget)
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
        def read(repo: Repository) -> Pull:
            given = repo.get_pull(number)
            return replace(conversions.pull(given), comments=given.comments)

        return self._read(read)

    def open_pulls(self) -> list[Pull]:
        """The one that changed last comes first."""
        return self._read(lambda repo: list(map(conversions.pull, repo.get_pulls("open", "updated", "desc"))))

    def pending_pulls(self) -> set[int]:
        """The open pull requests that have no status at all, or one that is pending and none that failed."""
        query = {"q": f"repo:{self.repository} is:pull-request is:open status:pending"}
        # Search has a limit of its own. Another client keeps its figures out of `hourly_calls_left`.
        requester = self._search.repo.requester
        return {one.number for one in PaginatedList(ListedIssue, requester, "/search/issues", query)}

    def pulls_from(self, branch: Branch) -> list[Pull]:
        """The newest pull requests from a branch, open or not."""
        head = f"{branch.owner}:{branch.name}"
        page = self._read(lambda repo: repo.get_pulls(state="all", head=head).get_page(0))
        # The search by branch has been seen to find nothing for a branch that has a pull request.
        pulls = list(map(conversions.pull, page)) or self.open_pulls()
        return [pull for pull in pulls if pull.branch == branch]

    def pull_changes(self, number: int) -> ChangedPaths:
        return self._changes(lambda repo: repo.get_pull(number).get_files(), MAX_PULL_FILES)

    def compared_changes(self, base: str, head: str) -> ChangedPaths:
        return self._changes(lambda repo: repo.compare(base, head).files, MAX_COMPARED_FILES)

    def _changes(self, files: Callable[[Repository], Iterable[File]], limit: int) -> ChangedPaths:
        try:
            return self._read(lambda repo: conversions.changes(files(repo), limit))
        except GithubException as problem:
            # "Sorry, this diff is taking too long to generate" also comes as a 500.
            if problem.status == 422 or (problem.status == 500 and "diff" in str(problem.data)):
                return ChangedPaths((), truncated=True)
            raise

    def reviews(self, number: int) -> list[Review]:
        """Oldest first, without unsent ones, and those of bots and of deleted accounts."""
        listed = self._find(lambda repo: list(repo.get_pull(number).get_reviews())) or []
        return [
            Review(one.id, one.user.login, one.state, one.commit_id, one.submitted_at.timestamp())
            for one in listed
            if one.user and one.user.type != "Bot" and one.state != "PENDING"
        ]

    def last_force_push(self, number: int) -> float:
        """0 if there has been none."""

        def events(repo: Repository) -> list[IssueEvent]:
            return list(repo.get_issue(number).get_events())

        pushes = [one for one in self._find(events) or [] if one.event == "head_ref_force_pushed"]
        return max((push.created_at.timestamp() for push in pushes), default=0)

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

    def branches_under(self, prefix: str) -> set[str] | None:
        # This list has no pages, which PyGithub's own method asks for.
        refs = unless_missing(lambda: self._own.call("GET", f"git/matching-refs/heads/{prefix}"))
        return None if refs is None else {ref["ref"].removeprefix("refs/heads/") for ref in refs}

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
                if one.user and one.user.login == BOT_LOGIN and wanted(one.body or ""):
                    # PyGithub's own attribute fetches the issue again if the list left the field out.
                    return Issue(one.number, one.body, bool(one._rawData.get("locked")))
            return None

        return self._read(search)

    def add_issue(self, title: str, body: str) -> int:
        return self._own.repo.create_issue(title, body).number

    def assign_issue(self, number: int, labels: Sequence[str], assignees: Sequence[str]) -> bool:
        """Adds to those that it has. False when GitHub refuses any."""
        issue = self._own.repo.get_issue(number)
        labelled = not labels or accepted(lambda: issue.add_to_labels(*labels))
        return (not assignees or accepted(lambda: issue.add_to_assignees(*assignees))) and labelled

    def edit_issue(self, number: int, body: str, *, reopen: bool) -> None:
        self._own.call("PATCH", f"issues/{number}", {"body": body} | ({"state": "open"} if reopen else {}))

    def add_label(self, number: int, label: str) -> bool:
        """False when GitHub refuses. A new label takes `issues: write`, which an App need not have."""

        def add() -> None:
            (self._app or self._own).repo.get_issue(number).add_to_labels(label)

        def create() -> None:
            self._own.repo.create_label(label, LABEL_COLOUR, "Granted by cinn-diff")

        return accepted(add) or (accepted(create) and accepted(add))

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
        if ours is None:
            return None
        return CommitStatus(ours.state, ours.description or "", ours.target_url, ours.created_at.timestamp())

    def run(self, run_id: int) -> WorkflowRun | None:
        return self._find(lambda repo: conversions.run(repo.get_workflow_run(run_id)))

    def conclusion(self, attempt: Attempt) -> str | None:
        path = "actions/runs/{}/attempts/{}".format(*attempt)
        found = self._find(lambda repo: repo.requester.requestJsonAndCheck("GET", f"{repo.url}/{path}")[1])
        return found["conclusion"] if found else None

    def run_in_event(self, payload: dict[str, Any]) -> WorkflowRun:
        return conversions.run(self._own.github.create_from_raw_data(ListedRun, payload))

    def measure_runs(self, head: str) -> list[WorkflowRun]:
        return self.newest_runs(MEASURE_WORKFLOW, head_sha=head)

    def newest_runs(self, workflow: str, **filters: Any) -> list[WorkflowRun]:
        """Up to 100, newest first."""
        page = self._find(lambda repo: repo.get_workflow(workflow).get_runs(**filters).get_page(0))
        return list(map(conversions.run, page or []))

    def runs_of(self, head: str, events: Sequence[str]) -> list[WorkflowRun]:
        """Of every workflow."""

        def read(repo: Repository) -> list[ListedRun]:
            page = repo.get_workflow_runs(head_sha=head).get_page(0)
            if len(page) < PAGE_SIZE:
                return page
            # A search gives 1,000 runs at most, and the default branch's head collects those of every
            # comment and schedule.
            return [run for event in events for run in repo.get_workflow_runs(head_sha=head, event=event)]

        return [conversions.run(run) for run in self._read(read) if run.event in events]

    def job_conclusions(self, run_id: int) -> dict[str, str | None]:
        jobs = self._find(lambda repo: _run_items(repo, run_id, "jobs", WorkflowJob))
        return {job.name: job.conclusion for job in jobs or []}

    def step_conclusions(self, run_id: int) -> dict[str, str | None]:
        jobs = self._find(lambda repo: _run_items(repo, run_id, "jobs", WorkflowJob))
        return {step.name: step.conclusion for job in jobs or [] for step in job.steps or []}

    def rerun(self, run_id: int) -> bool:
        """False when GitHub refuses: the run is too old, or is already running."""
        return accepted(lambda: (self._app or self._own).call("POST", f"actions/runs/{run_id}/rerun"))

    def cancel(self, run_id: int) -> bool:
        """False when GitHub refuses: the run has already ended."""
        return accepted(lambda: self._own.call("POST", f"actions/runs/{run_id}/cancel"))

    def start_reconciling(self, number: int) -> bool:
        """For one pull request. False when the workflow is missing or disabled."""
        body = {"ref": self.default_branch(), "inputs": {"pull": str(number)}}
        path = f"actions/workflows/{RECONCILE_WORKFLOW}/dispatches"
        return accepted(lambda: self._own.call("POST", path, body))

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


def accepted(write: Callable[[], object]) -> bool:
    """False when GitHub refuses."""
    # PyGithub's methods for runs give the same False for a refusal and for a passing 502.
    try:
        write()
    except GithubException as problem:
        if is_refusal(problem):
            return False
        raise
    return True
