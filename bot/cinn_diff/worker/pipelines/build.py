"""A *build* is one subgraph, compiled by one pipeline and ready to run on any data of its shapes.

Each pipeline has a subclass of Build, which core/pipelines.py names.
"""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...core.arrays import Array
from ...core.compare.runs import CompileStats
from ...core.pipelines import Pipeline
from ...wire.requests import Workload
from ..pir.clone_ops import emit, emit_live
from ..pir.programs import LoadedProgram

# Gives the array for a position among the subgraph's inputs.
Feed = Callable[[int], Array]
# Gives the output gradient for a position among the subgraph's outputs, its shape and its dtype.
Cotangent = Callable[[int, list[int], str], Array]


@dataclass(frozen=True)
class BuildRequest:
    source: LoadedProgram
    workload: Workload
    ir_folder: Path | None = None
    ir_pass: str | None = None
    # If this is above 0, the result of every op is perturbed by about this many ulps, to measure noise.
    perturbation_ulps: int = 0

    def emit(self, fed: Sequence[Any]) -> list[Any]:
        """Clone the subgraph's ops into the program that is being built, and return its outputs."""
        workload = self.workload
        return emit(
            self.source,
            workload.subgraph,
            fed,
            self.perturbation_ulps,
            workload.live_dropout,
            workload.branch,
        )


@dataclass(frozen=True)
class LiveRequest(BuildRequest):
    """A build request for a subgraph whose random ops and collectives really run."""

    def emit(self, fed: Sequence[Any]) -> list[Any]:
        return emit_live(self.source, self.workload.subgraph, fed)


class Build(ABC):
    """A subgraph, compiled on construction.

    Values are identified by position, so equal subgraphs share it.
    """

    compile_stats = CompileStats()
    # False if compiling folded the weights in as constants, so that the build cannot run on other data.
    reusable = True
    # Whether the compiler reasons about unknown dimensions, so that their equalities change its kernels.
    has_symbolic_shapes = False
    first_result_seconds: float | None = None

    @abstractmethod
    def __init__(self, request: BuildRequest) -> None:
        """Compile the subgraph, and set `compile_stats` from evidence that the compiler ran."""

    @classmethod  # noqa: B027
    def require(cls, pipeline: Pipeline) -> None:
        """Raise Unavailable if this Paddle or this machine cannot run the pipeline."""

    def code(self) -> str:
        """Return the code that the pipeline made, if the workload has `with_code`. It may be empty."""
        return ""

    @abstractmethod
    def load(self, feed: Feed, cotangent: Cotangent) -> None:
        """Put the inputs on the device."""

    def unload(self) -> None:  # noqa: B027
        """Release the last run's tensors, so that a cached build holds less memory."""

    @abstractmethod
    def step(self) -> None:
        """Run the subgraph once on the loaded inputs."""

    @abstractmethod
    def results(self) -> Iterator[Array | None]:
        """Yield the last step's outputs, then the gradients, then the updated inputs.

        None means no gradient.
        """


def build_class(pipeline: Pipeline) -> type[Build]:
    """Import and return the subclass of Build that compiles for this pipeline."""
    module, _, name = pipeline.kind.build.partition(".")
    found: type[Build] = getattr(importlib.import_module(f".{module}", __package__), name)
    return found
