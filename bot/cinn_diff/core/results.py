"""What a run found. These classes are results.json: add fields with defaults, never rename one."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Literal

SCHEMA_VERSION = 1

Status = Literal[
    "pass", "noise", "mismatch", "crash", "timeout", "unstable", "not_compiled", "error", "missing", "skipped"
]
Verdict = Literal["pass", "fail", "error"]
Outcome = Literal["passed", "failed", "unresolved", "not_applicable"]
Phase = Literal["forward", "backward"]
Symptom = Literal["values", "nan", "shape", "dtype", "crash", "timeout", "inferred_shape"]
Side = Literal["baseline", "candidate"]
Mode = Literal["eval", "train"]
Stage = Literal[
    "decomposition",
    "auto-layout",
    "auto-recompute",
    "CSE",
    "shape inference",
    "graph passes",
    "generated code",
]

WITHIN_TOLERANCE: frozenset[Status] = frozenset({"pass", "noise"})
CANDIDATE_WRONG: frozenset[Status] = frozenset({"mismatch", "crash", "timeout", "unstable"})
EXIT_STATUS: dict[Verdict, int] = {"pass": 0, "fail": 1, "error": 2}


def status_of(symptom: str | None) -> Status:
    """Return the row status for this symptom. No symptom means a flaky failure."""
    statuses: dict[str | None, Status] = {"crash": "crash", "timeout": "timeout", None: "unstable"}
    return statuses.get(symptom, "mismatch")


@dataclass
class Element:
    """One differing value. The numbers are text because JSON has no NaN or infinity."""

    index: list[int]
    baseline: str
    candidate: str

    @property
    def size(self) -> float:
        """Return the magnitude of the baseline's value."""
        return _magnitude(_as_number(self.baseline))

    @property
    def error(self) -> float:
        """Return the absolute difference between the candidate's value and the baseline's."""
        return _magnitude(_as_number(self.candidate) - _as_number(self.baseline))


def _as_number(text: str) -> complex:
    """Parse the text of an element, which may be a real number, a complex number or a boolean."""
    try:
        return complex(text)
    except ValueError:
        return text == "True"


def _magnitude(number: complex) -> float:
    # Unlike abs, this does not raise when the result overflows.
    return math.hypot(number.real, number.imag)


@dataclass
class Mismatch:
    """How one tensor differs."""

    tensor: str
    symptom: Symptom
    differing: int = 0
    total: int = 0
    worst: list[Element] = field(default_factory=list)
    # The least value that passes when used as both rtol and atol; None when no tolerance would.
    passing_tolerance: float | None = None
    # For a wrong shape or dtype: what each side gave.
    detail: str | None = None
    # The names of the two sides in `worst`, when they are not the row's baseline and candidate.
    sides: list[str] | None = None


@dataclass(frozen=True)
class ErrorSize:
    """How wrong the tensors of one kind are: the outputs, the gradients or the updated buffers."""

    # How many elements are out of tolerance, and how many of those are NaN or infinite on one side only.
    wrong: int = 0
    nans: int = 0
    # Over the elements that are finite on both sides.
    max_error: float = 0.0
    rms_error: float = 0.0
    # For a wrong shape or dtype: what each side gave.
    detail: str = ""


@dataclass
class SliceValue:
    id: int
    shape: list[int]
    dtype: str


@dataclass
class SliceOp:
    """One op of a failing slice. Ops are joined where an output id is another's input id."""

    op: str
    inputs: list[SliceValue]
    outputs: list[SliceValue]
    culprit: bool = False


@dataclass
class CallInput:
    name: str
    # -1 is a size that the compiler does not know.
    shape: list[int]
    dtype: str
    # A NumPy expression for its numbers. Empty when they come from a file.
    data: str = ""
    differentiable: bool = False


@dataclass
class PaddleCall:
    """`results = module.function(arguments)`. An argument is a name, a literal or a list of those."""

    results: list[str]
    function: str
    arguments: list[str]
    # The name of each argument.
    parameters: list[str]
    module: str = "_C_ops"
    # How many of the last arguments are passed by name. The functions of `_C_ops` take no keywords.
    keywords: int = 0


