"""The verdict on a graph: only positive evidence passes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from .arrays import Array, same_bits
from .compare import DEFAULT_TOLERANCES, Comparison, Tolerance, compare_all
from .cut import Piece
from .noise import NOISE_LIMIT, NoiseRatio
from .probe import Probe, Prober, Rules
from .results import NoiseEvidence, Status
from .runs import Engagement, Failure, Run
from .shrink import shrink

# The small windows are sharp, because little noise builds up in them. The large ones hold long patterns.
WINDOW_SIZES = (8, 24)
# A healthy forward pass uses less than this share of the default tolerance.
SUSPICIOUS_SHARE = 0.01


@dataclass
class Judgement:
    status: Status
    comparisons: list[Comparison] = field(default_factory=list)
    engagement: Engagement = field(default_factory=Engagement)
    noise: NoiseEvidence | None = None
    message: str | None = None
    failure: Failure | None = None
    # Where a search should start, and what it should hold on to.
    suspects: Sequence[int] = ()
    evidence: Probe | None = None


def judge_whole(prober: Prober, reference: Mapping[str, Array]) -> Judgement:
    """`reference` holds the original model's outputs: a bug that both replays share would cancel out."""
    piece = prober.cutter.whole()
    baseline = prober.runner.run_baseline(piece)
    if baseline.failure:
        return _error("The baseline could not run", baseline.failure)
    if baseline.engagement.cinn_kernels or not baseline.engagement.switched_on:
        return Judgement("error", message="The baseline did not run as configured, so it is no baseline.")

    replayed = {name: baseline.tensors[name] for name in reference if name in baseline.tensors}
    check = prober.weigh(piece, replayed, reference, prober.rules)
    if check.mismatches:
        message = (
            f"The baseline disagrees with the original model on {check.mismatches[0].tensor}, so it cannot "
            "judge the candidate. Check the model for Python state or side effects, or use baseline: static."
        )
        return Judgement("error", message=message)
    rules = replace(prober.rules, exact_integers=True, by_element=False)
    return _judge(prober, piece, prober.cutter.nodes, baseline, rules)


def judge_rest(prober: Prober, nodes: Sequence[int]) -> Judgement:
    """Judges a graph with some nodes bypassed: their results come from the baseline."""
    piece = prober.cutter.cut(nodes)
    prober.count += 1
    baseline = prober.runner.run_baseline(piece)
    if baseline.failure:
        return _error("The baseline could not run", baseline.failure)
    return _judge(prober, piece, nodes, baseline, replace(prober.rules, by_element=False))


def _judge(prober: Prober, piece: Piece, nodes: Sequence[int], baseline: Run, rules: Rules) -> Judgement:
    candidate = prober.runner.run_candidate(piece, prober.candidate, twice=True)
    if candidate.failure:
        judgement = _judge_failure(prober, piece, candidate.failure)
    elif not candidate.engagement.switched_on:
        message = f"Paddle did not switch {prober.candidate.name} on, so plain kernels ran on both sides."
        return Judgement("not_compiled", message=message)
    else:
        judgement = _judge_tensors(prober, piece, nodes, baseline, candidate, rules)
        judgement.engagement = candidate.engagement

    if judgement.evidence and not judgement.suspects:
        judgement.suspects = nodes
        if failure := prober.control_failure(piece, baseline, prober.candidate, rules):
            return _error("The exported model fails even with every pass off", failure)
    return judgement


def _judge_failure(prober: Prober, piece: Piece, failure: Failure) -> Judgement:
    if failure.kind == "unavailable":
        return Judgement("not_compiled", message=failure.message, failure=failure)
    if not failure.blames_pipeline:
        return _error("The candidate could not be judged", failure)
    evidence = Probe("bad", failure=failure)
    again = prober.runner.run_candidate(piece, prober.candidate, twice=True).failure
    if again is None:
        message = f"The candidate failed once and then ran. The failure: {failure.message}"
        return Judgement("unstable", message=message, failure=failure)
    if not again.blames_pipeline:
        return _error("The candidate could not be judged", again)
    status: Status = "timeout" if failure.kind == "timeout" else "crash"
    return Judgement(status, message=failure.message, failure=failure, evidence=evidence)


