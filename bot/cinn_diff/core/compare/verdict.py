"""Decides the verdict on one call of a graph.

The comparison comes from the whole, untouched graph, because reading intermediate values stops the fusions
under test.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from ..arrays import digest_of, has_number, has_signal, is_float, same_bits
from ..graphs.discrete import hiding_nodes
from ..graphs.half_paths import has_half_precision
from ..graphs.subgraphs import Subgraph, readings
from ..results import WITHIN_TOLERANCE, Mismatch, NoiseEvidence, status_of
from .agreement import Agreement, Rules
from .comparison import NOTHING_COMPARED, error, evidence_in, fault_in
from .comparison import Comparison as Comparison
from .comparison import EagerReference as EagerReference
from .noise import NOISE_LIMIT
from .probe import Probe, Prober
from .runs import Failure, Run
from .shrink import shrink
from .tensors import TensorComparison, Tolerance, compare_all
from .windows import check_windows

# A healthy forward pass uses less than this share of the default tolerance.
SUSPICIOUS_SHARE = 0.01
# A gradient that uses more than this share may hold the damped error of a wrong op, so each op runs alone.
SUSPICIOUS_GRADIENT_SHARE = 0.05
NO_BASELINE = "The baseline did not run as configured, so its results cannot serve as the reference."
PROOF_REUSED = (
    "A proof was reused: an earlier run on this runner gave the same results on both sides, bit for bit, "
    "and passed its windows."
)
CANCELLED = (
    "Some tensors hold only the rounding error of a cancellation, as float64 shows. They were compared at "
    "the tolerance of the numbers around them."
)


def compare_whole(prober: Prober, baseline: Run) -> Comparison:
    """Compare the candidate with a run of the baseline that was validated."""
    return _compare_sides(
        prober, prober.extractor.whole(), prober.extractor.nodes, baseline, prober.whole.candidate()
    )


def compare_rest(prober: Prober, nodes: Sequence[int]) -> Comparison:
    """Compare only these nodes of the graph. The results of the other nodes come from the baseline."""
    subgraph = prober.extractor.cut(nodes)
    baseline = prober.runner.run_baseline(subgraph)
    if baseline.failure:
        return error("The baseline could not run", baseline.failure, by_reference=True)
    candidate = prober.run_candidate(subgraph, twice=True)
    return _compare_sides(prober, subgraph, nodes, baseline, candidate)


def compare_alone(prober: Prober, nodes: Sequence[int], with_gradients: bool) -> Comparison:
    """Compare each of these nodes alone. The graph's other results are not looked at."""
    subgraphs = (prober.extractor.cut([node]) for node in nodes)
    by_subgraph = {
        subgraph if with_gradients else subgraph.forward_only(): node
        for subgraph, node in zip(subgraphs, nodes, strict=True)
    }
    for subgraph, probe in prober.probe_together(list(by_subgraph)):
        name = prober.extractor.graph.ops[by_subgraph[subgraph]].name
        if probe.outcome == "bad":
            return fault_in(
                [by_subgraph[subgraph]], probe, f"{name} is wrong on a test input that cinn-diff made for it."
            )
        if probe.outcome == "unusable":
            failure = probe.failure or Failure("crash", "The op returns no tensor.")
            return error(
                f"{name} could not run on a test input that cinn-diff made", failure, not failure.blames_setup
            )
        if probe.all_nan:
            return Comparison(
                "error",
                message=f"{name} gives only NaNs on a test input that cinn-diff made.",
                by_reference=True,
            )
    return Comparison("pass")


def is_suspicious(outputs: Sequence[TensorComparison]) -> bool:
    """Return whether passing outputs have an error so large that the model may be damping a wrong op."""
    return any((found.used or 0.0) > SUSPICIOUS_SHARE for found in outputs)


def whole_graph_rules(prober: Prober) -> Rules:
    """Return the prober's rules, changed to weigh noise for each whole tensor and not by element."""
    return replace(prober.rules, by_element=False)


def compare_with_reference(
    prober: Prober, subgraph: Subgraph, replay: Run, eager_reference: EagerReference, rules: Rules
) -> Agreement:
    """Compare a replay of the graph with the results that the model itself gave."""
    gradients = prober.extractor.gradient_names(subgraph) if eager_reference.has_gradients else set()
    replayed = {
        name: replay.tensors[name]
        for name in replay.tensors
        if name in eager_reference.tensors or name in gradients
    }
    wanted = {
        name: eager_reference.tensors[name]
        for name in readings(prober.extractor.graph, subgraph)
        if name in eager_reference.tensors
    }
    return prober.noise_check.compare(
        subgraph, replayed, wanted, replace(rules, extra_data_gradients=False, precision=False)
    )


