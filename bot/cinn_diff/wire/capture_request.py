"""The requests that concern a whole model: to capture it, to train it, and to time it on several ranks."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ..core.compare.noise_check import Rules
from ..core.resize import Size
from .requests import Request, Workload
from .training_files import TrainingRequest


@dataclass(frozen=True)
class Capture(Request[None]):
    """Builds a model and writes its capture into `out`."""

    # The name of the module in worker/sources that builds the model.
    loader: str
    target: str
    out: str
    # Source lines are given relative to this folder.
    root: str
    training: bool = False
    seed: int = 0
    options: dict[str, Any] = field(default_factory=dict)
    inputs: str | None = None
    # One size for each row. If this is empty, the source's own inputs are used.
    sizes: tuple[Size, ...] = ()
    dynamic: bool = False
    full_graph: bool = True
    # Whether to capture the program as paddle.jit.save would export it.
    exported: bool = False
    # Whether to decompose the gradients that the model computes while it is traced, as the candidate would.
    decompose_gradients: bool = False
    # The level and the dtype.
    amp: tuple[str, str] | None = None
    second_set: bool = False
    # Whether eager mode is the baseline, so that it must run on the second input set too.
    eager_baseline: bool = False
    # Whether a live model under to_static is compared with one in eager mode, over several calls.
    live: bool = True
    # If `world_size` is above 1, the worker is one of that many ranks. Each rank gets the same request.
    world_size: int = 1
    rank: int = 0
    rules: Rules = field(default_factory=Rules)


@dataclass(frozen=True)
class Train(Request[bool]):
    """Trains a model on the inputs of one of its rows. The answer says whether to replace the worker."""

    model: Capture
    row: int
    training: TrainingRequest
    optimizer: str
    learning_rate: float


@dataclass(frozen=True)
class StartRankTiming(Request[float]):
    """Does what StartTiming does, for one of several ranks. The workload holds the graph's live subgraph."""

    workload: Workload
    # If a model is given, it is built first, because that creates the process groups that its collectives
    # use.
    model: Capture | None = None


@dataclass(frozen=True)
class TimeRankSteps(Request[float]):
    steps: int


RankRequest = StartRankTiming | TimeRankSteps
