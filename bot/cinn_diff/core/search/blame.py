"""Names the part of the compiler behind a located fault, by switching parts off on its slice."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from ..graphs.cut import Piece
from ..judge.probe import Prober
from ..judge.shrink import OutOfTime, drop_unneeded
from ..pipelines import PRIM, Pipeline
from ..results import Stage

DENY_FLAG = "FLAGS_deny_cinn_ops"
# Keeps CINN's graph passes, then turns each fusion back into plain ops.
FALLBACK = {"FLAGS_enable_fusion_fallback": "1"}
# The graph passes that only CINN's route has, and that have a switch of their own.
OPTIONAL_STAGES: dict[Stage, dict[str, str]] = {
    "auto-layout": {"FLAGS_enable_auto_layout_pass": "0"},
    "auto-recompute": {"FLAGS_enable_auto_recompute": "0"},
}
# Runs each fusion again as plain ops, and raises at the first that differs.
ACCURACY_CHECK = {"FLAGS_enable_cinn_accuracy_check": "1"}
FAILED_KERNEL = re.compile(r"Accuracy check failed, kernel name (\w+)")
REPEATS = 3


@dataclass(frozen=True)
class Blame:
    """What no probe shows stays None."""

    guilty_pass: str | None = None
    stage: Stage | None = None
    deny_ops: str | None = None
    kernel: str | None = None


def blame(
    prober: Prober, nodes: Sequence[int], baseline: Pipeline, has_time: Callable[[], bool] = lambda: True
) -> Blame:
    """When time runs out, it gives what it has found so far."""
    trial = _Trial(prober, prober.cutter.cut(nodes), has_time)
    with suppress(OutOfTime):
        match prober.candidate.kind.blame:
            case "passes":
                trial.find_pass()
            case "stages":
                trial.find_stage(baseline)
                trial.find_kernel_and_ops()
    return trial.found


def accuracy_check(prober: Prober) -> Pipeline:
    """At the row's own tolerance. Paddle's is so tight that the first healthy kernel would be named."""
    bounds = {
        f"FLAGS_accuracy_check_{bound}_{short}": f"{getattr(prober.rules.tolerances[dtype], bound):g}"
        for dtype, short in (("float32", "fp32"), ("float16", "fp16"), ("bfloat16", "bf16"))
        for bound in ("rtol", "atol")
    }
    return prober.candidate.with_env(ACCURACY_CHECK | bounds)


class _Trial:
    def __init__(self, prober: Prober, piece: Piece, has_time: Callable[[], bool]) -> None:
        self.prober = prober
        self.candidate = prober.candidate
        self.piece = piece
        self.has_time = has_time
        self.found = Blame()

    def under(self, pipeline: Pipeline, afresh: bool = False) -> Literal["cured", "same", "other"]:
        """A probe that fails in another way, as by a crash of its own, says nothing of this fault."""
        if not self.has_time():
            raise OutOfTime
        probe = (self.prober.probe_afresh if afresh else self.prober.probe_piece)(self.piece, pipeline)
        if probe.outcome == "good":
            return "cured"
        return "same" if probe.kind and probe.kind == self.prober.probe_piece(self.piece).kind else "other"

    def find_pass(self) -> None:
        """The pass that completes the fault. Earlier passes that only prepare its pattern are innocent."""
        # A compile that crashes lists no passes, but every graph gets the same ones.
        fed = self.piece.inputs[:1] or self.prober.cutter.whole().inputs[:1]
        passes = tuple(dict.fromkeys(self.prober.run_candidate(Piece((), fed, fed)).engagement.switches))

        def with_first(count: int, afresh: bool = False) -> str:
            return self.under(replace(self.candidate, without=passes[count:]), afresh)

        if not passes or with_first(0) != "cured":
            return
        # The slice is good with the first `low` passes alone, and not with the first `high`.
        low, high = 0, len(passes)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if with_first(middle) == "cured" else (low, middle)
        # A fault that comes and goes would lead the bisection to any pass at all.
        if all(with_first(low, True) == "cured" and with_first(high, True) == "same" for _ in range(REPEATS)):
            self.found = Blame(guilty_pass=passes[low])

    def find_stage(self, baseline: Pipeline) -> None:
        decomposed = "cured" if baseline.kind is PRIM else self.under(replace(self.candidate, name=PRIM.name))
        if decomposed == "same":
            self.found = Blame(stage="decomposition")
            return
        unfused = self.under(self.candidate.with_env(FALLBACK))
        if unfused == "cured":
            self.found = Blame(stage="generated code")
        elif unfused == "same" and decomposed == "cured":
            # Only now, because switching one of these off also changes the kernels.
            cures = (
                stage
                for stage, off in OPTIONAL_STAGES.items()
                if self.under(self.candidate.with_env(off)) == "cured"
            )
            self.found = Blame(stage=next(cures, "graph passes"))

    def find_kernel_and_ops(self) -> None:
        if self.found.stage == "decomposition":
            return
        if self.found.stage == "generated code" and self.has_time():
            failure = self.prober.run_candidate(self.piece, accuracy_check(self.prober)).failure
            if failure and (named := FAILED_KERNEL.search(f"{failure.message}\n{failure.log}")):
                self.found = replace(self.found, kernel=named[1])

        # CINN sees the decomposed ops, and `prim` lists those without the risk of crashing on them.
        names = self.prober.run_candidate(
            self.piece, replace(self.candidate, name=PRIM.name)
        ).engagement.switches
        already = [name for name in dict(self.candidate.env).get(DENY_FLAG, "").split(";") if name]

        def cures(denied: Sequence[str]) -> bool:
            flag = ";".join([*already, *denied])
            if cured := self.under(self.candidate.with_env({DENY_FLAG: flag})) == "cured":
                self.found = replace(self.found, deny_ops=flag)
            return cured

        if names and cures(names):
            drop_unneeded(names, cures)