def _judge_tensors(
    prober: Prober, piece: Piece, nodes: Sequence[int], baseline: Run, candidate: Run, rules: Rules
) -> Judgement:
    weighing = prober.weigh_run(piece, baseline, candidate, rules)
    comparisons = weighing.comparisons
    # Gradients alone are no evidence: an unused weight has a zero gradient whatever the outputs are.
    outputs = {prober.cutter.graph.name(value) for value in piece.outputs}
    telling = outputs or set(baseline.tensors) - prober.cutter.gradient_names(piece)
    if not any(c.informative and c.tensor in telling for c in comparisons):
        message = (
            "Nothing could be compared: the model has no outputs, or the baseline's are empty or all NaN. "
            "Give it inputs and weights that produce numbers."
        )
        return Judgement("error", message=message)
    evidence = Probe("bad", mismatch=weighing.mismatches[0]) if weighing.mismatches else None
    if name := _unsteady_tensor(prober, piece, baseline, candidate):
        message = f"The candidate gave two different results for {name}, while the baseline repeated itself."
        return Judgement("unstable", comparisons, message=message, evidence=evidence)
    if evidence:
        return Judgement("mismatch", comparisons, evidence=evidence)
    if weighing.excused:
        return _judge_windows(prober, nodes, comparisons, weighing.excused)
    moved = [c.tensor for c in comparisons if c.tensor in outputs and c.max_abs_error]
    if damped := _damped_fault(prober, piece, nodes, moved, baseline, candidate):
        message = "The outputs are within tolerance, but only because the model damps a wrong op."
        return Judgement(
            "mismatch", comparisons, message=message, suspects=damped, evidence=prober.probe(damped)
        )
    return Judgement("pass", comparisons)


def _damped_fault(
    prober: Prober, piece: Piece, nodes: Sequence[int], outputs: list[str], baseline: Run, candidate: Run
) -> tuple[int, ...]:
    """When outputs pass but are further off than rounding explains, finds the ops that they are off by.

    Returns those ops if they are themselves out of tolerance. A raised tolerance opts out.
    """
    rules = prober.rules
    pairs = [(tolerance, DEFAULT_TOLERANCES[dtype]) for dtype, tolerance in rules.tolerances.items()]
    if not rules.noise or any(used.rtol > usual.rtol or used.atol > usual.atol for used, usual in pairs):
        return ()
    finer = {
        dtype: Tolerance(tolerance.rtol * SUSPICIOUS_SHARE, tolerance.atol * SUSPICIOUS_SHARE)
        for dtype, tolerance in rules.tolerances.items()
    }
    fine = Prober(prober.runner, prober.cutter, prober.candidate, replace(rules, tolerances=finer))
    sides = [{name: run.tensors[name] for name in outputs} for run in (baseline, candidate)]
    if not fine.weigh(piece, sides[0], sides[1], fine.rules).mismatches:
        return ()

    def is_off(chosen: Sequence[int]) -> bool:
        return fine.probe_piece(prober.cutter.cut(chosen).forward_only()).kind == "mismatch"

    found = shrink(prober.cutter, nodes, is_off).nodes
    prober.count += fine.count
    return found if prober.probe(found).kind == "mismatch" else ()


def _unsteady_tensor(prober: Prober, piece: Piece, baseline: Run, candidate: Run) -> str | None:
    first = {name: candidate.tensors[name] for name in candidate.varied}
    varied = [c.tensor for c in compare_all(first, candidate.varied, prober.rules.tolerances) if c.mismatch]
    if not varied:
        return None
    again = prober.runner.run_baseline(piece).tensors
    steady = (n for n in varied if n in again and same_bits(baseline.tensors[n], again[n]))
    return next(steady, None)


def windows(nodes: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Overlapping runs of nodes, such that any run of half a window lies whole in one."""
    for size in WINDOW_SIZES:
        last = max(0, len(nodes) - size)
        for start in (*range(0, last, size // 2), last):
            yield tuple(nodes[start : start + size])


def _judge_windows(
    prober: Prober, nodes: Sequence[int], comparisons: list[Comparison], excused: list[NoiseRatio]
) -> Judgement:
    """Noise can hide a real fault, so every op must also pass where little noise has built up."""
    uncovered = set(nodes)
    passed = 0
    failure = None
    for window in dict.fromkeys(windows(nodes)):
        probe = prober.probe(window)
        if probe.kind == "mismatch":
            message = (
                "The whole model is within its own noise, but a part of it, fed the same inputs, is not."
            )
            return Judgement("mismatch", comparisons, message=message, suspects=window, evidence=probe)
        if probe.outcome == "good":
            uncovered.difference_update(window)
            passed += 1
        failure = probe.failure or failure
    if uncovered or not passed:
        message = (
            f"The error is of the size of the model's noise, but {len(uncovered)} of its ops could not be "
            "checked on their own, so a fault may hide in it. Raise its tolerance if the error is acceptable."
        )
        return Judgement("error", comparisons, message=message, failure=failure)
    worst = max(excused, key=lambda found: found.ratio)
    evidence = NoiseEvidence(
        len(excused),
        worst.tensor,
        worst.error_rms,
        worst.noise_rms,
        worst.ratio,
        NOISE_LIMIT,
        passed,
        len(nodes),
    )
    return Judgement("noise", comparisons, noise=evidence)


def _error(what: str, failure: Failure) -> Judgement:
    return Judgement("error", message=f"{what}: {failure.message}", failure=failure)
