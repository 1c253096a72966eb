"""A *plan* says what the GPU runners measure for one commit, and with which Paddle.

It is made on a hosted runner, so that a change that needs no measuring never takes a GPU.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, Literal
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from ...core.errors import CannotJudge
from ...formats.config import Config
from ...formats.github_settings import PLACEHOLDER
from ..commit.changed_ops import incomplete_note, read_change
from ..commit.provenance import OTHER_BASE, RunOrigin
from ..commit.relevance import release_suite
from ..commit.scope import Scope, config_at, pull_scope, queue_scope
from ..pull.state import Overrides, RunRequest
from ..pull.thread import Thread
from ..rest.api import Api
from ..rest.facts import Attempt

# A plan must fit into one environment variable.
MAX_NAMES_PLACED = 100


class Install(BaseModel):
    """The config's `paddle` keys for one commit: placeholders filled in, and at most one source."""

    wheel: str | None = None
    build: str | None = None
    artifact: str | None = None
    requirement: str | None = None
    base: str | None = None
    wait_minutes: float = 0
    workflow: str | None = None
    job: str | None = None
    python: str | None = None
    index: str | None = None
    requirements: list[str] = []

    @property
    def has_source(self) -> bool:
        """Return whether the run installs its own Paddle, and does not use the runner's."""
        return bool(self.wheel or self.build or self.artifact or self.requirement)


class ExplorationPlan(BaseModel):
    """The settings of `explore` in a nightly run."""

    seed: int
    # The labels of earlier graphs to run first.
    again: tuple[str, ...] = ()
    minutes: float = 0


class Plan(BaseModel):
    """The plan of a run. Jobs pass it as JSON in an environment variable, so that no shell interprets it."""

    version: Literal[1] = 1
    config: str
    origin: RunOrigin
    paddle: Install
    shards: int = 1
    jobs: int | None = None
    overrides: Overrides = Overrides()
    # True for a try run, which a command asked for and which is reported in a reply.
    apart: bool = False
    release: bool = False
    # The ops that the change touches. None when there is no change, as for a release.
    changed_ops: tuple[str, ...] | None = None
    areas: tuple[str, ...] = ()
    # For each op or pass, the places in the change that touch it.
    places: dict[str, list[str]] = {}
    notes: tuple[str, ...] = ()
    exploration: ExplorationPlan | None = None


def read_plan(text: str) -> Plan:
    """Parse the JSON that `cinn-diff plan` wrote. Raise CannotJudge if the text is not a plan."""
    try:
        return Plan.model_validate_json(text)
    except ValidationError as problem:
        raise CannotJudge(
            "This is not a plan. Pass the `plan` output of `cinn-diff plan` unchanged, "
            "and use the same cinn-diff in every job."
        ) from problem


def plan_pull(api: Api, config_path: str, pull: dict[str, Any], merge: str, attempt: Attempt) -> Plan | None:
    """Return the plan of a pull request's run, or None if there is nothing to measure.

    `merge` is the merge commit that the run checks out. `pull` comes from the event, because a re-run checks
    out the same commit as the first attempt, whatever has happened since.
    """
    number = pull["number"]
    head = pull["head"]["sha"]
    base = pull["base"]
    if attempt[1] > 1 and api.pull(number).base_branch != base["ref"]:
        raise CannotJudge(OTHER_BASE)
    request = _request(api, number, head, attempt)
    scope = pull_scope(api, config_path, number, base["ref"], head)
    if request is None and not scope.relevance.measure:
        return None
    plan = _plan(api, scope, lambda: _merged_into(api, merge, head), {"pr": str(number), "sha": head})
    if request is None:
        return plan
    shards = min(plan.shards, len(request.overrides.models) or plan.shards)
    return plan.model_copy(update={"overrides": request.overrides, "apart": request.apart, "shards": shards})


def plan_queue(api: Api, config_path: str, group: dict[str, Any]) -> Plan | None:
    """Return the plan of a merge group's run, or None if there is nothing to measure."""
    scope = queue_scope(api, config_path, group["base_ref"].removeprefix("refs/heads/"), group["head_sha"])
    return _plan(api, scope, lambda: group["base_sha"], None) if scope.relevance.measure else None


def plan_release(api: Api, config_path: str, sha: str, tag: str, previous: str | None) -> Plan:
    """Return the plan of a release's run. `previous` replaces `release.previous` as the base's Paddle."""
    config = config_at(api, config_path, sha)
    release = config.release
    wheel = _fill(release.wheel, {"sha": sha, "tag": tag, "version": tag.removeprefix("v")})
    _require_wheel(config, "release")
    return _release_plan(config, config_path, sha, wheel, base=previous or release.previous)


def plan_night(api: Api, config_path: str, sha: str, recalled: str) -> Plan:
    """Return the plan of a nightly run. `recalled` is the output of `cinn-diff nightly --recall`."""
    config = config_at(api, config_path, sha)
    wheel = _fill(_nightly_wheel(config), {"sha": sha})
    _require_wheel(config, "nightly")
    try:
        exploration = ExplorationPlan.model_validate_json(recalled)
    except ValidationError as problem:
        raise CannotJudge(
            "Pass the `exploration` output of `cinn-diff nightly --recall` unchanged."
        ) from problem
    exploration.minutes = config.nightly.minutes
    return _release_plan(config, config_path, sha, wheel, exploration=exploration)


