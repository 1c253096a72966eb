"""The options of a run. Each command fills them in, and the runner reads them directly."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ...changes.git import Change
from ...core.overrides import Overrides
from ...formats.config import Config
from .earlier_run import Again
from .explore import Exploration

DEFAULT_CONFIG = Path("cinn-diff.yml")
DEFAULT_OUT = Path("cinn-diff-out")


@dataclass(frozen=True)
class RunOptions:
    # A file, or a config that a command has made.
    config: Path | Config = DEFAULT_CONFIG
    out: Path = DEFAULT_OUT
    overrides: Overrides = field(default_factory=Overrides)
    python: str | None = None
    base_python: str | None = None
    # Also rerun the rows that pass on the base, to find what was fixed since.
    base_for_all: bool = False
    # This is off for the nightly run and the release gate, which reuse no cached proof.
    reuse_proofs: bool = False
    # The shard's number, counting from 1, and the number of shards.
    shard: tuple[int, int] | None = None
    jobs: int | None = None
    origin: Mapping[str, str] = field(default_factory=dict)
    # The caller's notes, which are added to the results.
    notes: tuple[str, ...] = ()
    # The change under test. None when there is none, as for a release.
    change: Change | None = None
    # If this is set, the run reuses rows of the results in `out`.
    again: Again | None = None
    # Runs generated graphs in place of the config's models.
    exploration: Exploration | None = None
