"""Compares the candidate with a validated baseline on the whole, untouched graph of one call."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import replace
from functools import partial

from ...core.compare.comparison import Comparison
from ...core.compare.difference import Difference
from ...core.compare.runs import Failure, Run
from ...core.compare.verdict import (
    compare_rest,
    compare_whole,
    compare_with_reference,
    verdict_by_reference,
    whole_graph_rules,
)
from ...core.search.eager_difference import crashed
from .replay import Replay
from .validate import (
    Checked,
    Validation,
    baseline_error,
    explained_difference,
    live_difference,
    replay_difference,
)


def compare_whole_graph(validation: Validation) -> Checked:
    """Return a call's `results` check, made against the baseline or the eager reference."""
    replay = validation.replay
    reference = validation.reference
    plain_is_wrong = validation.baseline.failure or validation.agreement.mismatches
    if reference.replaces_baseline and plain_is_wrong:
        checked = _against_reference(validation)
    else:
        checked = Checked("results", _against_baseline(validation), replay=replay)
    live = validation.captured.live_difference
    if live and reference.replaces_baseline and not checked.difference:
        # The live model ran plain kernels. If their replay differs too, the candidate was compared instead.
        candidate_was_compared = plain_is_wrong and live.call == 1 and replay.task.candidate.kind.compiles
        if checked.agrees and not candidate_was_compared:
            found = live_difference(validation.captured, live)
            checked = replace(
                found, comparison=replace(found.comparison, evidence=checked.comparison.evidence)
            )
    return replace(checked, check="results")


def _against_baseline(validation: Validation) -> Comparison:
    """Compare the candidate with the baseline's replay on the whole graph."""
    comparison = compare_replay(validation.replay, validation.baseline)
    if validation.reference.replaces_baseline and comparison.tensors:
        return replace(comparison, tensors=[*comparison.tensors, *validation.agreement.comparisons])
    return comparison


def compare_replay(replay: Replay, baseline: Run) -> Comparison:
    """Compare the candidate with the baseline, leaving out any op for which they draw different numbers."""
    comparison = compare_whole(replay.prober, baseline)
    unrecorded = {index for index, op in enumerate(replay.graph.ops) if op.unrecorded}
    if not unrecorded:
        return comparison
    names = ", ".join(sorted({replay.graph.ops[index].name for index in unrecorded}))
    note = f"The draws of {names} cannot be recorded"
    rest = [node for node in replay.extractor.nodes if node not in unrecorded]
    # Two generators may give different numbers for one seed, but that cannot cause a NaN or another dtype.
    may_be_draws = comparison.probe and comparison.probe.symptom in ("values", "shape")
    if not (may_be_draws and rest):
        return replace(comparison, notes=[*comparison.notes, f"{note}; both sides got the same seed."])
    comparison = compare_rest(replay.prober, rest)
    notes = [*comparison.notes, f"{note}; the rest was compared without it."]
    return replace(comparison, notes=notes, skipped_random_ops=True)


def _against_reference(validation: Validation) -> Checked:
    """Compare the candidate directly with the eager reference, since plain kernels fail or differ from it."""
    replay = validation.replay
    reference = validation.reference
    prober = replay.prober
    whole = replay.extractor.whole()
    candidate = replay.runner.run_candidate(whole, prober.candidate, twice=True)
    plain_failure = validation.baseline.failure
    if plain_failure and candidate.failure and candidate.failure.kind == "crash":
        comparison = Comparison("crash", failure=candidate.failure)
        return explained_difference(
            validation.captured, comparison, _crash_at_its_op(replay, candidate.failure), {}
        )
    if not candidate.compile_stats.switched_on:
        comparison = baseline_error(replay, plain_failure) if plain_failure else _against_baseline(validation)
        return Checked("results", comparison, replay=replay)
    rules = replace(prober.rules if plain_failure else whole_graph_rules(prober), noise=False)
    agreement = compare_with_reference(prober, whole, candidate, reference, rules)
    comparison = verdict_by_reference(prober, candidate, reference, agreement)
    if agreement.mismatches:
        return replay_difference(validation.captured, comparison, agreement, reference, candidate)
    return Checked("results", comparison, replay=replay)


def _crash_at_its_op(replay: Replay, failure: Failure) -> Difference:
    """Return a crash as a difference from eager mode, with the op at which it occurs.

    No baseline gives intermediate values, so this is the last op of the shortest prefix with the same crash.
    """
    nodes = replay.extractor.nodes
    found = replace(crashed(failure.message), call=1)

    def fails(count: int, backward: bool) -> bool:
        """Return whether the first `count` nodes give the same crash on the candidate."""
        subgraph = replay.extractor.cut(nodes[:count])
        run = replay.runner.run_candidate(
            subgraph if backward else subgraph.forward_only(), replay.task.candidate
        )
        return run.failure is not None and run.failure.signature == failure.signature

    for backward in (False, True)[: 1 + replay.call.training]:
        if nodes and fails(len(nodes), backward):
            last = bisect_left(range(1, len(nodes)), True, key=partial(fails, backward=backward))
            op = replay.graph.ops[nodes[last]]
            return replace(found, op=op.name, layer=op.layer, source=op.source, gradient=backward)
    return found