def mismatch_with_reference(
    check: Agreement, eager_reference: EagerReference, replay: Run, rules: Rules
) -> Mismatch:
    """Return the first mismatch, with the eager reference in the baseline's place."""
    names = [found.tensor for found in check.mismatches]
    name = next(
        (name for name in names if name in eager_reference.tensors and name in replay.tensors), names[0]
    )
    if name not in replay.tensors or name not in eager_reference.tensors:
        side = "original" if name in eager_reference.tensors else "replay"
        return Mismatch(name, "shape", detail=f"only the {side} gives one")
    (found,) = compare_all(
        {name: eager_reference.tensors[name]}, {name: replay.tensors[name]}, rules.tolerances
    )
    return found.mismatch or check.mismatches[0]


def verdict_by_reference(
    prober: Prober, candidate: Run, eager_reference: EagerReference, agreement: Agreement
) -> Comparison:
    """Return the verdict on the candidate against the eager reference alone.

    Plain kernels disagree with that reference, so they can give neither the noise nor the values for a
    search.
    """
    evidence = evidence_in(
        readings(prober.extractor.graph, prober.extractor.whole()), eager_reference.tensors
    )
    comparison = Comparison("pass", agreement.comparisons, candidate.compile_stats, evidence=evidence)
    if agreement.mismatches:
        digest = digest_of([*eager_reference.tensors.values(), *candidate.tensors.values()])
        return replace(comparison, status="mismatch", digest=digest)
    return replace(
        comparison, notes=["Plain to_static disagrees with eager mode here, but the candidate agrees."]
    )


def _compare_sides(
    prober: Prober, subgraph: Subgraph, nodes: Sequence[int], baseline: Run, candidate: Run
) -> Comparison:
    """Return the verdict on both sides' runs of a subgraph, after any further checks that it needs."""
    reads = readings(prober.extractor.graph, subgraph)
    rules = whole_graph_rules(prober)
    if candidate.failure:
        comparison = _comparison_of_failure(prober, subgraph, candidate.failure)
        comparison = replace(comparison, evidence=evidence_in(reads, baseline.tensors))
    elif not candidate.compile_stats.switched_on:
        message = f"Paddle did not switch {prober.candidate.name} on, so plain kernels ran on both sides."
        return Comparison("not_compiled", message=message)
    else:
        agreement = prober.noise_check.compare_runs(subgraph, baseline, candidate, rules, prober.candidate)
        cancelled = [CANCELLED] if agreement.cancelled else []
        comparison = _comparison_of_tensors(prober, subgraph, nodes, baseline, candidate, agreement)
        comparison = replace(
            comparison,
            tensors=agreement.comparisons,
            noise_ratios={found.tensor: found.ratio for found in agreement.tolerated},
            compile_stats=candidate.compile_stats,
            evidence=evidence_in(reads, baseline.tensors, agreement.lost_in_noise),
            notes=[*agreement.notes, *candidate.compile_stats.notes, *cancelled, *comparison.notes],
        )

    if comparison.probe and not comparison.suspects:
        if failure := prober.control_failure(subgraph, baseline, prober.candidate, rules):
            return error("The exported model fails even with every pass off", failure, by_reference=True)
        results = (baseline.tensors, candidate.tensors, candidate.varied)
        digest = digest_of(array for tensors in results for array in tensors.values())
        return replace(comparison, suspects=nodes, digest=digest if comparison.status == "mismatch" else None)
    if comparison.status in WITHIN_TOLERANCE and (
        hiding := hiding_nodes(prober.extractor, nodes, subgraph.outputs)
    ):
        return _with_hidden_floats(prober, comparison, [node for node in nodes if node not in hiding])
    return comparison


def _with_hidden_floats(prober: Prober, whole: Comparison, nodes: Sequence[int]) -> Comparison:
    """Compare `nodes`, which are the graph without its discrete ops, to read the floats that feed those."""
    exposed = compare_rest(prober, nodes)
    is_blank = exposed.status in WITHIN_TOLERANCE and not any(found.informative for found in exposed.tensors)
    if exposed.by_reference or is_blank:
        # The baseline gives no usable result for these nodes as one subgraph, but it may for parts of them.
        exposed = _compare_windows(prober, nodes, "A discrete op hides floats")
    further = [*whole.further, *exposed.further, ("hidden_floats", exposed.status)]
    comparisons = [*whole.tensors, *exposed.tensors]
    if exposed.status not in WITHIN_TOLERANCE:
        message = exposed.message or "The outputs agree, but only because a discrete op hides wrong floats."
        return replace(exposed, tensors=comparisons, message=message, further=further)
    return replace(
        whole,
        status="noise" if exposed.status == "noise" else whole.status,
        noise=whole.noise or exposed.noise,
        tensors=comparisons,
        evidence=replace(whole.evidence, floats=exposed.evidence.floats | whole.evidence.floats),
        further=further,
    )