@dataclass
class Assertion:
    """How a block of Python runs a fault's calls on both sides, and which result it compares."""

    baseline: str
    candidate: str
    rtol: float
    atol: float
    # The place of the output to compare, or else the name of the input whose gradient is compared.
    output: int = 0
    gradient: str | None = None
    # Only the shape and the dtype are compared.
    form_only: bool = False
    passes: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    on_cpu: bool = False
    training: bool = False
    # The predictor first runs on other inputs.
    second_run: bool = False
    # The result is compared as float32, since NumPy has no bfloat16.
    as_float32: bool = False


@dataclass
class Code:
    """The failing ops of a one-file test."""

    inputs: list[CallInput]
    calls: list[PaddleCall]
    outputs: list[str] = field(default_factory=list)
    # Set only if the block of Python that is made from all this has failed in a fresh process.
    assertion: Assertion | None = None


@dataclass
class SliceIr:
    """The ops of a failing slice, before and after the compiler or its failing pass."""

    before: list[str]
    after: list[str]


@dataclass
class Fault:
    """A located fault. What is unknown is None."""

    op: str | None
    phase: Phase | None
    slice: list[str]
    layer: str | None = None
    source: str | None = None
    # Written as "pass" in results.json.
    guilty_pass: str | None = None
    repro: str | None = None
    symptom: Symptom | None = None
    # False when the search stopped early; `slice` is then the smallest failing one so far.
    minimal: bool = True
    # How many places in the model, or how many cases, have this same fault.
    occurrences: int = 1
    # The reason given by the known_failure entry that matches this fault.
    known_reason: str | None = None
    on_base: Literal["pass", "fail"] | None = None
    stage: Stage | None = None
    # A value of FLAGS_deny_cinn_ops under which the slice passes.
    deny_ops: str | None = None
    # The fused kernel that CINN's own accuracy check names.
    kernel: str | None = None
    mismatch: Mismatch | None = None
    # The exception or signal, for a crash or a hang.
    message: str | None = None
    graph: list[SliceOp] = field(default_factory=list)
    # IR, fusion groups and generated code, relative to the output folder.
    files: list[str] = field(default_factory=list)
    # `wrong_side` is set only if evidence shows it. `side_evidence` is a sentence that gives the evidence, or
    # says why there is none.
    wrong_side: Side | None = None
    side_evidence: str | None = None
    # In a model with several ranks, the rank that showed the fault.
    rank: int | None = None
    # Only the second input set shows the fault, and the model's own data does not.
    second_set: bool = False
    # In a row of cases: the smallest case that shows it, as lines of Paddle calls, and which case that is.
    case: list[str] = field(default_factory=list)
    case_label: str | None = None
    # The labels of all the cases that show it.
    case_labels: list[str] = field(default_factory=list)
    # The one-file test, relative to the output folder, and its Paddle calls.
    test: str | None = None
    code: Code | None = None
    # The greatest `passing_tolerance` among its places or cases.
    largest_error: float | None = None
    # For a crash: the stack and the end of the crash log.
    log_tail: str | None = None
    # The candidate's results varied from one run to the next, and the baseline's did not.
    unstable: bool = False
    # The fault showed in several cases together, and in none of them alone.
    in_a_pack: bool = False
    # For a case that was shrunk in size: where it starts to fail.
    edge: str | None = None
    # How many numbers the inputs of `case` hold.
    case_elements: int = 0
    # For a new fault: how its compiled code differs from the base's. Empty when it does not.
    code_diff: list[str] | None = None
    # The places in the change that belong to its op or pass, each as path:line.
    changed_in: list[str] = field(default_factory=list)
    # By case or place, and then by kind of tensor. `accept` stores these, to notice a fault that grows.
    sizes: dict[str, dict[str, ErrorSize]] = field(default_factory=dict)
    # The wrong tensor as the model's author knows it, such as "the gradient of the exponent".
    tensor: str | None = None
    ir: SliceIr | None = None
    # The training step whose weights and inputs show it, counted from 0. None outside a loss curve.
    step: int | None = None

    @property
    def paths(self) -> list[str]:
        """Return the paths of the fault's test, reproducer and other files."""
        return [path for path in (self.test, self.repro, *self.files) if path]

    def without_files(self) -> Fault:
        return replace(self, test=None, repro=None, files=[])


