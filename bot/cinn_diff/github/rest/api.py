"""The calls that the bot makes to GitHub. Each call is sent once, and `retry.py` repeats a whole step."""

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
        # An action with an App's token triggers other workflows. An action with the workflow's own token does
        # not.
        self._app = Client(api_url, repository, app_token, self.budget) if app_token else None
        self._search = Client(api_url, repository, token, self.budget)
        self._writers: dict[str, bool] = {}

    @property
    def has_app(self) -> bool:
        """Return whether a GitHub App's token was given, besides the workflow's own token."""
        return self._app is not None

    @property
    def hourly_calls_left(self) -> int | None:
        """Return the calls that the workflow's own token had left after its last call, if known."""
        left, _ = self._own.repo.requester.rate_limiting
        return left if left >= 0 else None

    def _read(self, read: Callable[[Repository], T]) -> T:
        """Read with the App's token if there is one, and fall back to the workflow's own token.

        An App has a separate and larger hourly limit. But its token may lack a permission, or may have
        expired.
        """
        if self._app:
            try:
                return read(self._app.repo)
            except GithubException as problem:
                if problem.status not in (401, 403, 429):
                    raise
        return read(self._own.repo)

    def _find(self, read: Callable[[Repository], T]) -> T | None:
        """Read as `_read` does, but return None if GitHub answers that the thing does not exist."""
        return unless_missing(lambda: self._read(read))

    def default_branch(self) -> str:
        return self._read(lambda repo: repo.default_branch)

    def pull(self, number: int) -> Pull:
        """Fetch a pull request, with its number of comments."""

        def read(repo: Repository) -> Pull:
            given = repo.get_pull(number)
            return replace(conversions.pull(given), comments=given.comments)

        return self._read(read)

    def open_pulls(self) -> list[Pull]:
        """Return the open pull requests, the most recently updated first."""
        return self._read(lambda repo: list(map(conversions.pull, repo.get_pulls("open", "updated", "desc"))))

    def pending_pulls(self) -> set[int]:
        """Return the open pull requests that have no status, or a pending status and no failed status."""
        query = {"q": f"repo:{self.repository} is:pull-request is:open status:pending"}
        # Search has a separate rate limit. A separate client keeps that limit out of `hourly_calls_left`.
        requester = self._search.repo.requester
        return {issue.number for issue in PaginatedList(ListedIssue, requester, "/search/issues", query)}

    def pulls_from(self, branch: Branch) -> list[Pull]:
        """Return the newest pull requests from a branch, open or closed."""
        head = f"{branch.owner}:{branch.name}"
        page = self._read(lambda repo: repo.get_pulls(state="all", head=head).get_page(0))
        # The search by branch has been seen to find nothing for a branch that has a pull request.
        pulls = list(map(conversions.pull, page)) or self.open_pulls()
        return [pull for pull in pulls if pull.branch == branch]

    def pull_changes(self, number: int) -> ChangedPaths:
        """Return the paths that a pull request changes, with their diffs."""
        return self._changes(lambda repo: repo.get_pull(number).get_files(), MAX_PULL_FILES)

    def compared_changes(self, base: str, head: str) -> ChangedPaths:
        """Return the paths that `head` changes against `base`, with their diffs."""
        return self._changes(lambda repo: repo.compare(base, head).files, MAX_COMPARED_FILES)

    def _changes(self, files: Callable[[Repository], Iterable[File]], limit: int) -> ChangedPaths:
        """Read a list of changed files. Return an empty, truncated list if GitHub cannot make the diff."""
        try:
            return self._read(lambda repo: conversions.changes(files(repo), limit))
        except GithubException as problem:
            # "Sorry, this diff is taking too long to generate" also comes as a 500.
            if problem.status == 422 or (problem.status == 500 and "diff" in str(problem.data)):
                return ChangedPaths((), truncated=True)
            raise

    def reviews(self, number: int) -> list[Review]:
        """Return the reviews, oldest first.

        Leave out unsent reviews, and those of bots or deleted accounts.
        """
        listed = self._find(lambda repo: list(repo.get_pull(number).get_reviews())) or []
        return [
            Review(
                review.id, review.user.login, review.state, review.commit_id, review.submitted_at.timestamp()
            )
            for review in listed
            if review.user and review.user.type != "Bot" and review.state != "PENDING"
        ]

    def last_force_push(self, number: int) -> float:
        """Return the time of the pull request's last force push, or 0 if there was none."""

        def events(repo: Repository) -> list[IssueEvent]:
            return list(repo.get_issue(number).get_events())

        pushes = [event for event in self._find(events) or [] if event.event == "head_ref_force_pushed"]
        return max((push.created_at.timestamp() for push in pushes), default=0)

    def file(self, path: str, ref: str) -> bytes | None:
        """Return a file's bytes at a commit or branch, or None if the file does not exist."""
        found = self._find(lambda repo: repo.get_contents(path, ref))
        if found is None:
            return None
        if isinstance(found, list) or found.encoding != "base64":
            raise CannotJudge(f"{path} cannot be read from GitHub. It must be a file of at most 1 MB.")
        return found.decoded_content

    def files_under(self, path: str, ref: str) -> list[str]:
        """Return the paths of all files in a folder and its subfolders, at a commit or branch."""
        found = self._find(lambda repo: repo.get_contents(path, ref))
        entries = found if isinstance(found, list) else []
        files = [entry.path for entry in entries if entry.type == "file"]
        folders = [entry.path for entry in entries if entry.type == "dir"]
        return files + [file for folder in folders for file in self.files_under(folder, ref)]

    def branches_under(self, prefix: str) -> set[str] | None:
        """Return the names of the branches that start with `prefix`, or None if GitHub gives no list."""
        # This endpoint has no pages, but PyGithub's own method asks for pages.
        refs = unless_missing(lambda: self._own.call("GET", f"git/matching-refs/heads/{prefix}"))
        return None if refs is None else {ref["ref"].removeprefix("refs/heads/") for ref in refs}

    def parents(self, sha: str) -> list[str]:
        """Return the parents of a commit.

        The list is empty for a commit that GitHub does not have, such as a merge made on a build machine.
        """
        try:
            return self._find(lambda repo: [parent.sha for parent in repo.get_git_commit(sha).parents]) or []
        except GithubException as problem:
            if problem.status == 422:
                return []
            raise

    def can_write(self, user: str) -> bool:
        """Return whether the user has write access to the repository. The answer is cached."""
        if user not in self._writers:
            permission = self._find(lambda repo: repo.get_collaborator_permission(user))
            self._writers[user] = permission in ("admin", "write")
        return self._writers[user]

    def comments(self, number: int) -> list[Comment]:
        """Return the comments of a pull request or an issue, oldest first."""
        return self._read(lambda repo: list(map(conversions.comment, repo.get_issue(number).get_comments())))

    def add_comment(self, number: int, body: str) -> int:
        """Post a comment on a pull request or an issue, and return the comment's id."""
        return self._own.repo.get_issue(number).create_comment(body).id

    def edit_comment(self, comment: int, body: str) -> bool:
        """Replace the text of a comment. Return False if someone has deleted the comment."""
        edited = unless_missing(lambda: self._own.call("PATCH", f"issues/comments/{comment}", {"body": body}))
        return edited is not None

    def delete_comment(self, comment: int) -> None:
        unless_missing(lambda: self._own.call("DELETE", f"issues/comments/{comment}"))

    def react(self, comment: int, reaction: Reaction) -> None:
        """Add a reaction to a comment, unless the comment has been deleted."""
        path = f"issues/comments/{comment}/reactions"
        unless_missing(lambda: self._own.call("POST", path, {"content": reaction}))

    def own_issue(self, wanted: Callable[[str], bool]) -> Issue | None:
        """Return the bot's newest issue, open or closed, whose text satisfies `wanted`."""

        def search(repo: Repository) -> Issue | None:
            for issue in repo.get_issues(state="all", creator=BOT_LOGIN):
                if issue.user and issue.user.login == BOT_LOGIN and wanted(issue.body or ""):
                    # PyGithub's own attribute fetches the issue again if the list left the field out.
                    return Issue(issue.number, issue.body, bool(issue._rawData.get("locked")))
            return None

        return self._read(search)

    def add_issue(self, title: str, body: str) -> int:
        """Open an issue, and return its number."""
        return self._own.repo.create_issue(title, body).number

    def assign_issue(self, number: int, labels: Sequence[str], assignees: Sequence[str]) -> bool:
        """Add labels and assignees to an issue. Return False if GitHub refuses any of them."""
        issue = self._own.repo.get_issue(number)
        labelled = not labels or accepted(lambda: issue.add_to_labels(*labels))
        return (not assignees or accepted(lambda: issue.add_to_assignees(*assignees))) and labelled

    def edit_issue(self, number: int, body: str, *, reopen: bool) -> None:
        """Replace the text of an issue, and reopen the issue if asked."""
        self._own.call("PATCH", f"issues/{number}", {"body": body} | ({"state": "open"} if reopen else {}))

    def add_label(self, number: int, label: str) -> bool:
        """Add a label, and create it first if needed. Return False if GitHub refuses.

        The workflow's own token creates the label, because that takes `issues: write`, which an App may lack.
        """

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
        """Return the commit's current `cinn-diff` status, or None if it has no such status."""

        def pages(repo: Repository) -> Iterator[Any]:
            """Iterate over the commit's statuses of every context, page by page."""
            # The combined status is paged like a list, and PyGithub reads only its first 30.
            url = f"{repo.url}/commits/{sha}/status"
            return iter(PaginatedList(ListedStatus, repo.requester, url, None, list_item="statuses"))

        ours = self._find(
            lambda repo: next((status for status in pages(repo) if status.context == CONTEXT), None)
        )
        if ours is None:
            return None
        return CommitStatus(ours.state, ours.description or "", ours.target_url, ours.created_at.timestamp())

    def run(self, run_id: int) -> WorkflowRun | None:
        """Fetch the latest attempt of a workflow run, or return None if the run is gone."""
        return self._find(lambda repo: conversions.run(repo.get_workflow_run(run_id)))

    def conclusion(self, attempt: Attempt) -> str | None:
        """Return how an attempt ended, such as `failure`, or None if it is gone or has not ended."""
        path = "actions/runs/{}/attempts/{}".format(*attempt)
        found = self._find(lambda repo: repo.requester.requestJsonAndCheck("GET", f"{repo.url}/{path}")[1])
        return found["conclusion"] if found else None

    def run_in_event(self, payload: dict[str, Any]) -> WorkflowRun:
        """Convert the workflow run in an event's payload to a `WorkflowRun`."""
        return conversions.run(self._own.github.create_from_raw_data(ListedRun, payload))

    def measure_runs(self, head: str) -> list[WorkflowRun]:
        """Return up to 100 runs of the measure workflow on a commit, newest first."""
        return self.newest_runs(MEASURE_WORKFLOW, head_sha=head)

    def newest_runs(self, workflow: str, **filters: Any) -> list[WorkflowRun]:
        """Return up to 100 runs of a workflow, newest first."""
        page = self._find(lambda repo: repo.get_workflow(workflow).get_runs(**filters).get_page(0))
        return list(map(conversions.run, page or []))

    def runs_of(self, head: str, events: Sequence[str]) -> list[WorkflowRun]:
        """Return the runs of every workflow on a commit that one of `events` started."""

        def read(repo: Repository) -> list[ListedRun]:
            page = repo.get_workflow_runs(head_sha=head).get_page(0)
            if len(page) < PAGE_SIZE:
                return page
            # A search gives 1,000 runs at most, and the default branch's head collects those of every
            # comment and schedule.
            return [run for event in events for run in repo.get_workflow_runs(head_sha=head, event=event)]

        return [conversions.run(run) for run in self._read(read) if run.event in events]

    def job_conclusions(self, run_id: int) -> dict[str, str | None]:
        """Return how each job of a run ended, by the job's name. A job that has not ended gives None."""
        jobs = self._find(lambda repo: _run_items(repo, run_id, "jobs", WorkflowJob))
        return {job.name: job.conclusion for job in jobs or []}

    def step_conclusions(self, run_id: int) -> dict[str, str | None]:
        """Return how each step of a run's jobs ended, by the step's name."""
        jobs = self._find(lambda repo: _run_items(repo, run_id, "jobs", WorkflowJob))
        return {step.name: step.conclusion for job in jobs or [] for step in job.steps or []}

    def rerun(self, run_id: int) -> bool:
        """Start a run again. Return False if GitHub refuses, because the run is too old or still running."""
        return accepted(lambda: (self._app or self._own).call("POST", f"actions/runs/{run_id}/rerun"))

    def cancel(self, run_id: int) -> bool:
        """Cancel a run. Return False if GitHub refuses, because the run has already ended."""
        return accepted(lambda: self._own.call("POST", f"actions/runs/{run_id}/cancel"))

    def start_reconciling(self, number: int) -> bool:
        """Start the reconcile workflow for one pull request. Return False if it is missing or disabled."""
        body = {"ref": self.default_branch(), "inputs": {"pull": str(number)}}
        path = f"actions/workflows/{RECONCILE_WORKFLOW}/dispatches"
        return accepted(lambda: self._own.call("POST", path, body))

    def artifacts(self, run_id: int) -> list[Artifact]:
        """Return the artifacts of a run that have not expired."""
        listed = self._find(lambda repo: _run_items(repo, run_id, "artifacts", ListedArtifact))
        return [
            Artifact(artifact.id, artifact.name, artifact.size_in_bytes)
            for artifact in listed or []
            if not artifact.expired
        ]

    def artifact_url(self, artifact: Artifact) -> str | None:
        """Return a URL that works for a minute without the token, or None if the artifact is gone."""
        path = f"actions/artifacts/{artifact.id}/zip"
        headers = self._find(lambda repo: repo.requester.requestJsonAndCheck("GET", f"{repo.url}/{path}")[0])
        return str(headers["location"]) if headers else None


def _run_items(repo: Repository, run_id: int, kind: str, item: type[Any]) -> list[Any]:
    """Fetch all the jobs or all the artifacts of a run, as `kind` says."""
    # PyGithub's own methods work only on a run that has been fetched, which costs a call.
    url = f"{repo.url}/actions/runs/{run_id}/{kind}"
    return list(PaginatedList(item, repo.requester, url, None, list_item=kind))


def accepted(write: Callable[[], object]) -> bool:
    """Make a write call, and return False if GitHub refuses it. Raise any temporary error."""
    # PyGithub's methods for runs give the same False for a refusal and for a temporary 502.
    try:
        write()
    except GithubException as problem:
        if is_refusal(problem):
            return False
        raise
    return True
