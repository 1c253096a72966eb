"""Judges one call of a graph.

The judgement comes from the whole, untouched graph, because reading intermediate values stops the fusions
under test.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from ..arrays import digest_of, has_number, has_signal, is_float, same_bits
from ..graphs.cut import Piece, readings
from ..graphs.discrete import hiding_nodes
from ..graphs.half_paths import has_half_precision
from ..results import WITHIN_TOLERANCE, Mismatch, NoiseEvidence, status_of
from .agreement import Agreement, Rules
from .compare import Comparison, Tolerance, compare_all
from .judgement import NOTHING_COMPARED, error, evidence_in, fault_in
from .judgement import Judgement as Judgement
from .judgement import Original as Original
from .noise import NOISE_LIMIT
from .probe import Probe, Prober
from .runs import Failure, Run
from .shrink import shrink
from .windows import check_windows

# A healthy forward pass uses less than this share of the default tolerance.
SUSPICIOUS_SHARE = 0.01
NO_BASELINE = "The baseline did not run as configured, so it is no baseline."
PROOF_REUSED = (
    "A proof was reused: an earlier run on this runner gave the same results on both sides, bit for bit, "
    "and passed its windows."
)
CANCELLED = (
    "Some tensors hold only what rounding left of a cancellation, as float64 shows. They were held to the "
    "tolerance of the numbers around them."
)


def judge_whole(prober: Prober, baseline: Run) -> Judgement:
    """Compare the candidate with a run of the baseline that was validated."""
    return _judge(prober, prober.cutter.whole(), prober.cutter.nodes, baseline, prober.whole.candidate())


def judge_rest(prober: Prober, nodes: Sequence[int]) -> Judgement:
    """Judges a graph with some nodes bypassed: their results come from the baseline."""
    piece = prober.cutter.cut(nodes)
    baseline = prober.runner.run_baseline(piece)
    if baseline.failure:
        return error("The baseline could not run", baseline.failure, by_reference=True)
    candidate = prober.run_candidate(piece, twice=True)
    return _judge(prober, piece, nodes, baseline, candidate)


def judge_alone(prober: Prober, nodes: Sequence[int], with_gradients: bool) -> Judgement:
    """Compare each of these nodes alone. The graph's other results are not looked at."""
    pieces = (prober.cutter.cut([node]) for node in nodes)
    by_piece = {
        piece if with_gradients else piece.forward_only(): node
        for piece, node in zip(pieces, nodes, strict=True)
    }
    for piece, probe in prober.probe_together(list(by_piece)):
        name = prober.cutter.graph.ops[by_piece[piece]].name
        if probe.outcome == "bad":
            return fault_in([by_piece[piece]], probe, f"{name} is wrong on an input that was made up for it.")
        if probe.outcome == "unusable":
            failure = probe.failure or Failure("crash", "It gives no tensor.")
            return error(f"{name} could not run on a made-up input", failure, failure.blames_pipeline)
        if probe.all_nan:
            return Judgement(
                "error", message=f"{name} gives only NaNs on a made-up input.", by_reference=True
            )
    return Judgement("pass")


def is_suspicious(outputs: Sequence[Comparison]) -> bool:
    """Whether outputs that pass are far enough off for the model to be damping a wrong op."""
    return any((found.used or 0.0) > SUSPICIOUS_SHARE for found in outputs)


def whole_graph_rules(prober: Prober) -> Rules:
    return replace(prober.rules, by_element=False)


def compare_original(
    prober: Prober, piece: Piece, replay: Run, original: Original, rules: Rules
) -> Agreement:
    gradients = prober.cutter.gradient_names(piece) if original.has_gradients else set()
    replayed = {
        name: replay.tensors[name] for name in replay.tensors if name in original.tensors or name in gradients
    }
    wanted = {
        name: original.tensors[name]
        for name in readings(prober.cutter.graph, piece)
        if name in original.tensors
    }
    return prober.noise_check.compare(
        piece, replayed, wanted, replace(rules, extra_data_gradients=False, precision=False)
    )


