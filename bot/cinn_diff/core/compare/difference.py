"""Holds the way in which a model under to_static differs from eager mode."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..results import ErrorSize, Mismatch


@dataclass(frozen=True)
class Difference:
    mismatch: Mismatch
    max_abs_error: float | None
    gradient: bool
    # The path of the first sublayer that differs on equal inputs, where that could be found.
    layer: str | None = None
    # The call of a live model on which the difference began, counted from 1.
    call: int | None = None
    # The plain attributes that eager mode had changed by then.
    attributes: list[str] = field(default_factory=list)
    # For a crash: what was raised, and where.
    message: str | None = None
    source: str | None = None
    op: str | None = None
    # The output from which backward started, when the difference shows only if it starts from that output
    # alone.
    loss: int | None = None
    # For a script: the to_static function that the script called.
    function: str | None = None
    # Sentences on what to_static did, where that could be found.
    causes: list[str] = field(default_factory=list)
    # How wrong all the tensors of that call are, by their kind.
    sizes: dict[str, ErrorSize] = field(default_factory=dict)
