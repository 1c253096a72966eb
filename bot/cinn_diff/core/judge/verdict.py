"""The *judgement* on one call of a graph: whether the two sides agree, and where to search if they do not.

It comes from the whole, untouched graph, because reading intermediate values stops the fusions under test.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ..arrays import (
    Array,
    difference_rms,
    dtype_name,
    has_number,
    has_signal,
    precision,
    rms,
    same_bits,
)
from ..graphs.cut import Piece, readings
from ..graphs.discrete import hiding_nodes
from ..results import WITHIN_TOLERANCE, Mismatch, NoiseEvidence, Status, status_of
from .compare import DEFAULT_TOLERANCES, Comparison, Tolerance, compare_all
from .noise import NOISE_LIMIT, NoiseRatio
from .noise_check import Agreement, Rules
from .probe import Probe, Prober
from .runs import Engagement, Failure, Run
from .shrink import shrink
from .windows import check_windows

# A healthy forward pass uses less than this share of the default tolerance.
SUSPICIOUS_SHARE = 0.01
# And its rms error is usually under this share of its rms.
USUAL_DRIFT = 1e-6
NOTHING_COMPARED = (
    "Nothing could be compared: the model has no outputs, or the baseline's are empty, NaN or zero. "
    "Give it inputs and weights that produce numbers."
)


@dataclass(frozen=True)
class Original:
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
    # Those that were empty, all NaN or drowned in noise.
    uncompared: list[str] = field(default_factory=list)
    lost_in_noise: bool = False


@dataclass
class Judgement:
    """Agreement alone is no pass: a row also needs evidence, on one set of data or the other."""

    status: Status
    comparisons: list[Comparison] = field(default_factory=list)
    engagement: Engagement = field(default_factory=Engagement)
    noise: NoiseEvidence | None = None
    message: str | None = None
    failure: Failure | None = None
    # Where a search should start, and what it should hold on to.
    suspects: Sequence[int] = ()
    probe: Probe | None = None
    evidence: Evidence = field(default_factory=Evidence)
    notes: list[str] = field(default_factory=list)
    # How the replay differs from the original, which stands in the baseline's place.
    against_original: Mismatch | None = None
    # It passes, but an output is further off than rounding usually takes it.
    drifts: bool = False


def judge_whole(prober: Prober, original: Original) -> Judgement:
    piece = prober.cutter.whole()
    baseline = prober.runner.run_baseline(piece)
    if baseline.failure:
        return _error("The baseline could not run", baseline.failure)
    if baseline.engagement.cinn_kernels or not baseline.engagement.switched_on:
        return Judgement("error", message="The baseline did not run as configured, so it is no baseline.")

    rules = replace(prober.rules, by_element=False)
    check = _compare_original(prober, piece, baseline, original, rules)
    if check.mismatches and not original.is_the_reference:
        mismatch = _from_original(check, original, baseline, rules)
        return Judgement("error", check.comparisons, against_original=mismatch)
    candidate = prober.runner.run_candidate(piece, prober.candidate, twice=True)
    if check.mismatches and candidate.engagement.switched_on:
        return _judge_by_original(prober, piece, candidate, original, rules)
    judgement = _judge(prober, piece, prober.cutter.nodes, baseline, candidate, rules)
    if original.is_the_reference and judgement.comparisons:
        judgement.comparisons += check.comparisons
    return judgement


def judge_rest(prober: Prober, nodes: Sequence[int]) -> Judgement:
    """Judges a graph with some nodes bypassed: their results come from the baseline."""
    piece = prober.cutter.cut(nodes)
    baseline = prober.runner.run_baseline(piece)
    if baseline.failure:
        return _error("The baseline could not run", baseline.failure)
    candidate = prober.run_candidate(piece, twice=True)
    return _judge(prober, piece, nodes, baseline, candidate, replace(prober.rules, by_element=False))


def judge_alone(prober: Prober, nodes: Sequence[int]) -> Judgement:
    """For ops that were given small inputs. The graph's other results are not looked at."""
    by_piece = {prober.cutter.cut([node]).forward_only(): node for node in nodes}
    for piece, probe in prober.probe_together(list(by_piece)):
        if probe.mismatch:
            message = "The outputs are a little off, and the op is wrong on inputs as small as its epsilon."
            return Judgement("mismatch", message=message, suspects=[by_piece[piece]], probe=probe)
    return Judgement("pass")