@dataclass
class NoiseEvidence:
    """The figures by which a result outside the tolerance was tolerated as noise."""

    tensors: int
    worst_tensor: str
    error_rms: float
    noise_rms: float
    # The largest ratio of an error to its noise, and the most that is allowed.
    ratio: float
    limit: float
    windows: int
    ops: int


@dataclass
class TensorError:
    """The error of one output, gradient or buffer. Both figures are multiples of its tolerance."""

    tensor: str
    # None where a NaN, a shape or an integer differs.
    error: float | None
    # Measured only for a tensor that is out of tolerance.
    noise: float | None = None


@dataclass
class SubgraphError:
    """The error of some ops that ran on the baseline's values, as a multiple of the tolerance."""

    # The places of its first and last op in the graph, counted from 0.
    first: int
    last: int
    # None for a crash, and where a NaN, a shape or an integer differs.
    error: float | None
    fails: bool = False


@dataclass
class LossCurve:
    """The loss at each step, with each side training on its own. None is a loss that is NaN or infinite."""

    baseline: list[float | None]
    candidate: list[float | None]
    # Counted from 0. None when every step that was checked is right.
    first_wrong_step: int | None = None
    # The run was stopped before the script finished training.
    stopped: bool = False


@dataclass
class Ratio:
    """A relative speed with its confidence interval. Above 1, the candidate is faster."""

    value: float
    low: float
    high: float


@dataclass
class Speed:
    baseline_ms: float | None = None
    candidate_ms: float | None = None
    relative: Ratio | None = None
    # The time for tracing, compiling and the first run.
    baseline_first_s: float | None = None
    candidate_first_s: float | None = None
    rounds: int = 0
    # The candidate pipeline on the base branch's Paddle.
    base_ms: float | None = None
    relative_to_base: Ratio | None = None
    compilations: int = 0
    recompilations: int = 0
    # One sentence for each gate that failed, starting with its config key.
    failed_gates: list[str] = field(default_factory=list)
    # How many processes took part in a step.
    ranks: int = 1
    # One sentence for each gate that was shown neither to hold nor to fail.
    unchecked_gates: list[str] = field(default_factory=list)
    # The base's candidate: its speed against the baseline, and its first call.
    base_relative: Ratio | None = None
    base_first_s: float | None = None
    # The sentences of the gates that the base fails too, and the keys of those that only the base fails.
    old_gates: list[str] = field(default_factory=list)
    fixed_gates: list[str] = field(default_factory=list)


# How the reason starts for cases that `skip` names.
SKIPPED = "skipped: "


@dataclass
class UnsupportedCases:
    """Cases that plain Paddle could not run for one reason. They neither pass nor fail."""

    reason: str
    count: int
    # The label of the first of these cases.
    example: str


@dataclass
class Series:
    """The cases that are drawn from one recipe and one seed, and numbered from 0."""

    drawn: int = 0
    judged: int = 0
    # How many cases run in eager mode, but are unsupported because the baseline fails on them.
    broken: int = 0


@dataclass
class CaseCounts:
    """What became of the cases of an `ops`, `generated` or `calls` model."""

    # All the model's cases, and this run's share of them. They differ in a shard.
    total: int = 0
    planned: int = 0
    passed: int = 0
    failed: int = 0
    set_aside: list[UnsupportedCases] = field(default_factory=list)
    # The verdict on each case that `explore --again` or a known failure names, by its label.
    again: dict[str, Verdict] = field(default_factory=dict)
    # What keeps the row from passing whatever its cases do, such as a missing pipeline or a bad line.
    halted: str | None = None
    # Each series by the part that its labels share, such as `lerp 0`.
    series: dict[str, Series] = field(default_factory=dict)
    # How many of `total` only this shard has, since its share of the code diff selected them.
    selected_here: int = 0

    @property
    def unsupported(self) -> int:
        """Return how many cases were unsupported, for all reasons together."""
        return sum(entry.count for entry in self.set_aside)

    @property
    def finished(self) -> int:
        """Return how many cases have an outcome: passed, failed or unsupported."""
        return self.passed + self.failed + self.unsupported


