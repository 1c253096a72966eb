"""Finds which side of a located fault is wrong, if evidence shows it. The baseline has faults too."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..arrays import Array, nan_count, widen
from ..compare.half import PRECISION_LIMIT, precision_ratio
from ..compare.probe import Prober
from ..compare.tensors import Tolerance, compare_tensors, tolerance_for
from ..graphs.half_paths import half_paths
from ..graphs.made_up_data import output_gradient
from ..graphs.subgraphs import Subgraph, readings
from ..results import Mismatch, Side
from .locate import Located

# The step of a finite difference in float64, relative to the element.
STEP = 1e-6
# A side's gradient counts as right if its distance from the finite difference is at most this share of the
# other side's distance.
NEARER = 0.05
LOGIC_DIFFERS = "The two differ in {} too, so the cause is their logic and not lost precision."


@dataclass(frozen=True)
class SideEvidence:
    wrong: Side | None = None
    sentence: str | None = None


def wrong_side(
    prober: Prober, located: Located, failing_pass: str | None, eager_agrees: bool = False
) -> SideEvidence:
    """Return which side is wrong, and the evidence.

    `eager_agrees` says that the baseline gave what the model gives in eager mode, on these inputs.
    """
    evidence = _evidence(prober, located, failing_pass)
    if evidence.wrong or not eager_agrees:
        return evidence
    # Eager mode uses the baseline's kernels, and so shares their faults. It shows only which side changed the
    # result.
    return SideEvidence(
        None, f"Eager mode agrees with the baseline, so {prober.candidate.name} has changed the result."
    )


def _evidence(prober: Prober, located: Located, failing_pass: str | None) -> SideEvidence:
    """Find the wrong side from the way the fault shows, or else from a more exact computation."""
    if located.probe.failure:
        return SideEvidence("candidate", "The baseline runs the same ops on the same inputs.")
    if located.fault.unstable:
        return SideEvidence(
            "candidate", "The candidate's results vary between runs, and the baseline's do not."
        )
    if failing_pass:
        return SideEvidence(
            "candidate", f"With only the passes before {failing_pass}, it agrees with the baseline."
        )
    mismatch = located.probe.mismatch
    subgraph = prober.extractor.cut(located.nodes)
    if (
        not mismatch
        or not mismatch.worst
        or mismatch.tensor not in readings(prober.extractor.graph, subgraph)
    ):
        return SideEvidence()
    if path := half_paths(prober.extractor, subgraph).get(mismatch.tensor):
        return _by_float32(prober, subgraph, mismatch.tensor, str(path.dtype))
    return _by_finite_differences(prober, subgraph, mismatch) or _by_double_precision(
        prober, subgraph, mismatch.tensor
    )


def _by_float32(prober: Prober, subgraph: Subgraph, name: str, half: str) -> SideEvidence:
    """Blame the candidate if the sides agree in float32, and only the candidate is far from that result.

    The reference runs the baseline's kernels, so it shares their faults and cannot say whose logic is wrong.
    """
    runs = (prober.runner.run_baseline(subgraph), prober.runner.run_candidate(subgraph, prober.candidate))
    baseline, candidate = (run.tensors.get(name) for run in runs)
    reference = prober.noise_check.reference(subgraph).get(name)
    if baseline is None or candidate is None or reference is None or reference.shape != baseline.shape:
        return SideEvidence()
    other = prober.runner.widened_to("float32").run_candidate(subgraph, prober.candidate).tensors.get(name)
    if other is None:
        return SideEvidence()
    tolerance = tolerance_for(reference, prober.rules.tolerances)
    if compare_tensors(name, reference, other, tolerance, detailed=False).mismatch:
        return SideEvidence(None, LOGIC_DIFFERS.format("float32"))
    if nan_count(candidate) > nan_count(baseline) == nan_count(reference):
        return SideEvidence("candidate", "In float32 the same ops give numbers, as the baseline does.")
    ratio = precision_ratio(baseline, candidate, reference, half)
    if ratio > PRECISION_LIMIT:
        times = "far" if math.isinf(ratio) else f"{ratio:,.0f} times"
        return SideEvidence("candidate", f"The candidate is {times} further from float32 than the baseline.")
    return SideEvidence()


def _by_double_precision(prober: Prober, subgraph: Subgraph, name: str) -> SideEvidence:
    """Run both sides in float64. If they agree there, blame the side that alone is far from that result."""
    narrow = prober.runner
    wide = prober.runner.widened_to("float64")
    runs = [
        run.tensors.get(name)
        for runner in (narrow, wide)
        for run in (runner.run_baseline(subgraph), runner.run_candidate(subgraph, prober.candidate))
    ]
    baseline, candidate, exact, other = runs
    if (
        baseline is None
        or candidate is None
        or exact is None
        or other is None
        or exact.dtype == baseline.dtype
    ):
        return SideEvidence()
    # The float32 result sizes the tolerance too, because a result that cancels in float64 would leave none.
    usual = tolerance_for(baseline, prober.rules.tolerances)
    tolerance = Tolerance(usual.rtol, usual.atol * max(usual.unit(baseline), usual.unit(exact)), scaled=False)

    def is_off(array: Array) -> bool:
        """Return whether the array is out of tolerance of the baseline's float64 result."""
        return compare_tensors(name, exact, widen(array), tolerance, detailed=False).mismatch is not None

    if is_off(other):
        return SideEvidence(None, LOGIC_DIFFERS.format("float64"))
    if is_off(baseline) == is_off(candidate):
        return SideEvidence(
            None, "The two agree in float64, so precision was lost, but not by one side alone."
        )
    wrong: Side = "baseline" if is_off(baseline) else "candidate"
    return SideEvidence(wrong, f"The two agree in float64, and only the {wrong} is far from that result.")


