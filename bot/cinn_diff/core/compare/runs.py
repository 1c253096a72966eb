"""What the core asks of the outside world: run this subgraph under that pipeline.

A *run* is what came back: the tensors by name, or a failure. *CompileStats* is the evidence that a compiler was
at work in it.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from ..arrays import HALF_PRECISION, Array
from ..graphs.subgraphs import Subgraph
from ..names import words_of
from ..pipelines import Pipeline

WideType = Literal["float32", "float64"]
NARROWER: dict[WideType, tuple[str, ...]] = {"float32": HALF_PRECISION, "float64": ("float32",)}
PROCESS_ENDED = "The process"
SIGNATURE_LENGTH = 60
# What Paddle, the CUDA libraries, C, C++, OpenBLAS and OpenMP say when they are refused memory or a thread.
OUT_OF_MEMORY = re.compile(
    r"ResourceExhausted|out[ _]of[ _]memory|bad_alloc|Fail to alloc memory|_STATUS_ALLOC_FAILED"
    r"|cannot allocate memory|MemoryError|Memory allocation (still )?failed|failed to map segment"
    r"|Resource temporarily unavailable|can't start new thread|pthread_create|Thread creation failed",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Failure:
    """`unavailable`: this Paddle lacks the pipeline. `memory` and `machine`: the runner's own trouble."""

    kind: Literal["crash", "timeout", "inferred_shape", "unavailable", "memory", "machine", "config"]
    message: str
    log: str = ""

    @property
    def blames_pipeline(self) -> bool:
        return self.kind in ("crash", "timeout", "inferred_shape")

    @property
    def signature(self) -> str:
        """Equal for the same failure in a larger or a smaller subgraph."""
        return error_signature(self.message) if self.kind == "crash" else self.kind

    @property
    def is_expensive(self) -> bool:
        """It costs a new process."""
        return self.kind in ("timeout", "memory") or self.message.startswith(PROCESS_ENDED)


def error_signature(message: str) -> str:
    """Of a crash. One bug may raise any signal."""
    return (
        PROCESS_ENDED if message.startswith(PROCESS_ENDED) else words_of(message)[:SIGNATURE_LENGTH].strip()
    )


@dataclass(frozen=True)
class CompileStats:
    """The evidence that a compiler was at work."""

    switched_on: bool = False
    rewrites: int = 0
    cinn_kernels: int = 0
    # What can be switched off: the passes that ran, in order, or the ops that CINN was given.
    switches: tuple[str, ...] = ()
    # Sentences for the reader, on what the pipeline could not check.
    notes: tuple[str, ...] = ()
    # Under a pipeline that makes kernels: the ops that it left to plain ones.
    plain_ops: tuple[str, ...] = ()

    @property
    def is_plain(self) -> bool:
        """As a baseline's must be."""
        return self.switched_on and not self.cinn_kernels


@dataclass
class Run:
    # A gradient that the pipeline does not define is left out.
    tensors: Mapping[str, Array] = field(default_factory=dict)
    failure: Failure | None = None
    compile_stats: CompileStats = CompileStats()
    # The tensors whose bits changed on a second run, when one was asked for.
    varied: Mapping[str, Array] = field(default_factory=dict)
    # False when an earlier build of the same structure served.
    compiled: bool = True


@dataclass(frozen=True)
class Perturbation:
    """Moves each float by up to `ulps` units in the last place. The opposite sign mirrors the moves."""

    seed: int
    ulps: int
    # The half type in which the subgraph computes, whose units apply to its float32 inputs too.
    coarse: str | None = None
    # Equal values move apart, most of them upwards, and so does the result of every op.
    apart: bool = False
    # Whole numbers move too. Within one op they cannot be a mask that a later op magnifies.
    whole_numbers: bool = False


class SubgraphRunner(Protocol):
    """Runs subgraphs of one graph on one set of inputs, feeding the baseline's values at each cut."""

    @property
    def seed(self) -> int:
        """That of the output gradients."""

    def read(self, value: int) -> Array | None:
        """The baseline's value, if it can be had."""

    def widened_to(self, dtype: WideType) -> SubgraphRunner:
        """The same graph and data, with this dtype for those that `NARROWER` lists."""

    def with_concrete_shapes(self) -> SubgraphRunner:
        """The same, with no unknown dimension in the inputs of a subgraph."""

    def run_together(self, subgraphs: Sequence[Subgraph], candidate: Pipeline | None) -> list[Run]:
        """Runs them as one program, under the baseline when no candidate is given."""

    def run_baseline(
        self,
        subgraph: Subgraph,
        perturbation: Perturbation | None = None,
        given: Mapping[int, Array] | None = None,
    ) -> Run:
        """`given` replaces some of the inputs."""

    def run_baseline_filled(self, subgraph: Subgraph, byte: int) -> Run:
        """With all fresh memory holding this byte, which shows what a kernel leaves uninitialised."""

    def run_candidate(self, subgraph: Subgraph, pipeline: Pipeline, twice: bool = False) -> Run: ...