def _comparison_of_failure(prober: Prober, subgraph: Subgraph, failure: Failure) -> Comparison:
    """Return the verdict on a candidate that failed to run.

    Run both sides again before blaming the candidate.
    """
    if failure.kind == "unavailable":
        return Comparison("not_compiled", message=failure.message, failure=failure)
    if not failure.blames_pipeline:
        return error("The candidate could not be checked", failure, not failure.blames_setup)
    if shared := prober.baseline_fails_alike(subgraph, failure):
        return error("The baseline sometimes fails in the same way", shared, by_reference=True)
    evidence = Probe("bad", failure=failure)
    again = prober.runner.run_candidate(subgraph, prober.candidate, twice=True).failure
    if again is None:
        message = f"The candidate failed once and then ran. The failure: {failure.message}"
        return Comparison("unstable", message=message, failure=failure)
    if not again.blames_pipeline:
        return error("The candidate could not be checked", again, not again.blames_setup)
    return Comparison(status_of(evidence.symptom), message=failure.message, failure=failure, probe=evidence)


def _comparison_of_tensors(
    prober: Prober,
    subgraph: Subgraph,
    nodes: Sequence[int],
    baseline: Run,
    candidate: Run,
    agreement: Agreement,
) -> Comparison:
    """Return the verdict when both sides gave results.

    Check smaller parts of the graph where agreement could hide a fault.
    """
    names = [prober.extractor.graph.name(value) for value in subgraph.outputs]
    if agreement.mismatches:
        probe = Probe("bad", mismatch=agreement.mismatches[0])
        floats = [array for name in names if is_float(array := baseline.tensors[name])]
        if probe.symptom == "nan" and floats and not any(map(has_number, floats)):
            return Comparison("error", message=NOTHING_COMPARED, by_reference=True)
        if failure := prober.uninitialised(subgraph, agreement.mismatches):
            return Comparison("error", message=failure.message, by_reference=True)
        if name := _unsteady_tensor(prober, subgraph, baseline, candidate, agreement.mismatches):
            message = f"The candidate gave two different results for {name}, while the baseline's were equal."
            return Comparison("unstable", message=message, probe=probe)
        return Comparison("mismatch", probe=probe)
    outputs = [found for found in agreement.comparisons if found.tensor in names]
    # The check of the first input set may have run its windows on this input set.
    if agreement.rounding or tuple(nodes) in prober.windows:
        return _check_noise(prober, nodes, agreement)
    is_half = len(nodes) > 1 and has_half_precision(prober.extractor.graph, nodes)
    # In half precision every output is further off than float32's rounding, and each op runs alone anyway.
    damped = () if is_half else _damped_fault(prober, subgraph, nodes, outputs, baseline, candidate)
    if damped:
        message = "The outputs are within tolerance, but only because the model damps a wrong op."
        return fault_in(damped, prober.probe(damped), message)
    if len(nodes) > 1 and gradients_vanish(prober.extractor.gradient_names(subgraph), baseline):
        return _compare_windows(prober, nodes, "Every gradient is zero or NaN")
    if is_half:
        return _compare_windows(prober, nodes, "The outputs agree within half precision", alone_only=True)
    gradients = (found for found in agreement.comparisons if found.tensor not in names)
    is_far_off = any((found.used or 0.0) > SUSPICIOUS_GRADIENT_SHARE for found in gradients)
    if len(nodes) > 1 and is_far_off and prober.rules.precision:
        why = "A gradient is within tolerance, and further off than is usual"
        return _compare_windows(prober, nodes, why, alone_only=True)
    return Comparison("pass")


def gradients_vanish(gradients: Collection[str], baseline: Run) -> bool:
    """Return whether every gradient is zero or not finite, so that a wrong backward op would not show."""
    arrays = [baseline.tensors[name] for name in gradients if name in baseline.tensors]
    return any(array.size for array in arrays) and not any(map(has_signal, arrays))


