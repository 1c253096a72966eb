"""The requests that a worker serves, and its answers. Both ends run this same code, so they are pickled."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic, Literal, TypeVar

from ..core.code.diff import Compiled
from ..core.compare.runs import CompileStats, Perturbation, WideType
from ..core.compare.tensors import EXACT, Tolerance
from ..core.graphs.subgraphs import Subgraph
from ..core.pipelines import Pipeline
from ..core.results import Environment, Mismatch, PaddleCall
from .tensors import Stored

# A reproducer carries this module without the cases.
if TYPE_CHECKING:
    from ..cases.plans import Plan

# The newest protocol that every supported Python reads.
PICKLE_PROTOCOL = 5
# The predictor's output goes here, in the request's folder, so that it outlives a segfault.
COMPILE_LOG = "compile.log"

# A worker sends one of these as it enters the stage; each has its own deadline.
Stage = Literal["capture", "compile", "first run", "run", "second run"]


Answer = TypeVar("Answer")


class Request(Generic[Answer]):
    """A worker gives each request one answer of the type that it names, or a Failure."""


@dataclass(frozen=True)
class Identify(Request[Environment]):
    """Asks which Paddle this is."""


@dataclass(frozen=True)
class MemoryInUse(Request[int]):
    """Asks for the bytes that the worker holds on its GPU or, without one, in memory."""


@dataclass(frozen=True)
class CheckPipeline(Request[None]):
    """Fails unless this Paddle can run the pipeline."""

    pipeline: Pipeline


@dataclass(frozen=True)
class ListRules(Request[list[str] | None]):
    """Asks which ops have a decomposition rule."""


@dataclass(frozen=True)
class BuildCases(Request[None]):
    """Appends to the file `out`, for each plan, its pickled BuiltCase or Rejected."""

    plans: tuple[Plan, ...]
    training: bool
    out: str


@dataclass(frozen=True)
class Workload:
    """A subgraph with its data, for one pipeline."""

    folder: str
    subgraph: Subgraph
    feeds: dict[int, Stored]
    pipeline: Pipeline
    seed: int
    # An empty folder for whatever the request writes.
    out: str
    # Other values of some feeds, which a new build runs on first.
    earlier: dict[int, Stored] = field(default_factory=dict)
    # When given, the subgraph and the feeds are those of the pack of these.
    packed: tuple[Subgraph, ...] = ()
    # With float64 wherever the program has float32.
    widened_to: WideType | None = None
    # The inputs that the graph's own ops gave.
    at_cuts: frozenset[int] = frozenset()
    # With the sizes of the feeds in place of unknown dimensions.
    concrete_shapes: bool = False
    # Dropout draws its own mask, as in a user's run, and not the recorded one.
    live_dropout: bool = False
    # The build keeps the code that it makes, where that costs something.
    with_code: bool = False
    # Each op is made to take its branch of this number, whatever its conditions say.
    branch: int | None = None


@dataclass(frozen=True)
class ReplayRequest(Request["Replayed"]):
    """Compiles a subgraph, unless a kept build serves, and runs it."""

    workload: Workload
    perturbation: Perturbation | None = None
    twice: bool = False
    # Writes the program before and after compiling into this folder, around one pass when it is named.
    ir_folder: str | None = None
    ir_pass: str | None = None
    # The byte that fresh memory holds during the run.
    fill: int | None = None


@dataclass(frozen=True)
class Replayed:
    tensors: dict[str, Stored]
    varied: dict[str, Stored]
    compile_stats: CompileStats
    # False when an earlier build of the same structure served.
    compiled: bool


@dataclass(frozen=True)
class RecordDraws(Request["Draws"]):
    """Runs a graph with its random ops live."""

    workload: Workload


@dataclass(frozen=True)
class Draws:
    # By value id: what the ops drew, and the outputs that went with it.
    values: dict[int, Stored]
    next_draw: float


@dataclass(frozen=True)
class OpsToPython(Request["PythonCalls"]):
    """Asks for a subgraph as Paddle calls, given a name for each of its inputs."""

    folder: str
    subgraph: Subgraph
    names: tuple[str, ...]
    # Otherwise an in-place op is called in the form that overwrites nothing, which eager mode can run too.
    in_place: bool = False
    # A public function is called wherever it makes the very same op.
    public: bool = True


@dataclass(frozen=True)
class PythonCalls:
    calls: list[PaddleCall]
    # An expression for each of the subgraph's outputs.
    outputs: list[str]
    # The in-place ops that are called as such.
    in_place: list[str]


@dataclass(frozen=True)
class TryTest(Request[Mismatch | None]):
    """Runs a one-file test. Answered with how its result at `place` differs, if it does."""

    path: str
    # With no place, any difference is a Failure.
    place: int | None = None
    tolerance: Tolerance = EXACT
    baseline_only: bool = False


@dataclass(frozen=True)
class StartTiming(Request[float]):
    """Loads a workload and warms it up. Answered with the seconds that its first result took."""

    workload: Workload


@dataclass(frozen=True)
class TimeSteps(Request[float]):
    """Answered with the seconds a step of the loaded workload takes."""

    steps: int


@dataclass(frozen=True)
class Compile(Request[Compiled]):
    """Asks for the code that a pipeline makes of a subgraph, and for a digest of its results."""

    workload: Workload
    run: bool = True


@dataclass(frozen=True)
class DigestPaddle(Request[bytes]):
    """Answered alike by two installations of one build, and by no two builds."""
