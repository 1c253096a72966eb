"""What a command line, or a `/cinn-diff run` comment, changes in the config for one run."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Overrides:
    # Patterns for the names of models or rows. An entry may hold several, joined by commas. With no pattern,
    # all models run.
    models: tuple[str, ...] = ()
    rtol: float | None = None
    atol: float | None = None
    deny_ops: tuple[str, ...] = ()