@dataclass
class ModelResult:
    """One row: a model at one input shape."""

    name: str
    status: Status
    # The configured name; `name` adds a suffix when the model has several rows.
    model: str | None = None
    # Every fault matched a known_failure entry, and the rest of the model passed.
    known: bool = False
    on_base: Literal["pass", "fail"] | None = None
    max_abs_error: float | None = None
    max_rel_error: float | None = None
    probes: int = 0
    first_failing_op: Fault | None = None
    other_faults: list[Fault] = field(default_factory=list)
    mode: Mode | None = None
    baseline: str | None = None
    candidate: str | None = None
    input_shapes: list[list[int]] = field(default_factory=list)
    # How many tensors were compared; None when the row does not say.
    tensors: int | None = None
    # CINN kernels, or a CPU pipeline's rewrites; 0 means that it found nothing to change.
    rewrites: int | None = None
    # The share of the model's weight tensors that reached a compared graph.
    compiled_share: float | None = None
    mismatch: Mismatch | None = None
    noise: NoiseEvidence | None = None
    speed: Speed | None = None
    # Why the row is not a pass, and what to do about it.
    message: str | None = None
    log_tail: str | None = None
    # Whole sentences that the reader should see, such as "dropout used recorded draws".
    notes: list[str] = field(default_factory=list)
    # The known_failure entries that no fault matched any more.
    fixed_known_failures: list[str] = field(default_factory=list)
    # The status under --base-python. `run` fills it for failures, `gate` for every row.
    base_status: Status | None = None
    seconds: float = 0.0
    cases: CaseCounts | None = None
    # The worst finite element's error as a share of what the tolerance allows it. Above 1 it is outside.
    tolerance_used: float | None = None
    # The faults that the base's Paddle has in this row, and this one does not.
    mended: list[Fault] = field(default_factory=list)
    # The outcome of each check, by its name.
    checks: dict[str, Outcome] = field(default_factory=dict)
    # This row's part of the run's `base_diff`.
    base_diff: BaseDiff | None = None
    # The digest of the file that lists what the model read. A row without it is never reused.
    reads: str | None = None
    # The row's error on the base's Paddle, and the symptom that it has there.
    base_max_abs_error: float | None = None
    base_symptom: Symptom | None = None
    # What the full report plots: the tensors in layer order, and the subgraphs in graph order.
    tensor_errors: list[TensorError] = field(default_factory=list)
    subgraph_errors: list[SubgraphError] = field(default_factory=list)
    loss_curve: LossCurve | None = None

    @property
    def faults(self) -> list[Fault]:
        return [self.first_failing_op, *self.other_faults] if self.first_failing_op else []

    def with_faults(self, faults: list[Fault]) -> ModelResult:
        return replace(self, first_failing_op=faults[0] if faults else None, other_faults=faults[1:])

    @property
    def compared_something(self) -> bool:
        """Return whether any tensor was compared.

        Another program may write a row without `tensors`. A measured error then counts as proof.
        """
        return self.max_abs_error is not None if self.tensors is None else self.tensors > 0

    @property
    def verdict(self) -> Verdict:
        """Return the row's verdict. Another program may have written the row, so its status is not enough."""
        if self.speed and self.speed.failed_gates:
            return "fail"
        is_wrong = self.status in CANDIDATE_WRONG
        if is_wrong and not (self.known and self.faults):
            return "fail"
        if "unresolved" in self.checks.values():
            return "error"
        agrees = self.status in WITHIN_TOLERANCE and "failed" not in self.checks.values()
        return "pass" if is_wrong or (agrees and self.compared_something) else "error"


