"""What GitHub tells us and what we tell it, as plain values that the policy modules can reason about."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from ..core.results import Verdict

# Comments are always written with the workflow's own token, so that `plan`, which has no secrets, knows
# whose comment to believe.
BOT_LOGIN = "github-actions[bot]"
MEASURE_WORKFLOW = "cinn-diff-measure.yml"
CONTEXT = "cinn-diff"
RELEASE_CONTEXT = "cinn-diff/release"
AWAITING_APPROVAL = "action_required"

# A workflow run's id, and which attempt of it. A later attempt is the greater.
Attempt = tuple[int, int]
NO_ATTEMPT: Attempt = (0, 0)

Reaction = Literal["eyes", "+1", "-1", "confused", "rocket"]
StatusState = Literal["pending", "success", "failure", "error"]
STATUS_OF_VERDICT: dict[Verdict, StatusState] = {"pass": "success", "fail": "failure", "error": "error"}


@dataclass(frozen=True)
class Branch:
    """The branch that a pull request wants merged. A fork's run knows its branch, but not its PR."""

    repository_id: int
    owner: str
    name: str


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
    base_branch: str
    base_sha: str
    labels: frozenset[str]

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
    started: float
    url: str

    @property
    def key(self) -> Attempt:
        return self.id, self.attempt

    @property
    def awaits_approval(self) -> bool:
        return self.conclusion == AWAITING_APPROVAL

    @property
    def finished(self) -> bool:
        return self.conclusion is not None and not self.awaits_approval


@dataclass(frozen=True)
class Comment:
    id: int
    author: str
    by_bot: bool
    body: str
    created: float


@dataclass(frozen=True)
class ChangedPaths:
    """The paths that a change touches. A rename gives both its old path and its new one."""

    paths: tuple[str, ...]
    # GitHub stopped listing, so any other path may have changed too.
    truncated: bool = False


@dataclass(frozen=True)
class CommitStatus:
    state: StatusState
    description: str
    url: str | None = None


def newest_run(runs: list[WorkflowRun]) -> WorkflowRun | None:
    return max(runs, key=lambda run: (run.key, run.finished), default=None)