def from_original(check: Agreement, original: Original, replay: Run, rules: Rules) -> Mismatch:
    """The first mismatch again, with the original in the baseline's place."""
    names = [found.tensor for found in check.mismatches]
    name = next((name for name in names if name in original.tensors and name in replay.tensors), names[0])
    if name not in replay.tensors or name not in original.tensors:
        side = "original" if name in original.tensors else "replay"
        return Mismatch(name, "shape", detail=f"only the {side} gives one")
    (found,) = compare_all({name: original.tensors[name]}, {name: replay.tensors[name]}, rules.tolerances)
    return found.mismatch or check.mismatches[0]


def judge_by_original(prober: Prober, candidate: Run, original: Original, agreement: Agreement) -> Judgement:
    """Plain kernels disagree with the reference, so they supply neither noise nor values to search with."""
    evidence = evidence_in(readings(prober.cutter.graph, prober.cutter.whole()), original.tensors)
    judgement = Judgement("pass", agreement.comparisons, candidate.engagement, evidence=evidence)
    if agreement.mismatches:
        digest = digest_of([*original.tensors.values(), *candidate.tensors.values()])
        return replace(judgement, status="mismatch", digest=digest)
    return replace(
        judgement, notes=["Plain to_static disagrees with eager mode here, but the candidate agrees."]
    )


def _judge(prober: Prober, piece: Piece, nodes: Sequence[int], baseline: Run, candidate: Run) -> Judgement:
    reads = readings(prober.cutter.graph, piece)
    rules = whole_graph_rules(prober)
    if candidate.failure:
        judgement = _judge_failure(prober, piece, candidate.failure)
        judgement = replace(judgement, evidence=evidence_in(reads, baseline.tensors))
    elif not candidate.engagement.switched_on:
        message = f"Paddle did not switch {prober.candidate.name} on, so plain kernels ran on both sides."
        return Judgement("not_compiled", message=message)
    else:
        agreement = prober.noise_check.compare_runs(piece, baseline, candidate, rules, prober.candidate)
        cancelled = [CANCELLED] if agreement.cancelled else []
        judgement = _judge_tensors(prober, piece, nodes, baseline, candidate, agreement)
        judgement = replace(
            judgement,
            comparisons=agreement.comparisons,
            noise_ratios={found.tensor: found.ratio for found in agreement.excused},
            engagement=candidate.engagement,
            evidence=evidence_in(reads, baseline.tensors, agreement.lost_in_noise),
            notes=[*agreement.notes, *candidate.engagement.notes, *cancelled, *judgement.notes],
        )

    if judgement.probe and not judgement.suspects:
        if failure := prober.control_failure(piece, baseline, prober.candidate, rules):
            return error("The exported model fails even with every pass off", failure, by_reference=True)
        results = (baseline.tensors, candidate.tensors, candidate.varied)
        digest = digest_of(array for tensors in results for array in tensors.values())
        return replace(judgement, suspects=nodes, digest=digest if judgement.status == "mismatch" else None)
    if judgement.status in WITHIN_TOLERANCE and (hiding := hiding_nodes(prober.cutter, nodes, piece.outputs)):
        return _with_hidden_floats(prober, judgement, [node for node in nodes if node not in hiding])
    return judgement


def _with_hidden_floats(prober: Prober, whole: Judgement, nodes: Sequence[int]) -> Judgement:
    """Compare `nodes`, which are the graph without its discrete ops, to read the floats that feed those."""
    exposed = judge_rest(prober, nodes)
    is_blank = exposed.status in WITHIN_TOLERANCE and not any(
        found.informative for found in exposed.comparisons
    )
    if exposed.by_reference or is_blank:
        # The baseline gives nothing for them as one subgraph, but it may in parts.
        exposed = _judge_windows(prober, nodes, "A discrete op hides floats")
    further = [*whole.further, *exposed.further, ("hidden_floats", exposed.status)]
    comparisons = [*whole.comparisons, *exposed.comparisons]
    if exposed.status not in WITHIN_TOLERANCE:
        message = exposed.message or "The outputs agree, but only because a discrete op hides wrong floats."
        return replace(exposed, comparisons=comparisons, message=message, further=further)
    return replace(
        whole,
        status="noise" if exposed.status == "noise" else whole.status,
        noise=whole.noise or exposed.noise,
        comparisons=comparisons,
        evidence=replace(whole.evidence, floats=exposed.evidence.floats | whole.evidence.floats),
        further=further,
    )


