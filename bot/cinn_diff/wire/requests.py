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

# A reproducer contains this module, but not the `cases` package.
if TYPE_CHECKING:
    from ..cases.plans import Plan

# The newest protocol that every supported Python reads.
PICKLE_PROTOCOL = 5
# The file in the request's folder that gets the predictor's output, so that the output survives a segfault.
COMPILE_LOG = "compile.log"

# A worker sends the name of a stage when it enters that stage. Each stage has its own deadline.
Stage = Literal["capture", "compile", "first run", "run", "second run"]


Answer = TypeVar("Answer")


class Request(Generic[Answer]):
    """A message to a worker. The worker gives one answer of the type `Answer`, or a Failure."""


@dataclass(frozen=True)
class Identify(Request[Environment]):
    """Asks for the version, the build and the device of the worker's Paddle."""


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
    # An empty folder for the files that the request writes.
    out: str
    # Other values for some feeds. A new build runs on these values first.
    earlier: dict[int, Stored] = field(default_factory=dict)
    # If this is set, `subgraph` and `feeds` belong to the pack that is made of these subgraphs.
    packed: tuple[Subgraph, ...] = ()
    # If this is set, the program uses this type in place of each narrower float type.
    widened_to: WideType | None = None
    # The subgraph's inputs that are results of other ops of the graph.
    at_cuts: frozenset[int] = frozenset()
    # Whether to declare the real sizes of the feeds in place of unknown dimensions.
    concrete_shapes: bool = False
    # Whether dropout draws its own mask, as in a user's run, and ignores the recorded mask.
    live_dropout: bool = False
    # Whether the build must keep its generated code, even if that costs time.
    with_code: bool = False
    # Each control-flow op is forced to take the branch with this number, whatever its condition is.
    branch: int | None = None


@dataclass(frozen=True)
class ReplayRequest(Request["Replayed"]):
    """Compiles a subgraph, unless a cached build can be reused, and runs it."""

    workload: Workload
    perturbation: Perturbation | None = None
    twice: bool = False
    # The folder that gets the IR before and after compiling, or before and after `ir_pass` if that is set.
    ir_folder: str | None = None
    ir_pass: str | None = None
    # The byte with which newly allocated memory is filled during the run.
    fill: int | None = None


@dataclass(frozen=True)
class Replayed:
    tensors: dict[str, Stored]
    varied: dict[str, Stored]
    compile_stats: CompileStats
    # False if an earlier build of the same structure was reused.
    compiled: bool


@dataclass(frozen=True)
class RecordDraws(Request["Draws"]):
    """Runs a graph with its real random ops, and records the numbers that they draw."""

    workload: Workload


@dataclass(frozen=True)
class Draws:
    # By value id: the numbers that the random ops drew, and the graph's outputs in that run.
    values: dict[int, Stored]
    next_draw: float


@dataclass(frozen=True)
class OpsToPython(Request["PythonCalls"]):
    """Asks for a subgraph as Paddle calls, given a name for each of its inputs."""

    folder: str
    subgraph: Subgraph
    names: tuple[str, ...]
    # If this is False, an in-place op is written in its out-of-place form, which eager mode can run too.
    in_place: bool = False
    # Whether to call a public function wherever that function makes exactly the same op.
    public: bool = True


@dataclass(frozen=True)
class PythonCalls:
    calls: list[PaddleCall]
    # An expression for each of the subgraph's outputs.
    outputs: list[str]
    # The names of the ops that are called in their in-place form.
    in_place: list[str]


@dataclass(frozen=True)
class TryTest(Request[Mismatch | None]):
    """Runs a one-file test. The answer is the mismatch of the result with the index `place`, or None."""

    path: str
    # If this is None, any difference is a Failure.
    place: int | None = None
    tolerance: Tolerance = EXACT
    baseline_only: bool = False


@dataclass(frozen=True)
class StartTiming(Request[float]):
    """Loads a workload and warms it up. The answer is the number of seconds until its first result."""

    workload: Workload


@dataclass(frozen=True)
class TimeSteps(Request[float]):
    """Asks how many seconds one step of the loaded workload takes."""

    steps: int


@dataclass(frozen=True)
class Compile(Request[Compiled]):
    """Asks for the code that a pipeline makes of a subgraph, and for a digest of its results."""

    workload: Workload
    run: bool = True


@dataclass(frozen=True)
class DigestPaddle(Request[bytes]):
    """Asks for a digest that is equal for two installations of one build, and differs between builds."""
