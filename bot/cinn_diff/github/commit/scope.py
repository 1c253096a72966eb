"""A change's *scope* is what its check depends on: the base branch's config, and the files that it touches.

A change can edit its own copy of the config, so only the base branch's copy is *trusted*.
"""

from __future__ import annotations

import functools
import posixpath
from dataclasses import dataclass

from ...core.errors import CannotJudge
from ...formats.config import Config
from ...formats.config_file import parse_config
from ...formats.github_settings import Automerge
from ..rest.api import Api
from ..rest.facts import ChangedPaths, CommitStatus, WorkflowRun
from .relevance import Relevance, assess, beside_config

UNTOUCHED = "Not measured: no compiler path"


@dataclass(frozen=True)
class ReadConfig:
    """A config, or the reason why it cannot be used. Both fields are None when the file does not exist."""

    config: Config | None = None
    problem: str | None = None


def read_config(api: Api, path: str, ref: str) -> ReadConfig:
    """Read the config at a commit or branch. Return the problem of an invalid config, and do not raise."""

    def named_file(name: str) -> bytes | None:
        """Read a file that the config names, at the same ref. Refuse a path outside the repository."""
        if (beside := beside_config(path, name)).startswith(("/", "../")):
            raise CannotJudge(f"{path}: {name} is outside the repository. Move it inside.")
        return api.file(beside, ref)

    try:
        data = api.file(path, ref)
        return ReadConfig(None if data is None else parse_config(data, path, named_file))
    except CannotJudge as problem:
        return ReadConfig(problem=str(problem))


def config_at(api: Api, path: str, ref: str) -> Config:
    """Return the config at a commit or branch. Raise CannotJudge if it is missing or invalid."""
    found = read_config(api, path, ref)
    if found.config is None:
        raise CannotJudge(found.problem or f"This commit has no {path}. Add it with `cinn-diff init`.")
    return found.config


def read_templates(api: Api, config: Config | None, config_path: str, ref: str) -> dict[str, str]:
    """Return the text of each custom template at `ref`, by its path inside the `templates` folder."""
    if config is None or config.templates is None:
        return {}
    folder = beside_config(config_path, config.templates)
    if folder.startswith(("/", "..")):
        return {}
    paths = [path for path in api.files_under(folder, ref) if path.endswith(".j2")]
    files = {posixpath.relpath(path, folder): api.file(path, ref) for path in paths}
    return {name: data.decode("utf-8-sig", errors="replace") for name, data in files.items() if data}


@dataclass(frozen=True)
class Scope:
    config_path: str
    base_branch: str
    head: str
    base: ReadConfig
    # The config whose models run. This is the change's own config if the change edits or adds it.
    measured: ReadConfig
    changes: ChangedPaths
    relevance: Relevance

    @property
    def base_ref(self) -> str:
        return branch_ref(self.base_branch)

    @property
    def trusted(self) -> Config | None:
        """Return the base branch's config, or None if it is missing or invalid."""
        return self.base.config

    @property
    def automerge(self) -> Automerge:
        """Return the `automerge` settings of the base branch's config, or else the defaults."""
        return self.trusted.automerge if self.trusted else Automerge()

    @property
    def required(self) -> Config | None:
        """Return the config that a run must have used, or None if the change edits or adds the config."""
        return None if self.relevance.changes_config else self.trusted

    @property
    def settings(self) -> Config | None:
        """Return the config that says where Paddle comes from.

        The change's own config is used only if the base branch's config is missing or invalid.
        """
        return self.trusted or self.measured.config

    @property
    def lacks_config(self) -> bool:
        """Return whether there is no usable config, so that it is unknown if the change needs measuring."""
        return self.settings is None and not self.relevance.measure

    @property
    def is_untouched(self) -> bool:
        """Return whether a usable config shows that the change needs no measuring."""
        return not (self.lacks_config or self.relevance.measure)

    @property
    def no_config_status(self) -> CommitStatus:
        """Return the error status that says why the base branch has no usable config."""
        if self.base.problem:
            return CommitStatus("error", f"The base branch's config cannot be used: {self.base.problem}")
        advice = "Add it, or set CINN_DIFF_CONFIG in every workflow."
        return CommitStatus("error", f"The base branch has no {self.config_path}. {advice}")

    @property
    def untouched_status(self) -> CommitStatus:
        """Return the green status of a change that needs no measuring."""
        return CommitStatus("success", f"{UNTOUCHED} of {self.base_branch} is touched")


def ends_as_untouched(run: WorkflowRun, status: CommitStatus | None) -> bool:
    """Return whether the status already says that this run had nothing to measure.

    The end of such a run changes nothing.
    """
    is_reported = (
        status is not None and status.description.startswith(UNTOUCHED) and status.written >= run.created
    )
    return is_reported and (run.attempt, run.conclusion) == (1, "success")


def branch_ref(branch: str) -> str:
    """Return the full ref of a branch. With the short name, GitHub would prefer a tag of the same name."""
    return f"refs/heads/{branch}"


class BaseConfigs:
    """Reads each branch's config once, for a caller that reads many pull requests."""

    def __init__(self, api: Api, config_path: str) -> None:
        path = posixpath.normpath(config_path)
        self.of = functools.cache(lambda branch: read_config(api, path, branch_ref(branch)))


def pull_scope(
    api: Api,
    config_path: str,
    number: int,
    base_branch: str,
    head: str,
    base_configs: BaseConfigs | None = None,
) -> Scope:
    """Read the scope of a pull request: its changed files, and the configs that apply."""
    changes = api.pull_changes(number)
    base = (base_configs or BaseConfigs(api, config_path)).of(base_branch)
    return _scope(api, posixpath.normpath(config_path), base_branch, base, head, changes)


def queue_scope(api: Api, config_path: str, base_branch: str, head: str) -> Scope:
    """Read the scope of a merge group: its changed files, and the configs that apply."""
    path = posixpath.normpath(config_path)
    # Compare with the branch, not with the group's parent: the entries ahead in the queue are merged together
    # with this group.
    changes = api.compared_changes(base_branch, head)
    return _scope(api, path, base_branch, read_config(api, path, branch_ref(base_branch)), head, changes)


def _scope(
    api: Api, path: str, base_branch: str, base: ReadConfig, head: str, changes: ChangedPaths
) -> Scope:
    """Decide whether the change needs measuring, and read its own config if the change edits the config."""
    relevance = assess(changes, base.config, path)
    measured = read_config(api, path, head) if relevance.changes_config else base
    return Scope(path, base_branch, head, base, measured, changes, relevance)
