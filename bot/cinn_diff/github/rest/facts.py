"""Plain values for the data that is read from GitHub and written to it. The decisions use only these."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from ...core.results import Verdict

# Comments are always written with the workflow's own token, so that `plan`, which has no secrets, knows
# which author's comment to trust.
BOT_LOGIN = "github-actions[bot]"
MEASURE_WORKFLOW = "cinn-diff-measure.yml"
RECONCILE_WORKFLOW = "cinn-diff-reconcile.yml"
PUBLISH_WORKFLOW = "cinn-diff-publish.yml"
CONTEXT = "cinn-diff"
MAX_DESCRIPTION = 140
RELEASE_CONTEXT = "cinn-diff/release"
AWAITING_APPROVAL = "action_required"
# Stands for a deleted account, as on GitHub's own pages.
GHOST = "ghost"

# A workflow run's id and an attempt number. A later attempt compares as greater.
Attempt = tuple[int, int]
NO_ATTEMPT: Attempt = (0, 0)

Reaction = Literal["eyes", "+1", "-1", "confused", "rocket"]
StatusState = Literal["pending", "success", "failure", "error"]
STATUS_OF_VERDICT: dict[Verdict, StatusState] = {"pass": "success", "fail": "failure", "error": "error"}


@dataclass(frozen=True)
class Branch:
    """The source branch of a pull request. The run of a fork knows its branch, but not its pull request."""

    repository_id: int
    # An account can be renamed or deleted while its fork remains.
    owner: str = field(compare=False)
    name: str

    @property
    def queue(self) -> str:
        """Return the concurrency group for jobs that write to the branch's pull requests.

        The publish workflow builds the same name.
        """
        return f"cinn-diff-{self.repository_id}-{self.name}"


@dataclass(frozen=True)
class Pull:
    number: int
    title: str
    author: str
    state: Literal["open", "closed", "merged"]
    draft: bool
    head: str
    # None once the fork has been deleted.
    branch: Branch | None
    from_fork: bool
    base_branch: str
    # These three fields are not compared, so two readings are equal unless a field that matters has changed.
    base_sha: str = field(compare=False)
    labels: frozenset[str] = field(compare=False)
    updated: float = field(compare=False)
    # The bot cannot comment on a locked conversation.
    locked: bool
    # The number of comments. It is None for a pull request from a list, which does not include it.
    comments: int | None = field(default=None, compare=False)

    def has_label(self, label: str) -> bool:
        return label.casefold() in {own.casefold() for own in self.labels}

    def without_label(self, label: str) -> Pull:
        return replace(
            self, labels=frozenset(own for own in self.labels if own.casefold() != label.casefold())
        )


@dataclass(frozen=True)
class WorkflowRun:
    """The latest attempt of a workflow run."""

    id: int
    attempt: int
    event: str
    workflow: str
    head: str
    branch: Branch | None
    # None until the attempt has ended.
    conclusion: str | None
    # When the event came, when this attempt started, and when the run was last updated.
    created: float
    started: float
    updated: float
    url: str
    # Who caused the event: after a push, who pushed.
    actor: str
    # GITHUB_TOKEN asked for this attempt, so no event reports its start or its end.
    silent: bool

    @property
    def key(self) -> Attempt:
        """Return the run's id and attempt number, which together identify and order attempts."""
        return self.id, self.attempt

    @property
    def awaits_approval(self) -> bool:
        return self.conclusion == AWAITING_APPROVAL

    @property
    def skipped(self) -> bool:
        """Return whether no job of the run ran, as for a draft under `init --skip-drafts`."""
        return self.conclusion == "skipped"

    @property
    def finished(self) -> bool:
        """Return whether the attempt has ended. An attempt that awaits approval has not."""
        return self.conclusion is not None and not self.awaits_approval


@dataclass(frozen=True)
class Comment:
    id: int
    author: str
    by_bot: bool
    body: str
    created: float


@dataclass(frozen=True)
class Issue:
    number: int
    body: str
    locked: bool


@dataclass(frozen=True)
class Review:
    id: int
    author: str
    state: str
    # The reviewed commit. After a force push, GitHub may show the new head here.
    commit: str | None
    submitted: float


@dataclass(frozen=True)
class Artifact:
    id: int
    name: str
    size: int


@dataclass(frozen=True)
class ChangedPaths:
    """The paths that a change touches. A rename gives both its old path and its new one."""

    paths: tuple[str, ...]
    # GitHub stopped listing, so any other path may have changed too.
    truncated: bool = False
    # The diff of each file whose content changed. None where GitHub leaves it out.
    patches: Mapping[str, str | None] = field(default_factory=dict)
    # The commits that the list links to, if the list fit on one page. If the head is among them, the list
    # belongs to the head.
    commits: frozenset[str] = frozenset()


@dataclass(frozen=True)
class CommitStatus:
    state: StatusState
    description: str
    url: str | None = None
    # When the status was written. This is set only for a status that was read from GitHub.
    written: float = field(default=0, compare=False)

    def fitted(self) -> CommitStatus:
        """Return the status with a description that GitHub accepts: short, and no character above U+FFFF."""
        text = "".join(
            letter if letter.isprintable() and letter <= "\uffff" else " " for letter in self.description
        )
        return replace(self, description=shortened(text, MAX_DESCRIPTION).strip())


def shortened(text: str, limit: int) -> str:
    """Cut the text to at most `limit` characters, and end it with an ellipsis if it was cut."""
    return text if len(text) <= limit else text[: limit - 1] + "…"


def newest_run(runs: list[WorkflowRun]) -> WorkflowRun | None:
    """Return the latest attempt, or None with no runs. Of two readings of it, prefer the finished reading."""
    return max(runs, key=lambda run: (run.key, run.finished), default=None)
