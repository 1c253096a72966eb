"""A change's *scope* is what it is judged by: the base branch's config, and the files that it touches.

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
    """Both are None when there is no such file."""

    config: Config | None = None
    problem: str | None = None


def read_config(api: Api, path: str, ref: str) -> ReadConfig:
    def named_file(name: str) -> bytes | None:
        if (beside := beside_config(path, name)).startswith(("/", "../")):
            raise CannotJudge(f"{path}: {name} is outside the repository. Move it inside.")
        return api.file(beside, ref)

    try:
        data = api.file(path, ref)
        return ReadConfig(None if data is None else parse_config(data, path, named_file))
    except CannotJudge as problem:
        return ReadConfig(problem=str(problem))


def config_at(api: Api, path: str, ref: str) -> Config:
    found = read_config(api, path, ref)
    if found.config is None:
        raise CannotJudge(found.problem or f"This commit has no {path}.")
    return found.config


def read_templates(api: Api, config: Config | None, config_path: str, ref: str) -> dict[str, str]:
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
    # The config whose models run: the change's own, if it brings one.
    measured: ReadConfig
    changes: ChangedPaths
    relevance: Relevance

    @property
    def base_ref(self) -> str:
        return branch_ref(self.base_branch)

    @property
    def trusted(self) -> Config | None:
        return self.base.config

    @property
    def automerge(self) -> Automerge:
        return self.trusted.automerge if self.trusted else Automerge()

    @property
    def required(self) -> Config | None:
        """The config that a run must have used; None when the change brings its own."""
        return None if self.relevance.changes_config else self.trusted

    @property
    def settings(self) -> Config | None:
        """The config that says where Paddle comes from. A change may say so only to add or mend the file."""
        return self.trusted or self.measured.config

    @property
    def lacks_config(self) -> bool:
        """Then nothing is known, not even whether the change needs measuring."""
        return self.settings is None and not self.relevance.measure

    @property
    def is_untouched(self) -> bool:
        return not (self.lacks_config or self.relevance.measure)

    @property
    def no_config_status(self) -> CommitStatus:
        if self.base.problem:
            return CommitStatus("error", f"The base branch's config cannot be used: {self.base.problem}")
        advice = "Add it, or set CINN_DIFF_CONFIG in every workflow."
        return CommitStatus("error", f"The base branch has no {self.config_path}. {advice}")

    @property
    def untouched_status(self) -> CommitStatus:
        return CommitStatus("success", f"{UNTOUCHED} of {self.base_branch} is touched")


def ends_as_untouched(run: WorkflowRun, status: CommitStatus | None) -> bool:
    """The status already says that this run had nothing to measure, so its end changes nothing."""
    said = status is not None and status.description.startswith(UNTOUCHED) and status.written >= run.created
    return said and (run.attempt, run.conclusion) == (1, "success")


def branch_ref(branch: str) -> str:
    """In full, because a tag of the same name would otherwise win."""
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
    changes = api.pull_changes(number)
    base = (base_configs or BaseConfigs(api, config_path)).of(base_branch)
    return _scope(api, posixpath.normpath(config_path), base_branch, base, head, changes)


def queue_scope(api: Api, config_path: str, base_branch: str, head: str) -> Scope:
    path = posixpath.normpath(config_path)
    # Against the branch, not the group's parent: the entries ahead in the queue are merged along with it.
    changes = api.compared_changes(base_branch, head)
    return _scope(api, path, base_branch, read_config(api, path, branch_ref(base_branch)), head, changes)


def _scope(
    api: Api, path: str, base_branch: str, base: ReadConfig, head: str, changes: ChangedPaths
) -> Scope:
    relevance = assess(changes, base.config, path)
    measured = read_config(api, path, head) if relevance.changes_config else base
    return Scope(path, base_branch, head, base, measured, changes, relevance)
