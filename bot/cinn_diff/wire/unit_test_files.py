"""The request to capture a unittest file, and the outcome of each test.

Each test has a folder, which holds its capture in the same form as a script's capture.
"""

from __future__ import annotations

import pickle
from dataclasses import dataclass
from pathlib import Path

from ..core.compare.runs import Failure
from .requests import PICKLE_PROTOCOL, Request
from .script_protocol import ScriptRequest

OUTCOME = "outcome.pickle"


@dataclass(frozen=True)
class CaptureTests(Request[bool]):
    """Runs the tests that have no outcome yet. The answer says whether the worker must be replaced."""

    path: str
    script: ScriptRequest
    # A test runs if its row name, `{prefix}{name}]`, matches one of the patterns.
    prefix: str
    patterns: tuple[str, ...]
    # The config's `skip` patterns, each with its reason.
    skips: dict[str, str]


@dataclass(frozen=True)
class UnitTestOutcome:
    # Such as `TestA.test_b`.
    name: str
    # False while the test runs. It stays False if the test kills its process.
    has_ended: bool = True
    skip_reason: str | None = None
    failure: Failure | None = None


def folder_of_test(root: Path, number: int) -> Path:
    return root / f"test-{number:05}"


def write_outcome(folder: Path, outcome: UnitTestOutcome) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / OUTCOME).write_bytes(pickle.dumps(outcome, PICKLE_PROTOCOL))


def read_outcomes(root: Path) -> dict[Path, UnitTestOutcome]:
    """Return the outcome of each test that has started, by its folder."""
    return {path.parent: pickle.loads(path.read_bytes()) for path in sorted(root.glob(f"*/{OUTCOME}"))}
