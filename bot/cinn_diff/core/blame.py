"""Names the part of the compiler behind a located fault, by switching parts off on its slice."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from .cut import Piece
from .pipelines import PRIM, Pipeline
from .probe import Prober
from .results import Stage
from .shrink import drop_unneeded

DENY_FLAG = "FLAGS_deny_cinn_ops"
# Keeps CINN's graph passes, then turns each fusion back into plain ops.
FALLBACK_FLAG = "FLAGS_enable_fusion_fallback"
REPEATS = 3


@dataclass(frozen=True)
class Blame:
    """What no probe shows stays None."""

    guilty_pass: str | None = None
    stage: Stage | None = None
    deny_ops: str | None = None


def blame(prober: Prober, nodes: Sequence[int], baseline: Pipeline) -> Blame:
    match prober.candidate.kind.blame:
        case "passes":
            return Blame(guilty_pass=_guilty_pass(prober, nodes))
        case "stages":
            return _guilty_stage(prober, nodes, baseline)
    return Blame()


def _guilty_pass(prober: Prober, nodes: Sequence[int]) -> str | None:
    """The pass that completes the fault. Earlier passes that only prepare its pattern are innocent."""
    # A compile that crashes lists no passes, but every graph gets the same ones.
    fed = prober.cutter.cut(nodes).inputs[:1] or prober.cutter.whole().inputs[:1]
    listed = prober.runner.run_candidate(Piece((), fed, fed), prober.candidate).engagement.switches
    passes = tuple(dict.fromkeys(listed))

    def outcome(without: tuple[str, ...]) -> str:
        return prober.probe(nodes, replace(prober.candidate, without=without)).outcome

    if not passes or outcome(passes) != "good":
        return None
    # The slice is good with the first `low` passes alone, and bad with the first `high`.
    low, high = 0, len(passes)
    while high - low > 1:
        middle = (low + high) // 2
        found = outcome(passes[middle:])
        if found == "unusable":
            return None
        low, high = (middle, high) if found == "good" else (low, middle)
    # A fault that comes and goes would lead the bisection to any pass at all.
    piece = prober.cutter.cut(nodes)
    for _ in range(REPEATS):
        for count, expected in ((low, "good"), (high, "bad")):
            if (
                prober.probe_afresh(piece, replace(prober.candidate, without=passes[count:])).outcome
                != expected
            ):
                return None
    return passes[low]


def _guilty_stage(prober: Prober, nodes: Sequence[int], baseline: Pipeline) -> Blame:
    candidate = prober.candidate
    decomposing = replace(candidate, name=PRIM.name)
    decomposed = "good" if baseline.kind is PRIM else prober.probe(nodes, decomposing).outcome
    if decomposed == "bad":
        return Blame(stage="decomposition")
    unfused = prober.probe(nodes, candidate.with_env({FALLBACK_FLAG: "1"})).outcome
    stage: Stage | None = None
    if unfused == "good":
        stage = "generated code"
    elif unfused == "bad" and decomposed == "good":
        stage = "graph passes"

    # CINN sees the decomposed ops, and `prim` lists those without the risk of crashing on them.
    names = prober.runner.run_candidate(prober.cutter.cut(nodes), decomposing).engagement.switches
    already = [name for name in dict(candidate.env).get(DENY_FLAG, "").split(";") if name]

    def cures(denied: Sequence[str]) -> bool:
        pipeline = candidate.with_env({DENY_FLAG: ";".join([*already, *denied])})
        return prober.probe(nodes, pipeline).outcome == "good"

    if names and cures(names):
        return Blame(stage=stage, deny_ops=";".join([*already, *drop_unneeded(names, cures)]))
    return Blame(stage=stage)