def _judge_failure(prober: Prober, piece: Piece, failure: Failure) -> Judgement:
    if failure.kind == "unavailable":
        return Judgement("not_compiled", message=failure.message, failure=failure)
    if not failure.blames_pipeline:
        return error("The candidate could not be judged", failure)
    if shared := prober.baseline_fails_alike(piece, failure):
        return error("The baseline fails in the same way now and then", shared, by_reference=True)
    evidence = Probe("bad", failure=failure)
    again = prober.runner.run_candidate(piece, prober.candidate, twice=True).failure
    if again is None:
        message = f"The candidate failed once and then ran. The failure: {failure.message}"
        return Judgement("unstable", message=message, failure=failure)
    if not again.blames_pipeline:
        return error("The candidate could not be judged", again)
    return Judgement(status_of(evidence.symptom), message=failure.message, failure=failure, probe=evidence)


def _judge_tensors(
    prober: Prober, piece: Piece, nodes: Sequence[int], baseline: Run, candidate: Run, agreement: Agreement
) -> Judgement:
    names = [prober.cutter.graph.name(value) for value in piece.outputs]
    if agreement.mismatches:
        probe = Probe("bad", mismatch=agreement.mismatches[0])
        floats = [array for name in names if is_float(array := baseline.tensors[name])]
        if probe.symptom == "nan" and floats and not any(map(has_number, floats)):
            return Judgement("error", message=NOTHING_COMPARED, by_reference=True)
        if failure := prober.uninitialised(piece, agreement.mismatches):
            return Judgement("error", message=failure.message, by_reference=True)
        if name := _unsteady_tensor(prober, piece, baseline, candidate, agreement.mismatches):
            message = (
                f"The candidate gave two different results for {name}, while the baseline repeated itself."
            )
            return Judgement("unstable", message=message, probe=probe)
        return Judgement("mismatch", probe=probe)
    outputs = [found for found in agreement.comparisons if found.tensor in names]
    # The first input set may have had its windows run on this one.
    if agreement.rounding or tuple(nodes) in prober.windows:
        return _judge_noise(prober, nodes, agreement)
    is_half = len(nodes) > 1 and has_half_precision(prober.cutter.graph, nodes)
    # In half precision every output is further off than float32's rounding, and each op runs alone anyway.
    damped = () if is_half else _damped_fault(prober, piece, nodes, outputs, baseline, candidate)
    if damped:
        message = "The outputs are within tolerance, but only because the model damps a wrong op."
        return fault_in(damped, prober.probe(damped), message)
    if len(nodes) > 1 and gradients_vanish(prober.cutter.gradient_names(piece), baseline):
        return _judge_windows(prober, nodes, "Every gradient is zero or NaN")
    if is_half:
        return _judge_windows(prober, nodes, "The outputs agree within half precision", alone_only=True)
    return Judgement("pass")


def gradients_vanish(gradients: Collection[str], baseline: Run) -> bool:
    """Whether the backward pass ran and left nothing, so that a wrong op in it would not show."""
    arrays = [baseline.tensors[name] for name in gradients if name in baseline.tensors]
    return any(array.size for array in arrays) and not any(map(has_signal, arrays))