def unserved_runs(config: Config) -> dict[str, str]:
    """Return a message for each kind of run that has no wheel because the config only sets `paddle.wheel`."""
    source = config.paddle
    others = "paddle.build or paddle.artifact"
    if not source.wheel or source.build or source.artifact:
        return {}
    needs = {
        "merge queue": f"The merge queue needs {others}",
        "release": None if config.release.wheel else f"Set release.wheel, {others} for releases",
        "nightly": None if _nightly_wheel(config) else f"Set nightly.wheel, {others} for the nightly run",
    }
    return {kind: f"paddle.wheel serves only pull requests. {need}." for kind, need in needs.items() if need}


def _require_wheel(config: Config, kind: str) -> None:
    """Raise CannotJudge if the config sets only a `paddle.wheel` that cannot serve this kind of run."""
    if problem := unserved_runs(config).get(kind):
        raise CannotJudge(problem)


def _nightly_wheel(config: Config) -> str | None:
    """Return `nightly.wheel`, or else `paddle.wheel` if that needs no pull request number."""
    wheel = config.paddle.wheel
    return config.nightly.wheel or (wheel if wheel and "{pr}" not in wheel else None)


def _release_plan(
    config: Config,
    config_path: str,
    sha: str,
    wheel: str | None,
    base: str | None = None,
    exploration: ExplorationPlan | None = None,
) -> Plan:
    """Return a plan that runs the release suite on a commit, for a release or a nightly run."""
    paddle = _one_source(config, wheel, base)
    return Plan(
        config=release_suite(config, config_path),
        origin=_origin(config, paddle, sha, ""),
        paddle=paddle,
        shards=config.shards,
        jobs=config.jobs,
        release=True,
        exploration=exploration,
    )


def _request(api: Api, number: int, head: str, attempt: Attempt) -> RunRequest | None:
    """Return the stored request that this attempt serves, if a command started the attempt."""
    if attempt[1] == 1:
        return None
    state = Thread(api.comments(number)).state
    return state.request_served_by(attempt) if state and state.head == head else None


def _merged_into(api: Api, merge: str, head: str) -> str:
    """Return the base branch's commit in the merge. The event's `base.sha` can be hours behind it."""
    parents = api.parents(merge)
    if parents[1:] != [head]:
        raise CannotJudge(
            f"GitHub does not show {merge[:7]} as a merge of this pull request, so {{base_sha}} is unknown. "
            "Push, or close and reopen, to measure again."
        )
    return parents[0]


def _base_package(pattern: str | None, branch: str, find_sha: Callable[[], str]) -> str | None:
    """Fill in `paddle.base`.

    Call `find_sha` only if the pattern needs it, because it may cost an API call.
    """
    values = {"base_branch": branch}
    if pattern and "{base_sha}" in pattern:
        values["base_sha"] = find_sha()
    return _fill(pattern, values)


def _plan(
    api: Api, scope: Scope, find_base_sha: Callable[[], str], pull_values: dict[str, str] | None
) -> Plan:
    """Return the plan that measures a change.

    `pull_values` fills the placeholders of `paddle.wheel`, and is None for a merge group.
    """
    config = scope.settings
    if config is None or scope.measured.config is None:
        raise CannotJudge(
            scope.measured.problem or f"There is no {scope.config_path}. Add it with `cinn-diff init`."
        )
    source = config.paddle
    if pull_values is None:
        _require_wheel(config, "merge queue")
    wheel = _fill(source.wheel, pull_values) if pull_values else None
    paddle = _one_source(config, wheel, _base_package(source.base, scope.base_branch, find_base_sha))
    change = read_change(api, scope.changes, scope.head)
    note = incomplete_note(scope.changes)
    origin = _origin(config, paddle, scope.head, scope.base_branch)
    return Plan(
        config=scope.config_path,
        origin=origin,
        paddle=paddle,
        shards=config.shards,
        jobs=config.jobs,
        changed_ops=tuple(change.ops),
        areas=tuple(change.areas),
        places=dict(itertools.islice(change.places.items(), MAX_NAMES_PLACED)),
        notes=(note,) if note else (),
    )


def _one_source(config: Config, wheel: str | None, base: str | None) -> Install:
    """Return the config's `paddle` keys with one source of Paddle. A `wheel` replaces the other sources."""
    others = dict.fromkeys(("build", "artifact", "requirement")) if wheel else {}
    return Install.model_validate({**config.paddle.model_dump(), "wheel": wheel, "base": base, **others})


def _origin(config: Config, paddle: Install, head: str, base: str) -> RunOrigin:
    """Return what the run will claim to have measured: the head, the base branch and Paddle's source."""
    return RunOrigin(head, base, config.source_digest if paddle.has_source else "")


def _fill(pattern: str | None, values: dict[str, str]) -> str | None:
    """Replace each placeholder in the pattern with its URL-quoted value. Return None for no pattern."""
    return pattern and PLACEHOLDER.sub(lambda name: quote(values[name[1]]), pattern)
