"""Waits for another workflow to build the wheel. This runs on a hosted runner, so that no GPU sits idle."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TypeVar

import requests

from ..core.errors import CannotJudge
from .api import TIMEOUT_SECONDS, Api
from .facts import Attempt
from .retry import retrying

T = TypeVar("T")

URL_POLL_SECONDS = 60
# Slower, because these calls count against a limit that the whole repository shares.
ARTIFACT_POLL_SECONDS = 300
# Runs of other events are filed under the default branch's commit, whatever they built.
BUILDING_EVENTS = ("pull_request", "merge_group", "push", "workflow_dispatch")


def wait_for_url(url: str, minutes: float) -> None:
    def exists() -> bool:
        # Not HEAD, which signed URLs refuse. The body is never read.
        try:
            with requests.get(url, stream=True, timeout=TIMEOUT_SECONDS) as response:
                return response.ok
        except requests.RequestException:
            return False

    _poll(exists, minutes, URL_POLL_SECONDS, f"The wheel {url}")


def wait_for_artifact(api: Api, name: str, head: str, minutes: float) -> int:
    """The id of the newest run of this commit that has the artifact."""
    barren: set[Attempt] = set()

    def holder() -> int | None:
        for run in sorted(api.all_runs(head), key=lambda run: run.key, reverse=True):
            if run.event not in BUILDING_EVENTS or run.key in barren:
                continue
            if any(artifact.name == name for artifact in api.artifacts(run.id)):
                return run.id
            if run.finished:
                barren.add(run.key)
        return None

    return _poll(lambda: retrying(holder), minutes, ARTIFACT_POLL_SECONDS, f"The artifact {name}")


def _poll(look: Callable[[], T | None], minutes: float, interval: float, what: str) -> T:
    deadline = time.monotonic() + minutes * 60
    while not (found := look()):
        left = deadline - time.monotonic()
        if left <= 0:
            raise CannotJudge(
                f"{what} did not appear within {minutes:g} minutes. "
                "Check the job that builds it, or raise paddle.wait_minutes, then run again."
            )
        time.sleep(min(interval, left))
    return found
