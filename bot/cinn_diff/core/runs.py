"""What the core asks of the outside world: run this piece under that pipeline.

A *run* is what came back: the tensors by name, or a failure. *Engagement* is the evidence that a compiler was
at work in it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

from .arrays import Array
from .cut import Piece
from .pipelines import Pipeline


@dataclass(frozen=True)
class Failure:
    """`unavailable`: this Paddle lacks the pipeline. `memory` and `machine`: the runner's own trouble."""

    kind: Literal["crash", "timeout", "unavailable", "memory", "machine", "config"]
    message: str
    log: str = ""

    @property
    def blames_pipeline(self) -> bool:
        return self.kind in ("crash", "timeout")


@dataclass(frozen=True)
class Engagement:
    """The evidence that a compiler was at work."""

    switched_on: bool = False
    rewrites: int = 0
    cinn_kernels: int = 0
    # What can be switched off: the passes that ran, in order, or the ops that CINN was given.
    switches: tuple[str, ...] = ()


@dataclass
class Run:
    tensors: Mapping[str, Array] = field(default_factory=dict)
    failure: Failure | None = None
    engagement: Engagement = Engagement()
    # The tensors whose bits changed on a second run, when one was asked for.
    varied: Mapping[str, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class Jitter:
    """Moves each float by up to `ulps` units in the last place. The opposite sign mirrors the moves."""

    seed: int
    ulps: int
    # The type that an AMP model computes in, whose units apply to its float32 inputs too.
    coarse: str | None = None


class PieceRunner(Protocol):
    """Runs pieces of one graph on one set of inputs, feeding the baseline's values at each cut."""

    def run_baseline(
        self, piece: Piece, jitter: Jitter | None = None, given: Mapping[int, Array] | None = None
    ) -> Run:
        """`given` replaces some of the inputs."""

    def run_candidate(self, piece: Piece, pipeline: Pipeline, twice: bool = False) -> Run: ...