def _damped_fault(
    prober: Prober,
    piece: Piece,
    nodes: Sequence[int],
    outputs: Sequence[Comparison],
    baseline: Run,
    candidate: Run,
) -> tuple[int, ...]:
    """When outputs pass but are further off than rounding explains, finds the ops that they are off by.

    Returns those ops if they are themselves out of tolerance.
    """
    rules = prober.rules
    if not (is_suspicious(outputs) and rules.precision):
        return ()
    finer = {
        dtype: Tolerance(tolerance.rtol * SUSPICIOUS_SHARE, tolerance.atol * SUSPICIOUS_SHARE)
        for dtype, tolerance in rules.tolerances.items()
    }
    fine = Prober(prober.runner, prober.cutter, prober.candidate, replace(rules, tolerances=finer))
    sides = [{found.tensor: run.tensors[found.tensor] for found in outputs} for run in (baseline, candidate)]
    if not fine.noise_check.compare(piece, sides[0], sides[1], fine.rules).mismatches:
        return ()

    def is_off(chosen: Sequence[int]) -> bool:
        return fine.probe_piece(prober.cutter.cut(chosen).forward_only()).kind == "mismatch"

    found = shrink(prober.cutter, nodes, is_off).nodes
    prober.count += fine.count
    return found if prober.probe(found).kind == "mismatch" else ()


def _unsteady_tensor(
    prober: Prober, piece: Piece, baseline: Run, candidate: Run, mismatches: Sequence[Mismatch]
) -> str | None:
    """Only among the tensors that noise does not explain: sums in any order may vary within it."""
    names = [found.tensor for found in mismatches if found.tensor in candidate.varied]
    first, second = ({name: side[name] for name in names} for side in (candidate.tensors, candidate.varied))
    varied = [
        found.tensor for found in compare_all(first, second, prober.rules.tolerances, False) if found.mismatch
    ]
    if not varied:
        return None
    again = prober.runner.run_baseline(piece).tensors
    steady = (n for n in varied if n in again and same_bits(baseline.tensors[n], again[n]))
    return next(steady, None)


def _judge_noise(prober: Prober, nodes: Sequence[int], agreement: Agreement) -> Judgement:
    """Noise can hide a fault, so an error is noise only if the windows pass too."""
    # A proof goes by the results of the whole graph, so it says nothing about a part of the graph.
    proof = prober.proof if list(nodes) == list(prober.cutter.nodes) else None
    passed = proof.read() if proof else None
    if passed is not None:
        reused = Judgement("pass", further=[("windows", "pass")], notes=[PROOF_REUSED])
        return _with_noise(reused, agreement, passed, len(nodes))

    judgement = _judge_windows(prober, nodes, "The error is of the size of the model's noise")
    if judgement.status == "error":
        return replace(
            judgement, message=f"{judgement.message} Raise its tolerance if the error is acceptable."
        )
    if judgement.status != "pass":
        return judgement
    passed = check_windows(prober, nodes).passed
    if proof:
        proof.write(passed)
    return _with_noise(judgement, agreement, passed, len(nodes))


def _with_noise(judgement: Judgement, agreement: Agreement, windows: int, ops: int) -> Judgement:
    worst = max(agreement.excused, key=lambda found: found.ratio, default=None)
    if worst is None:
        return replace(judgement, status="noise" if agreement.cancelled else "pass")
    noise = NoiseEvidence(
        len(agreement.excused),
        worst.tensor,
        worst.error_rms,
        worst.noise_rms,
        worst.ratio,
        NOISE_LIMIT,
        windows=windows,
        ops=ops,
    )
    return replace(judgement, status="noise", noise=noise)


def _judge_windows(prober: Prober, nodes: Sequence[int], why: str, alone_only: bool = False) -> Judgement:
    """`why` starts a sentence, and says what keeps the whole graph from showing a fault."""
    checked = check_windows(prober, nodes, alone_only)
    judgement = Judgement("pass")
    if checked.wrong:
        judgement = fault_in(
            *checked.wrong, f"{why}, but a part of the model, fed the same inputs, is wrong."
        )
    elif checked.uncovered:
        failure = checked.failure
        message = (
            f"{why}, and {len(checked.uncovered)} of its ops could not be checked on their own, "
            "so a fault may hide in it."
        ) + (f" The last attempt: {failure.message}" if failure else "")
        by_reference = not failure or failure.blames_pipeline
        judgement = Judgement("error", message=message, failure=failure, by_reference=by_reference)
    return replace(judgement, further=[("windows", judgement.status)])