@dataclass
class Environment:
    """The Paddle that ran. Everything is None when it could not be imported."""

    paddle: str | None = None
    commit: str | None = None
    device: str | None = None
    device_name: str | None = None
    cinn: bool | None = None
    cuda: str | None = None
    python: str | None = None
    # A digest of Paddle's files. In results of earlier releases it has 16 digits, and depends on file times.
    build: str | None = None

    @property
    def content_digest(self) -> str | None:
        """Return `build` if it is equal for two installations of one build."""
        return None if len(self.build or "") == 16 else self.build


@dataclass
class RuleCoverage:
    """The ops with a forward or backward decomposition rule, and how many were in a compared graph."""

    total: int
    covered: int
    missing: list[str]


@dataclass
class ChangedOp:
    op: str
    covered: bool
    # False when only the code diff found the op, and the change's text does not name it.
    named: bool = True


@dataclass
class ScheduleCoverage:
    """The regimes of CINN's schedules, and how many had a case that was compared."""

    total: int
    covered: int
    missing: list[str]


@dataclass
class Coverage:
    # None when the Paddle under test does not say which ops have a rule.
    rules: RuleCoverage | None = None
    # The ops that the change touches; None when no change was given.
    changed: list[ChangedOp] | None = None
    # The parts of the compiler that the change touches; None when no change was given.
    areas: list[str] | None = None
    # None when no schedule case was due.
    schedules: ScheduleCoverage | None = None
    # How many cases `ops: changed` added for the areas, by kind.
    added: dict[str, int] = field(default_factory=dict)


@dataclass
class CodeChange:
    """An op, or a row, whose compiled code is not the base's."""

    name: str
    programs: int
    # The smallest of those programs: its label, its size on the base and here, and the start of its diff.
    example: str
    before: int
    after: int
    unit: Literal["ops", "kernels"]
    diff: list[str]


@dataclass
class BaseDiff:
    """The compiled code and the results of cases and rows, against the base's Paddle. It decides nothing."""

    compared: int = 0
    code_changed: int = 0
    results_changed: int = 0
    # The ops whose code changed.
    ops: list[str] = field(default_factory=list)
    file: str | None = None
    # The programs whose code differs even between two compiles by one Paddle.
    unknown: int = 0
    # The ops and rows whose results changed in any bit.
    results_changed_in: list[str] = field(default_factory=list)
    # How many of the compared programs are rows, and the pipelines that compiled them all.
    rows: int = 0
    pipelines: list[str] = field(default_factory=list)
    changes: list[CodeChange] = field(default_factory=list)
    # How many of the compared programs are packs of cases.
    packs: int = 0


@dataclass
class Results:
    """A whole run. The file also holds `schema` and `verdict`; the verdict is always worked out again."""

    models: list[ModelResult]
    environment: Environment = field(default_factory=Environment)
    base_environment: Environment | None = None
    # The run is a shard, a subset or a run with overrides. It is never published as a pass.
    partial: bool = False
    # "K/N", for a shard.
    shard: str | None = None
    # The configured names of the models that all shards together were asked to run.
    selected: list[str] = field(default_factory=list)
    # The options that departed from the config: models, rtol, atol, deny_ops.
    overrides: dict[str, str] = field(default_factory=dict)
    config_digest: str | None = None
    # The values that the workflow passed with --origin, such as the head that the run measured.
    origin: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0
    coverage: Coverage | None = None
    # The same digest as `config_digest`, but without the known failures and `skip`.
    measuring_digest: str | None = None
    # The digests of the files that the selected models name, by the first row of each model.
    file_digests: dict[str, str] = field(default_factory=dict)
    # None if there was no base Paddle, or if it could compile nothing.
    base_diff: BaseDiff | None = None

    @property
    def measured(self) -> list[ModelResult]:
        """Return the rows that were not skipped. A skipped row does not affect the verdict."""
        return [row for row in self.models if row.status != "skipped"]

    @property
    def verdict(self) -> Verdict:
        """Return `fail` if a measured row fails, `pass` if there are some and all pass, or else `error`."""
        verdicts = {row.verdict for row in self.measured}
        if "fail" in verdicts:
            return "fail"
        return "pass" if verdicts == {"pass"} else "error"
