"""The *comparison* of one call of a graph: whether the two sides agree and, if not, where to search."""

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
    "Give it inputs or weights on which it is numerically stable."
)
NO_GRADIENT = (
    "Nothing could be compared in the backward pass: every gradient is NaN or lost in noise. "
    "Give the model other inputs or weights, or use mode: eval."
)


@dataclass(frozen=True)
class EagerReference:
    """The results of the model itself. Without them, a fault that both replays share would go unseen."""

    tensors: Mapping[str, Array] = field(default_factory=dict)
    # Whether gradients were taken too. If so, a missing gradient is one that the model does not define.
    has_gradients: bool = False
    # A difference from these tensors is the candidate's fault, and not a reason to distrust the baseline.
    replaces_baseline: bool = False


@dataclass
class Evidence:
    """Says for each tensor, by name, whether it held numbers on which agreement proves something."""

    floats: dict[str, bool] = field(default_factory=dict)
    integers: dict[str, bool] = field(default_factory=dict)
    gradients: dict[str, bool] = field(default_factory=dict)
    # The tensors that were empty, all NaN or lost in noise.
    uncompared: list[str] = field(default_factory=list)
    lost_in_noise: bool = False


def evidence_in(
    reads: Mapping[str, Reading], baseline: Mapping[str, Array], lost_in_noise: Collection[str] = ()
) -> Evidence:
    """Record, for each of the baseline's tensors, whether agreement on its numbers proves something."""
    found = Evidence(lost_in_noise=bool(lost_in_noise))
    has_outputs = any(read.role == "output" for read in reads.values())
    for name in (name for name in reads if name in baseline):
        array = baseline[name]
        role = reads[name].role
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
    """Return the baseline's tensors that are finite on the first input set but not on the second.

    They show that the second input set is not valid for the program.
    """
    shared = (name for name in second_set if name in first_set)
    return [name for name in shared if not all_finite(second_set[name]) and all_finite(first_set[name])]


def lack_of_evidence(held: Sequence[Evidence]) -> str | None:
    """Return why agreement on these calls proves nothing, or None if it proves something."""
    floats = [signal for found in held for signal in found.floats.values()]
    gradients = [signal for found in held for signal in found.gradients.values()]
    if not any(floats or [bool(found.integers) for found in held]):
        return LOST_IN_NOISE if any(found.lost_in_noise for found in held) else NOTHING_COMPARED
    return NO_GRADIENT if gradients and not any(gradients) else None


@dataclass(frozen=True)
class Comparison:
    """The result of comparing one call. To pass, a row also needs evidence from one of its input sets."""

    status: Status
    tensors: Sequence[TensorComparison] = ()
    compile_stats: CompileStats = field(default_factory=CompileStats)
    noise: NoiseEvidence | None = None
    message: str | None = None
    failure: Failure | None = None
    # The nodes among which a search starts, and the failure that the search must keep.
    suspects: Sequence[int] = ()
    probe: Probe | None = None
    evidence: Evidence = field(default_factory=Evidence)
    notes: Sequence[str] = ()
    # How the replay differs from the eager reference, which takes the baseline's place in the mismatch.
    reference_mismatch: Mismatch | None = None
    # For each tensor that was tolerated as noise: its error as a multiple of that noise.
    noise_ratios: Mapping[str, float] = field(default_factory=dict)
    # The sides drew different random numbers in an op, so the graph was compared without that op.
    skipped_random_ops: bool = False
    # For an error: there is no usable reference for this program, whatever the candidate does.
    by_reference: bool = False
    # For a mismatch: a digest of both sides' results. Two Paddles that give the same bits have the same
    # digest.
    digest: str | None = None
    # The further checks that this graph needed, each with its own status.
    further: Sequence[tuple[Literal["windows", "hidden_floats"], Status]] = ()


def error(what: str, failure: Failure, by_reference: bool = False) -> Comparison:
    """Return a comparison that could not be made, with `what` and the failure as its message."""
    return Comparison(
        "error", message=f"{what}: {failure.message}", failure=failure, by_reference=by_reference
    )


def fault_in(nodes: Sequence[int], probe: Probe, message: str) -> Comparison:
    """Return the comparison for a part of the graph that fails, although the whole graph does not."""
    message += f" {probe.failure.message}" if probe.failure else ""
    return Comparison(
        status_of(probe.symptom), message=message, failure=probe.failure, suspects=nodes, probe=probe
    )