def _by_finite_differences(prober: Prober, subgraph: Subgraph, mismatch: Mismatch) -> SideEvidence | None:
    """Blame the side whose gradient disagrees with finite differences, or return None if that is unclear."""
    read = readings(prober.extractor.graph, subgraph)[mismatch.tensor]
    if read.role != "gradient" or (fed := prober.runner.read(read.value)) is None or fed.dtype.kind != "f":
        return None
    for element in mismatch.worst:
        slope = _slope(prober, subgraph, read.value, widen(fed), tuple(element.index))
        if slope is None:
            continue
        sides: dict[Side, float] = {
            "baseline": float(element.baseline),
            "candidate": float(element.candidate),
        }
        gaps = {side: abs(value - slope) if np.isfinite(value) else np.inf for side, value in sides.items()}
        right, wrong = sorted(gaps, key=gaps.__getitem__)
        if gaps[right] <= NEARER * min(gaps[wrong], abs(slope) + 0.01):
            found = f"Finite differences give {slope:.5g} at {element.index}"
            return SideEvidence(wrong, f"{found}, as the {right} does. The {wrong} gives {sides[wrong]:.5g}.")
    return None


def _slope(
    prober: Prober, subgraph: Subgraph, value: int, fed: Array, index: tuple[int, ...]
) -> float | None:
    """Return the derivative of the outputs, weighted by their gradients. Return None at a kink."""
    graph = prober.extractor.graph
    runner = prober.runner.widened_to("float64")
    if not np.isfinite(fed[index]):
        return None
    step = STEP * max(1e-3, abs(float(fed[index])))
    runs = []
    for move in (-step, 0.0, step):
        moved = fed.copy()
        moved[index] += move
        runs.append(runner.run_baseline(subgraph.forward_only(), given={value: moved}).tensors)
    slopes = np.zeros(2)
    for output in (output for output in subgraph.outputs if graph.values[output].differentiable):
        results = [run.get(graph.name(output)) for run in runs]
        before, here, after = results
        if before is None or here is None or after is None or not before.shape == here.shape == after.shape:
            return None
        weights = output_gradient(runner.seed, output, list(here.shape), "float64")
        with np.errstate(all="ignore"):
            for side, change in enumerate((here - before, after - here)):
                slopes[side] += np.sum(weights * np.real(change), where=np.isfinite(here)) / step
    # At the edge of an op's domain only one side has a slope.
    finite = slopes[np.isfinite(slopes)]
    if not finite.size or not np.isclose(finite[0], finite[-1], rtol=1e-3, atol=1e-5):
        return None
    return float(finite.mean())
