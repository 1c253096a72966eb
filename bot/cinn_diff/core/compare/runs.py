"""The interface through which the core runs a subgraph under a pipeline.

A *run* is the result: the tensors by name, or a failure. Its `CompileStats` show whether a compiler was at
work.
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
# The error of a plain op that checks the shapes of its inputs while the program runs.
SHAPE_CHECK = re.compile(r"paddle/phi/infermeta/.*\[operator <")


@dataclass(frozen=True)
class Failure:
    """Why a run gave no result.

    The kind `unavailable` means that this Paddle lacks the pipeline. `memory` and `machine` mean that the
    runner itself had a problem. `no_reference` means that plain kernels failed in the pipeline's shape check.
    """

    kind: Literal[
        "crash", "timeout", "inferred_shape", "no_reference", "unavailable", "memory", "machine", "config"
    ]
    message: str
    log: str = ""

    @property
    def blames_pipeline(self) -> bool:
        """Return whether the failure is the pipeline's own, and not a problem of the machine or the setup."""
        return self.kind in ("crash", "timeout", "inferred_shape")

    @property
    def blames_setup(self) -> bool:
        """Return whether the failure is a problem of the machine or the setup."""
        return self.kind in ("unavailable", "memory", "machine", "config")

    @property
    def signature(self) -> str:
        """Return a text that is equal for the same failure in a larger or a smaller subgraph."""
        return error_signature(self.message) if self.kind == "crash" else self.kind

    @property
    def is_expensive(self) -> bool:
        """Return whether the failure ends the worker, so that a new process must be started."""
        return self.kind in ("timeout", "memory") or self.message.startswith(PROCESS_ENDED)


def error_signature(message: str) -> str:
    """Return the words that identify a crash.

    All crashes that end the process get the same signature, because one bug may raise any signal.
    """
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
    # Under a pipeline that generates kernels: the ops that it left to plain kernels.
    plain_ops: tuple[str, ...] = ()

    @property
    def is_plain(self) -> bool:
        """Return whether the pipeline was switched on and made no CINN kernel, as a baseline must."""
        return self.switched_on and not self.cinn_kernels


@dataclass
class Run:
    # A gradient that the pipeline does not define is left out.
    tensors: Mapping[str, Array] = field(default_factory=dict)
    failure: Failure | None = None
    compile_stats: CompileStats = CompileStats()
    # The tensors whose bits changed on a second run, when one was asked for.
    varied: Mapping[str, Array] = field(default_factory=dict)
    # False when an earlier build of the same structure was reused.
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
    # Whole numbers move too. This is safe for a single op, where they cannot be a mask whose change a later
    # op magnifies.
    whole_numbers: bool = False


class SubgraphRunner(Protocol):
    """Runs subgraphs of one graph on one set of inputs, feeding the baseline's values at each cut."""

    @property
    def seed(self) -> int:
        """Return the seed of the output gradients."""

    def read(self, value: int) -> Array | None:
        """Return the baseline's array for a value, or None if it is not available."""

    def widened_to(self, dtype: WideType) -> SubgraphRunner:
        """Return a runner of the same graph and data, in which this dtype replaces those in `NARROWER`."""

    def with_concrete_shapes(self) -> SubgraphRunner:
        """Return a runner of the same graph whose subgraph inputs have no unknown dimension."""

    def run_together(self, subgraphs: Sequence[Subgraph], candidate: Pipeline | None) -> list[Run]:
        """Run the subgraphs as one program, under the baseline when no candidate is given."""

    def run_baseline(
        self,
        subgraph: Subgraph,
        perturbation: Perturbation | None = None,
        given: Mapping[int, Array] | None = None,
    ) -> Run:
        """Run the subgraph under the baseline. `given` replaces some of the inputs."""

    def run_baseline_filled(self, subgraph: Subgraph, byte: int) -> Run:
        """Run the baseline with fresh memory set to this byte, to show what a kernel leaves uninitialised."""

    def run_candidate_filled(self, subgraph: Subgraph, pipeline: Pipeline, byte: int) -> Run:
        """Run the subgraph under a pipeline, with fresh memory set to this byte."""

    def run_candidate(self, subgraph: Subgraph, pipeline: Pipeline, twice: bool = False) -> Run:
        """Run the subgraph under a pipeline. `twice` asks for a second run, to find results that vary."""
        ...
