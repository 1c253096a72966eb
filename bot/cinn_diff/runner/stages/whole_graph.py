"""Compares the candidate with a validated baseline on the whole, untouched graph of one call."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import replace
from functools import partial

from ...core.judge.difference import Difference
from ...core.judge.judgement import Judgement
from ...core.judge.runs import Failure, Run
from ...core.judge.verdict import (
    compare_original,
    judge_by_original,
    judge_rest,
    judge_whole,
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
    replay, original = validation.replay, validation.original
    plain_is_wrong = validation.baseline.failure or validation.agreement.mismatches
    if original.is_the_reference and plain_is_wrong:
        checked = _against_original(validation)
    else:
        checked = Checked("results", _against_baseline(validation), replay=replay)
    live = validation.captured.live_difference
    if live and original.is_the_reference and not checked.difference:
        # The live model ran plain kernels. If their replay differs too, the candidate was compared instead.
        candidate_was_compared = plain_is_wrong and live.call == 1 and replay.task.candidate.kind.compiles
        if checked.agrees and not candidate_was_compared:
            found = live_difference(validation.captured, live)
            checked = replace(found, judgement=replace(found.judgement, evidence=checked.judgement.evidence))
    return replace(checked, check="results")


def _against_baseline(validation: Validation) -> Judgement:
    judgement = judge_replay(validation.replay, validation.baseline)
    if validation.original.is_the_reference and judgement.comparisons:
        return replace(judgement, comparisons=[*judgement.comparisons, *validation.agreement.comparisons])
    return judgement


def judge_replay(replay: Replay, baseline: Run) -> Judgement:
    """Compare the candidate with the baseline, without any op in which they draw other random numbers."""
    judgement = judge_whole(replay.prober, baseline)
    unrecorded = {index for index, op in enumerate(replay.graph.ops) if op.unrecorded}
    if not unrecorded:
        return judgement
    names = ", ".join(sorted({replay.graph.ops[index].name for index in unrecorded}))
    note = f"The draws of {names} cannot be recorded"
    rest = [node for node in replay.cutter.nodes if node not in unrecorded]
    # Two generators may turn one seed into other numbers, but not into a NaN or another dtype.
    may_be_draws = judgement.probe and judgement.probe.symptom in ("values", "shape")
    if not (may_be_draws and rest):
        return replace(judgement, notes=[*judgement.notes, f"{note}; both sides got the same seed."])
    judgement = judge_rest(replay.prober, rest)
    notes = [*judgement.notes, f"{note}; the rest was compared without it."]
    return replace(judgement, notes=notes, skipped_random_ops=True)


def _against_original(validation: Validation) -> Checked:
    """Plain kernels fail or disagree with the reference, so the candidate is compared with that itself."""
    replay, original = validation.replay, validation.original
    prober, whole = replay.prober, replay.cutter.whole()
    candidate = replay.runner.run_candidate(whole, prober.candidate, twice=True)
    plain_failure = validation.baseline.failure
    if plain_failure and candidate.failure and candidate.failure.kind == "crash":
        judgement = Judgement("crash", failure=candidate.failure)
        return explained_difference(
            validation.captured, judgement, _crash_at_its_op(replay, candidate.failure), {}
        )
    if not candidate.engagement.switched_on:
        judgement = baseline_error(replay, plain_failure) if plain_failure else _against_baseline(validation)
        return Checked("results", judgement, replay=replay)
    rules = replace(prober.rules if plain_failure else whole_graph_rules(prober), noise=False)
    agreement = compare_original(prober, whole, candidate, original, rules)
    judgement = judge_by_original(prober, candidate, original, agreement)
    if agreement.mismatches:
        return replay_difference(validation.captured, judgement, agreement, original, candidate)
    return Checked("results", judgement, replay=replay)


def _crash_at_its_op(replay: Replay, failure: Failure) -> Difference:
    """No baseline gives values at a cut, so the op is the last of the shortest start that fails alike."""
    nodes = replay.cutter.nodes
    found = replace(crashed(failure.message), call=1)

    def fails(count: int, backward: bool) -> bool:
        piece = replay.cutter.cut(nodes[:count])
        run = replay.runner.run_candidate(piece if backward else piece.forward_only(), replay.task.candidate)
        return run.failure is not None and run.failure.signature == failure.signature

    for backward in (False, True)[: 1 + replay.call.training]:
        if nodes and fails(len(nodes), backward):
            last = bisect_left(range(1, len(nodes)), True, key=partial(fails, backward=backward))
            op = replay.graph.ops[nodes[last]]
            return replace(found, op=op.name, layer=op.layer, source=op.source, gradient=backward)
    return found
