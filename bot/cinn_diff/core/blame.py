"""Names the part of the compiler behind a located fault, by switching parts off on its slice."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from .cut import Piece
from .probe import Prober
from .results import Fault
from .runs import PREDICTOR_PIPELINES, Pipeline
from .shrink import drop_unneeded

DENY_FLAG = "FLAGS_deny_cinn_ops"
# Keeps CINN's graph passes, then turns each fusion back into plain ops.
FALLBACK_FLAG = "FLAGS_enable_fusion_fallback"


def blame(prober: Prober, nodes: Sequence[int], fault: Fault, baseline: Pipeline) -> None:
    """Fills in the fault's pass, or its stage and deny list. What no probe shows stays None."""
    if prober.candidate.name in PREDICTOR_PIPELINES:
        fault.guilty_pass = _guilty_pass(prober, nodes)
    elif prober.candidate.name == "cinn":
        _blame_cinn(prober, nodes, fault, baseline)


def with_env(pipeline: Pipeline, **variables: str) -> Pipeline:
    return replace(pipeline, env=tuple({**dict(pipeline.env), **variables}.items()))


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
    return passes[low]


def _blame_cinn(prober: Prober, nodes: Sequence[int], fault: Fault, baseline: Pipeline) -> None:
    candidate = prober.candidate
    decomposed = (
        "good" if baseline.name == "prim" else prober.probe(nodes, replace(candidate, name="prim")).outcome
    )
    if decomposed == "bad":
        fault.stage = "decomposition"
        return
    unfused = prober.probe(nodes, with_env(candidate, **{FALLBACK_FLAG: "1"})).outcome
    if unfused == "good":
        fault.stage = "generated code"
    elif unfused == "bad" and decomposed == "good":
        fault.stage = "graph passes"

    # CINN sees the decomposed ops, and `prim` lists those without the risk of crashing on them.
    piece = prober.cutter.cut(nodes)
    names = prober.runner.run_candidate(piece, replace(candidate, name="prim")).engagement.switches
    already = [name for name in dict(candidate.env).get(DENY_FLAG, "").split(";") if name]

    def cures(denied: Sequence[str]) -> bool:
        pipeline = with_env(candidate, **{DENY_FLAG: ";".join([*already, *denied])})
        return prober.probe(nodes, pipeline).outcome == "good"

    if names and cures(names):
        fault.deny_ops = ";".join([*already, *drop_unneeded(names, cures)])
