"""The *comparison* on one call of a graph: whether the two sides agree, and where to search if they do not."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ..arrays import Array, all_finite, has_number, has_signal, is_float
from ..graphs.subgraphs import Reading
from ..results import Mismatch, NoiseEvidence, Status, status_of
from .probe import Probe
from .runs import CompileStats, Failure
from .tensors import TensorComparison

NOTHING_COMPARED = (
    "Nothing could be compared: the model has no outputs, or the baseline's are empty, NaN or zero. "
    "Give it inputs and weights that produce numbers."
)
LOST_IN_NOISE = (
    "Nothing could be compared: the model magnifies rounding until it is as large as the outputs. "
    "Give it tamer inputs or weights."
)
NO_GRADIENT = (
    "Nothing could be compared in the backward pass: every gradient is NaN or lost in noise. "
    "Give the model other inputs or weights, or use mode: eval."
)


@dataclass(frozen=True)
class EagerReference:
    """What the model itself gave. A fault that both replays share would otherwise cancel out."""

    tensors: Mapping[str, Array] = field(default_factory=dict)
    # Whether gradients were taken too, so that one which is not there is not defined.
    has_gradients: bool = False
    # A disagreement with it is the candidate's fault, and not a reason to distrust the baseline.
    is_the_reference: bool = False


@dataclass
class Evidence:
    """By name, whether each tensor held anything on which agreement means something."""

    floats: dict[str, bool] = field(default_factory=dict)
    integers: dict[str, bool] = field(default_factory=dict)
    gradients: dict[str, bool] = field(default_factory=dict)
    # Those that were empty, all NaN or lost in noise.
    uncompared: list[str] = field(default_factory=list)
    lost_in_noise: bool = False


def evidence_in(
    reads: Mapping[str, Reading], baseline: Mapping[str, Array], lost_in_noise: Collection[str] = ()
) -> Evidence:
    found = Evidence(lost_in_noise=bool(lost_in_noise))
    has_outputs = any(read.role == "output" for read in reads.values())
    for name in (name for name in reads if name in baseline):
        array, role = baseline[name], reads[name].role
        signal = name not in lost_in_noise and has_signal(array)
        if not signal and (name in lost_in_noise or not has_number(array)):
            found.uncompared.append(name)
        if not array.size or (role == "updated" and has_outputs):
            continue
        if role == "gradient":
            # Zero is the right gradient of ops such as floor. The windows check the ops behind such an op.
            found.gradients[name] = name not in found.uncompared
        elif is_float(array):
            found.floats[name] = signal
        else:
            found.integers[name] = True
    return found


def no_longer_finite(first_set: Mapping[str, Array], second_set: Mapping[str, Array]) -> list[str]:
    """Name the baseline's tensors which show that the second input set is outside what the program takes."""
    shared = (name for name in second_set if name in first_set)
    return [name for name in shared if not all_finite(second_set[name]) and all_finite(first_set[name])]


def lack_of_evidence(held: Sequence[Evidence]) -> str | None:
    """Say why agreement on these calls proves nothing, if it does not."""
    floats = [signal for found in held for signal in found.floats.values()]
    gradients = [signal for found in held for signal in found.gradients.values()]
    if not any(floats or [bool(found.integers) for found in held]):
        return LOST_IN_NOISE if any(found.lost_in_noise for found in held) else NOTHING_COMPARED
    return NO_GRADIENT if gradients and not any(gradients) else None


@dataclass(frozen=True)
class Comparison:
    """Agreement alone is no pass: a row also needs evidence, on one input set or the other."""

    status: Status
    tensors: Sequence[TensorComparison] = ()
    compile_stats: CompileStats = field(default_factory=CompileStats)
    noise: NoiseEvidence | None = None
    message: str | None = None
    failure: Failure | None = None
    # Where a search should start, and what it should hold on to.
    suspects: Sequence[int] = ()
    probe: Probe | None = None
    evidence: Evidence = field(default_factory=Evidence)
    notes: Sequence[str] = ()
    # How the replay differs from the original, which stands in the baseline's place.
    reference_mismatch: Mismatch | None = None
    # For each tensor that noise tolerated: its error as a multiple of that noise.
    noise_ratios: Mapping[str, float] = field(default_factory=dict)
    # The sides drew different random numbers in an op, so the graph was compared without that op.
    skipped_random_ops: bool = False
    # For an error: the reference cannot judge this program, whatever the candidate does.
    by_reference: bool = False
    # For a mismatch: equal for two Paddles that give the same bits on both sides.
    digest: str | None = None
    # The further checks that this graph needed, each with its own status.
    further: Sequence[tuple[Literal["windows", "hidden_floats"], Status]] = ()


def error(what: str, failure: Failure, by_reference: bool = False) -> Comparison:
    return Comparison(
        "error", message=f"{what}: {failure.message}", failure=failure, by_reference=by_reference
    )


def fault_in(nodes: Sequence[int], probe: Probe, message: str) -> Comparison:
    """For a part of the graph that fails, although the whole does not."""
    message += f" {probe.failure.message}" if probe.failure else ""
    return Comparison(
        status_of(probe.symptom), message=message, failure=probe.failure, suspects=nodes, probe=probe
    )
