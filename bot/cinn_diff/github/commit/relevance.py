"""A change's *relevance* says whether it needs measuring, and whether it touches what does the measuring.

The workflows, the config and the models are *guarded*: a change to one of them never gets the label.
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
    # It changes Paddle's compiler, while the config fixes a released Paddle.
    untested_compiler: bool = False


def assess(changes: ChangedPaths, config: Config | None, config_path: str) -> Relevance:
    """`config` is the base branch's. Without one, only a change that brings one is worth measuring."""
    known = config and config.known_failures_file and beside_config(config_path, config.known_failures_file)
    suite = [path for path in (config_path, known) if path and path in changes.paths]
    changes_config = bool(suite)
    compiler: list[str] = []
    machinery = _matching(changes.paths, WORKFLOWS)
    if config is not None:
        folder = posixpath.dirname(config_path)
        suite += _matching(
            changes.paths, (p for model in config.models for p in model.guarded_patterns(folder))
        )
        suite += _matching(changes.paths, config.automerge.protected)
        compiler = _matching(changes.paths, config.paths)
        machinery += [path for path in changes.paths if path == release_suite(config, config_path)]
    is_fixed = config is not None and config.paddle.requirement is not None
    return Relevance(
        measure=bool(compiler or suite) or (changes.truncated and config is not None),
        changes_config=changes_config,
        guarded=tuple(dict.fromkeys(suite + machinery)),
        truncated=changes.truncated,
        untested_compiler=bool(is_fixed and _matching(changes.paths, PADDLE_COMPILER_PATHS)),
    )


def beside_config(config_path: str, path: str) -> str:
    """The path in the repository of a file that the config names."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(config_path), path))


def release_suite(config: Config, config_path: str) -> str:
    return beside_config(config_path, config.release.config) if config.release.config else config_path


def _matching(paths: Iterable[str], patterns: Iterable[str]) -> list[str]:
    try:
        spec = GitIgnoreSpec.from_lines(patterns)
    except ValueError as problem:
        raise CannotJudge(f"{problem}. Write paths in the config as in a .gitignore file.") from problem
    # A wildcard does not match a line break, which git allows in a name.
    return [path for path in paths if spec.match_file(path.replace("\n", " "))]