def _damped_fault(
    prober: Prober,
    subgraph: Subgraph,
    nodes: Sequence[int],
    outputs: Sequence[TensorComparison],
    baseline: Run,
    candidate: Run,
) -> tuple[int, ...]:
    """Return the ops that are out of tolerance alone, although the outputs of the graph pass.

    The search runs only if the outputs have a larger error than rounding explains.
    """
    rules = prober.rules
    if not (is_suspicious(outputs) and rules.precision):
        return ()
    finer = {
        dtype: Tolerance(tolerance.rtol * SUSPICIOUS_SHARE, tolerance.atol * SUSPICIOUS_SHARE)
        for dtype, tolerance in rules.tolerances.items()
    }
    fine = Prober(prober.runner, prober.extractor, prober.candidate, replace(rules, tolerances=finer))
    sides = [{found.tensor: run.tensors[found.tensor] for found in outputs} for run in (baseline, candidate)]
    if not fine.noise_check.compare(subgraph, sides[0], sides[1], fine.rules).mismatches:
        return ()

    def is_off(chosen: Sequence[int]) -> bool:
        """Return whether the forward results of these nodes differ at the finer tolerance."""
        return fine.probe_subgraph(prober.extractor.cut(chosen).forward_only()).kind == "mismatch"

    found = shrink(prober.extractor, nodes, is_off).nodes
    prober.count += fine.count
    return found if prober.probe(found).kind == "mismatch" else ()


def _unsteady_tensor(
    prober: Prober, subgraph: Subgraph, baseline: Run, candidate: Run, mismatches: Sequence[Mismatch]
) -> str | None:
    """Return a tensor that varies between the candidate's runs, but not between the baseline's.

    Only tensors that noise does not explain count, because a sum whose order varies may vary within the
    noise.
    """
    names = [found.tensor for found in mismatches if found.tensor in candidate.varied]
    first, second = ({name: side[name] for name in names} for side in (candidate.tensors, candidate.varied))
    varied = [
        found.tensor for found in compare_all(first, second, prober.rules.tolerances, False) if found.mismatch
    ]
    if not varied:
        return None
    again = prober.runner.run_baseline(subgraph).tensors
    steady = (name for name in varied if name in again and same_bits(baseline.tensors[name], again[name]))
    return next(steady, None)


def _check_noise(prober: Prober, nodes: Sequence[int], agreement: Agreement) -> Comparison:
    """Check the windows, and return the verdict. Noise can hide a fault, so the windows must pass too."""
    # A proof is keyed by the results of the whole graph, so it says nothing about a part of the graph.
    proof = prober.proof if list(nodes) == list(prober.extractor.nodes) else None
    passed = proof.read() if proof else None
    if passed is not None:
        reused = Comparison("pass", further=[("windows", "pass")], notes=[PROOF_REUSED])
        return _with_noise(reused, agreement, passed, len(nodes))

    comparison = _compare_windows(prober, nodes, "The error is of the size of the model's noise")
    if comparison.status == "error":
        return replace(
            comparison, message=f"{comparison.message} Raise its tolerance if the error is acceptable."
        )
    if comparison.status != "pass":
        return comparison
    passed = check_windows(prober, nodes).passed
    if proof:
        proof.write(passed)
    return _with_noise(comparison, agreement, passed, len(nodes))


def _with_noise(comparison: Comparison, agreement: Agreement, windows: int, ops: int) -> Comparison:
    """Return a passing comparison with the status `noise` and its figures, if rounding was tolerated."""
    worst = max(agreement.tolerated, key=lambda found: found.ratio, default=None)
    if worst is None:
        return replace(comparison, status="noise" if agreement.cancelled else "pass")
    noise = NoiseEvidence(
        len(agreement.tolerated),
        worst.tensor,
        worst.error_rms,
        worst.noise_rms,
        worst.ratio,
        NOISE_LIMIT,
        windows=windows,
        ops=ops,
    )
    return replace(comparison, status="noise", noise=noise)


def _compare_windows(prober: Prober, nodes: Sequence[int], why: str, alone_only: bool = False) -> Comparison:
    """Compare the nodes in windows.

    `why` starts the message, and says what keeps the whole graph from showing a fault.
    """
    checked = check_windows(prober, nodes, alone_only)
    comparison = Comparison("pass")
    if checked.wrong:
        comparison = fault_in(
            *checked.wrong, f"{why}, but a part of the model, fed the same inputs, is wrong."
        )
    elif checked.uncovered:
        failure = checked.failure
        message = (
            f"{why}, and {len(checked.uncovered)} of its ops could not be checked on their own, "
            "so a fault may hide in it."
        ) + (f" The last attempt: {failure.message}" if failure else "")
        by_reference = not (failure and failure.blames_setup)
        comparison = Comparison("error", message=message, failure=failure, by_reference=by_reference)
    return replace(comparison, further=[("windows", comparison.status)])