def _compare_original(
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
    return prober.noise_check.compare(piece, replayed, wanted, replace(rules, extra_data_gradients=False))


def _from_original(check: Agreement, original: Original, replay: Run, rules: Rules) -> Mismatch:
    """The first mismatch again, with the original in the baseline's place."""
    names = [found.tensor for found in check.mismatches]
    name = next((name for name in names if name in original.tensors and name in replay.tensors), names[0])
    if name not in replay.tensors or name not in original.tensors:
        side = "original" if name in original.tensors else "replay"
        return Mismatch(name, "shape", detail=f"only the {side} gives one")
    (found,) = compare_all({name: original.tensors[name]}, {name: replay.tensors[name]}, rules.tolerances)
    return found.mismatch or check.mismatches[0]


def _judge_by_original(
    prober: Prober, piece: Piece, candidate: Run, original: Original, rules: Rules
) -> Judgement:
    """Plain kernels disagree with the reference, so they supply neither noise nor values to search with."""
    check = _compare_original(prober, piece, candidate, original, replace(rules, noise=False))
    judgement = Judgement("pass", check.comparisons, candidate.engagement)
    judgement.evidence = _evidence(prober, piece, original.tensors, check)
    if check.mismatches:
        return replace(
            judgement, status="mismatch", against_original=_from_original(check, original, candidate, rules)
        )
    return replace(
        judgement, notes=["Plain to_static disagrees with eager mode here, but the candidate agrees."]
    )


def _judge(
    prober: Prober, piece: Piece, nodes: Sequence[int], baseline: Run, candidate: Run, rules: Rules
) -> Judgement:
    if candidate.failure:
        judgement = _judge_failure(prober, piece, candidate.failure)
        judgement.evidence = _evidence(prober, piece, baseline.tensors, Agreement([], []))
    elif not candidate.engagement.switched_on:
        message = f"Paddle did not switch {prober.candidate.name} on, so plain kernels ran on both sides."
        return Judgement("not_compiled", message=message)
    else:
        agreement = prober.noise_check.compare_runs(piece, baseline, candidate, rules)
        judgement = replace(
            _judge_tensors(prober, piece, nodes, baseline, candidate, agreement),
            comparisons=agreement.comparisons,
            engagement=candidate.engagement,
            evidence=_evidence(prober, piece, baseline.tensors, agreement),
            notes=[*agreement.notes, *candidate.engagement.notes],
        )

    if judgement.probe and not judgement.suspects:
        judgement.suspects = nodes
        if failure := prober.control_failure(piece, baseline, prober.candidate, rules):
            return _error("The exported model fails even with every pass off", failure)
    if judgement.status in WITHIN_TOLERANCE and (hiding := hiding_nodes(prober.cutter, nodes, piece.outputs)):
        return _with_hidden_floats(judgement, judge_rest(prober, [n for n in nodes if n not in hiding]))
    return judgement


def _with_hidden_floats(whole: Judgement, exposed: Judgement) -> Judgement:
    """`exposed` is the judgement with the discrete ops bypassed, which reads the floats that feed them."""
    if exposed.status in ("mismatch", "unstable"):
        message = exposed.message or "The outputs agree, but only because a discrete op hides wrong floats."
        return replace(exposed, comparisons=whole.comparisons + exposed.comparisons, message=message)
    if exposed.status not in WITHIN_TOLERANCE:
        # The whole model does not have this failure, so it is no fault of the candidate's.
        note = f"The floats behind its discrete results could not be compared. {exposed.message}"
        return replace(whole, notes=[*whole.notes, note])
    return replace(
        whole,
        status="noise" if exposed.noise else whole.status,
        noise=whole.noise or exposed.noise,
        drifts=whole.drifts or exposed.drifts,
        comparisons=whole.comparisons + exposed.comparisons,
        evidence=replace(whole.evidence, floats=exposed.evidence.floats | whole.evidence.floats),
    )


def _evidence(prober: Prober, piece: Piece, baseline: Mapping[str, Array], agreement: Agreement) -> Evidence:
    found = Evidence(lost_in_noise=bool(agreement.lost_in_noise))
    for name, read in readings(prober.cutter.graph, piece).items():
        if name not in baseline:
            continue
        array = baseline[name]
        signal = name not in agreement.lost_in_noise and has_signal(array)
        if not signal and (name in agreement.lost_in_noise or not has_number(array)):
            found.uncompared.append(name)
        if not array.size or (read.role == "updated" and piece.outputs):
            continue
        if read.role == "gradient":
            found.gradients[name] = signal
        elif precision(dtype_name(array)):
            found.floats[name] = signal
        else:
            found.integers[name] = True
    return found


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
    return Judgement(status_of(evidence.symptom), message=failure.message, failure=failure, probe=evidence)


def _judge_tensors(
    prober: Prober, piece: Piece, nodes: Sequence[int], baseline: Run, candidate: Run, agreement: Agreement
) -> Judgement:
    outputs = [prober.cutter.graph.name(value) for value in piece.outputs]
    if agreement.mismatches:
        evidence = Probe("bad", mismatch=agreement.mismatches[0])
        floats = [array for name in outputs if precision(dtype_name(array := baseline.tensors[name]))]
        if evidence.symptom == "nan" and floats and not any(map(has_number, floats)):
            return Judgement("error", message=NOTHING_COMPARED)
        if failure := prober.uninitialised(piece, agreement.mismatches):
            return Judgement("error", message=failure.message)
        if name := _unsteady_tensor(prober, piece, baseline, candidate, agreement.mismatches):
            message = (
                f"The candidate gave two different results for {name}, while the baseline repeated itself."
            )
            return Judgement("unstable", message=message, probe=evidence)
        return Judgement("mismatch", probe=evidence)
    if agreement.excused or agreement.lost_in_noise:
        return _judge_windows(prober, nodes, agreement.excused)
    moved = [
        found.tensor for found in agreement.comparisons if found.tensor in outputs and found.max_abs_error
    ]
    if damped := _damped_fault(prober, piece, nodes, moved, baseline, candidate):
        message = "The outputs are within tolerance, but only because the model damps a wrong op."
        return Judgement("mismatch", message=message, suspects=damped, probe=prober.probe(damped))
    pairs = ((baseline.tensors[name], candidate.tensors[name]) for name in moved)
    return Judgement("pass", drifts=any(difference_rms(b, c) > USUAL_DRIFT * rms(b) for b, c in pairs))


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


def _judge_windows(prober: Prober, nodes: Sequence[int], excused: list[NoiseRatio]) -> Judgement:
    checked = check_windows(prober, nodes)
    if checked.wrong:
        message = "The whole model is within its own noise, but a part of it, fed the same inputs, is not."
        return Judgement("mismatch", message=message, suspects=checked.wrong[0], probe=checked.wrong[1])
    if checked.uncovered:
        message = (
            f"The error is of the size of the model's noise, but {len(checked.uncovered)} of its ops could "
            "not be checked on their own, so a fault may hide in it. "
            "Raise its tolerance if the error is acceptable."
        ) + (f" The last attempt: {checked.failure.message}" if checked.failure else "")
        return Judgement("error", message=message, failure=checked.failure)
    if not excused:
        return Judgement("pass")
    worst = max(excused, key=lambda found: found.ratio)
    figures = (worst.error_rms, worst.noise_rms, worst.ratio, NOISE_LIMIT)
    return Judgement(
        "noise", noise=NoiseEvidence(len(excused), worst.tensor, *figures, checked.passed, len(nodes))
    )


def _error(what: str, failure: Failure) -> Judgement:
    return Judgement("error", message=f"{what}: {failure.message}", failure=failure)
