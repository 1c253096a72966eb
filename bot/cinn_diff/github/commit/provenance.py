"""Checks what a run's results prove about a commit. The results are untrusted until they are checked here.

A run's *origin* is what the run claims to have measured: the head, the base branch and the source of its
Paddle.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from ...changes.areas import OTHER
from ...changes.git import Change
from ...core.results import ModelResult, Results
from ...core.rows.coverage import areas_of, changed_ops_of
from ...formats.config import Config
from ...formats.sources import FILE
from .expected_failures import differs_in_unused_known_failures

# A re-run keeps its merge commit, so only a new run fixes either of these problems.
OTHER_BASE = "The run was for another base branch. Push, or close and reopen, to measure again."
OTHER_CONFIG = "The run used another config than the base branch's. Merge the base branch and push."


@dataclass(frozen=True)
class RunOrigin:
    """What the workflow records in `results.origin` about the run."""

    head: str
    # The branch that the head was merged with; empty for a release.
    base: str = ""
    # The `source_digest` of the config that the Paddle was installed from; empty for the runner's own.
    source: str = ""

    def as_dict(self) -> dict[str, str]:
        """Return the fields that are not empty, by name."""
        return {key: value for key, value in vars(self).items() if value}


def origin_problem(
    results: Results, expected: RunOrigin, parents_of: Callable[[str], Collection[str]]
) -> str | None:
    """Return why the results are not evidence about the expected head, or None if they are."""
    if results.origin.get("head") != expected.head:
        return "The results are for another commit."
    if results.origin.get("base", "") != expected.base:
        return OTHER_BASE
    if expected.source and results.origin.get("source") == expected.source:
        return None
    return paddle_problem(results, expected.head, parents_of)


def paddle_problem(results: Results, head: str, parents_of: Callable[[str], Collection[str]]) -> str | None:
    """Return a message unless the Paddle that ran reports that it was built from the head or a merge of it.

    This check is for a Paddle that the run did not install itself.
    """
    commit = results.environment.commit or ""
    if re.fullmatch(r"[0-9a-f]{7,40}", commit) and (head.startswith(commit) or head in parents_of(commit)):
        return None
    return (
        "The Paddle that ran was not built from this commit. "
        "Set `paddle.wheel`, `paddle.build`, `paddle.artifact` or `paddle.requirement`."
    )


def suite_problem(results: Results, config: Config | None) -> str | None:
    """Return why the results are not a complete run of `config`, or None if they are.

    `config` is None when the change brings its own config.
    """
    if results.partial or results.overrides or results.shard:
        return "The results cover only part of the suite, or were measured with overrides."
    if config is None:
        return None if results.selected else "The results do not say which models were to run."
    if results.config_digest != config.digest and not differs_in_unused_known_failures(results, config):
        return OTHER_CONFIG
    return None


def changed_ops_problem(results: Results, change: Change) -> str | None:
    """Return a message if the run did not sweep every op and area of the change, and None otherwise.

    The run may have swept more ops, because the diff shrinks when the base branch takes in some commits of
    the change.
    """
    # The area `other` marks a change that names no op or area. A diff that has shrunk may be such a change.
    areas = set(change.areas).difference([OTHER], areas_of(results) or ())
    if set(change.ops) <= set(changed_ops_of(results) or ()) and not areas:
        return None
    return "The run did not sweep every op and area that this change touches."


def with_missing_rows(results: Results, config: Config | None) -> Results:
    """Return the results with a `missing` row for everything that should have run and has no row."""
    rows = {row.name for row in results.models}
    models = {row.model or row.name for row in results.models}
    expected = (
        {
            model.name: model.row_names()
            for model in config.models_to_run(changed_ops_of(results), areas_of(results))
        }
        if config
        else dict.fromkeys(results.selected)
    )
    # The rows of a unittest file are named after its tests, which only the runner knows.
    files = {model.name for model in config.models if model.source_kind is FILE} if config else set()
    absent: list[tuple[str, str]] = []
    for model, names in expected.items():
        if names is not None and not (model in files and model in models and rows.isdisjoint(names)):
            absent += [(name, model) for name in names if name not in rows]
        elif model not in models:
            absent.append((model, model))
    message = "The run left no result for this model."
    missing = [ModelResult(name, "missing", model=model, message=message) for name, model in absent]
    return replace(results, models=[*results.models, *missing])
