"""A change's *relevance* says whether it needs measuring, and whether it changes the check itself.

The workflows, the config and the models are *guarded*: a change to any of them never gets the label.
"""

from __future__ import annotations

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass

from pathspec import GitIgnoreSpec

from ...changes.areas import PADDLE_COMPILER_PATHS
from ...core.errors import CannotJudge
from ...formats.config import Config
from ..rest.facts import ChangedPaths

WORKFLOWS = ("/.github/workflows/", "/.github/actions/")


@dataclass(frozen=True)
class Relevance:
    measure: bool
    changes_config: bool = False
    # The changed files among the workflows, the config and the models.
    guarded: tuple[str, ...] = ()
    truncated: bool = False
    # The change touches Paddle's compiler, but the config pins a released Paddle.
    untested_compiler: bool = False


def assess(changes: ChangedPaths, config: Config | None, config_path: str) -> Relevance:
    """Return the relevance of a change under `config`, which is the base branch's config.

    If the base branch has no config, only a change that adds the config needs measuring.
    """
    known_failures_file = (
        config and config.known_failures_file and beside_config(config_path, config.known_failures_file)
    )
    suite_files = [path for path in (config_path, known_failures_file) if path and path in changes.paths]
    changes_config = bool(suite_files)
    compiler_files: list[str] = []
    workflow_files = _matching(changes.paths, WORKFLOWS)
    if config is not None:
        folder = posixpath.dirname(config_path)
        suite_files += _matching(
            changes.paths, (pattern for model in config.models for pattern in model.guarded_patterns(folder))
        )
        suite_files += _matching(changes.paths, config.automerge.protected)
        compiler_files = _matching(changes.paths, config.paths)
        workflow_files += [path for path in changes.paths if path == release_suite(config, config_path)]
    is_pinned = config is not None and config.paddle.requirement is not None
    return Relevance(
        measure=bool(compiler_files or suite_files) or (changes.truncated and config is not None),
        changes_config=changes_config,
        guarded=tuple(dict.fromkeys(suite_files + workflow_files)),
        truncated=changes.truncated,
        untested_compiler=bool(is_pinned and _matching(changes.paths, PADDLE_COMPILER_PATHS)),
    )


def beside_config(config_path: str, path: str) -> str:
    """Return the path from the repository's root of a file that the config names."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(config_path), path))


def release_suite(config: Config, config_path: str) -> str:
    """Return the path of the config that lists the models of the release suite."""
    return beside_config(config_path, config.release.config) if config.release.config else config_path


def _matching(paths: Iterable[str], patterns: Iterable[str]) -> list[str]:
    """Return the paths that match the patterns, which are written as in a .gitignore file."""
    try:
        spec = GitIgnoreSpec.from_lines(patterns)
    except ValueError as problem:
        raise CannotJudge(f"{problem}. Write paths in the config as in a .gitignore file.") from problem
    # A wildcard does not match a line break, which git allows in a name.
    return [path for path in paths if spec.match_file(path.replace("\n", " "))]
