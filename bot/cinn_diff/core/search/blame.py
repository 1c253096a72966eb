"""Names the part of the compiler behind a located fault, by switching parts off on its slice."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, cast

from ..arrays import nan_count
from ..compare.probe import Prober
from ..compare.shrink import OutOfTime, drop_unneeded
from ..graphs.subgraphs import Subgraph
from ..pipelines import FRONTEND, PRIM, STAGE_FLAGS, Pipeline
from ..results import Stage

DENY_FLAG = "FLAGS_deny_cinn_ops"
# Keeps CINN's graph passes, then turns each fusion back into plain ops.
FALLBACK = {"FLAGS_enable_fusion_fallback": "1"}
OPTIONAL_STAGES = {cast("Stage", stage): {flag: "0"} for stage, flag in STAGE_FLAGS.items()}
# Runs each fusion again as plain ops, and raises at the first that differs.
ACCURACY_CHECK = {"FLAGS_enable_cinn_accuracy_check": "1"}
FAILED_KERNEL = re.compile(r"Accuracy check failed, kernel name (\w+)")
REPEATS = 3


@dataclass(frozen=True)
class Blame:
    """The part of the compiler that causes a fault. A field stays None unless a probe shows its value."""

    guilty_pass: str | None = None
    stage: Stage | None = None
    deny_ops: str | None = None
    kernel: str | None = None


def blame(
    prober: Prober, nodes: Sequence[int], baseline: Pipeline, has_time: Callable[[], bool] = lambda: True
) -> Blame:
    """Find the part of the compiler that causes a fault. If time runs out, return what was found so far."""
    trial = _Trial(prober, prober.extractor.cut(nodes), has_time)
    with suppress(OutOfTime):
        match prober.candidate.kind.blame:
            case "passes":
                trial.find_pass()
            case "front end":
                trial.find_front_end_stage(baseline)
            case "stages" if trial.fails_in_front_end():
                trial.find_front_end_stage(baseline)
            case "stages":
                trial.find_stage()
                trial.find_kernel_and_ops()
    return trial.found


def accuracy_check(prober: Prober) -> Pipeline:
    """Return the candidate with CINN's accuracy check switched on, at the row's tolerance.

    Paddle's default tolerance is so tight that the check would name the first healthy kernel.
    """
    bounds = {
        f"FLAGS_accuracy_check_{bound}_{short}": f"{getattr(prober.rules.tolerances[dtype], bound):g}"
        for dtype, short in (("float32", "fp32"), ("float16", "fp16"), ("bfloat16", "bf16"))
        for bound in ("rtol", "atol")
    }
    return prober.candidate.with_env(ACCURACY_CHECK | bounds)


class _Trial:
    def __init__(self, prober: Prober, subgraph: Subgraph, has_time: Callable[[], bool]) -> None:
        self.prober = prober
        self.candidate = prober.candidate
        self.front_end = replace(self.candidate, name=FRONTEND.name)
        self.subgraph = subgraph
        self.has_time = has_time
        self.found = Blame()

    def under(self, pipeline: Pipeline, afresh: bool = False) -> Literal["cured", "same", "other"]:
        """Probe the subgraph under a pipeline, and return what became of the fault.

        `other` means that the probe failed in another way, such as a crash, which says nothing about this
        fault.
        """
        if not self.has_time():
            raise OutOfTime
        probe = (self.prober.probe_afresh if afresh else self.prober.probe_subgraph)(self.subgraph, pipeline)
        if probe.outcome == "good":
            return "cured"
        return (
            "same" if probe.kind and probe.kind == self.prober.probe_subgraph(self.subgraph).kind else "other"
        )

    def find_pass(self) -> None:
        """Find the pass that completes the fault.

        Earlier passes that only prepare its pattern are not blamed.
        """
        # A compile that crashes lists no passes, but every graph gets the same ones.
        fed = self.subgraph.inputs[:1] or self.prober.extractor.whole().inputs[:1]
        passes = tuple(
            dict.fromkeys(self.prober.run_candidate(Subgraph((), fed, fed)).compile_stats.switches)
        )

        def with_first(count: int, afresh: bool = False) -> str:
            """Probe with only the first `count` passes switched on, and return what became of the fault."""
            return self.under(replace(self.candidate, without=passes[count:]), afresh)

        if not passes or with_first(0) != "cured":
            return
        # The slice is good with the first `low` passes alone, and not with the first `high`.
        low = 0
        high = len(passes)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if with_first(middle) == "cured" else (low, middle)
        # A flaky fault would lead the bisection to any pass at all.
        if all(with_first(low, True) == "cured" and with_first(high, True) == "same" for _ in range(REPEATS)):
            self.found = Blame(guilty_pass=passes[low])

    def fails_in_front_end(self) -> bool:
        """Return whether CINN's front end alone, which makes no kernels, shows the same fault."""
        return self.under(self.front_end) == "same"

    def find_front_end_stage(self, baseline: Pipeline) -> None:
        """Record in `found` which stage of CINN's front end causes the fault, if the probes show that."""
        if self.prober.probe_subgraph(self.subgraph).symptom == "inferred_shape":
            self.found = Blame(stage="shape inference")
            return
        decomposed = "cured" if baseline.kind is PRIM else self.under(replace(self.candidate, name=PRIM.name))
        # Of these stages `prim` has only CSE.
        suspects: list[Stage] = ["CSE"] if decomposed == "same" else list(OPTIONAL_STAGES)
        without = {stage: self.under(replace(self.front_end, without=(stage,))) for stage in suspects}
        if cure := next((stage for stage in suspects if without[stage] == "cured"), None):
            self.found = Blame(stage=cure)
        elif decomposed == "same":
            self.found = Blame(stage="decomposition")
        elif (
            decomposed == "cured"
            and self.prober.probe_subgraph(self.subgraph).failure
            and "other" not in without.values()
        ):
            # Shape inference is the only stage left. It can end a process, but cannot change a number.
            self.found = Blame(stage="shape inference")

    def find_stage(self) -> None:
        """Record in `found` the fault's stage: the generated code, an optional stage or the graph passes."""
        unfused = self.under(self.candidate.with_env(FALLBACK))
        if unfused == "cured":
            self.found = Blame(stage="generated code")
        elif unfused == "same" and self.under(self.front_end) == "cured":
            # The optional stages are tried last, because switching one of them off also changes the kernels.
            cures = (
                stage
                for stage, off in OPTIONAL_STAGES.items()
                if self.under(self.candidate.with_env(off)) == "cured"
            )
            self.found = Blame(stage=next(cures, "graph passes"))

    def _holds_nan(self) -> bool:
        """Return whether the subgraph's inputs or the baseline's results hold a NaN.

        The accuracy check fails on any NaN, so it would name the first kernel that meets one.
        """
        runner = self.prober.runner
        arrays = [
            *map(runner.read, self.subgraph.inputs),
            *runner.run_baseline(self.subgraph).tensors.values(),
        ]
        return any(array is not None and nan_count(array) for array in arrays)

    def find_kernel_and_ops(self) -> None:
        """Record in `found` the kernel that fails CINN's accuracy check.

        Also record which ops must be denied to CINN so that the fault goes away.
        """
        if self.found.stage == "generated code" and self.has_time() and not self._holds_nan():
            failure = self.prober.run_candidate(self.subgraph, accuracy_check(self.prober)).failure
            if failure and (named := FAILED_KERNEL.search(f"{failure.message}\n{failure.log}")):
                self.found = replace(self.found, kernel=named[1])

        # CINN sees the decomposed ops, and `prim` lists those without the risk of crashing on them.
        names = self.prober.run_candidate(
            self.subgraph, replace(self.candidate, name=PRIM.name)
        ).compile_stats.switches
        already = [name for name in dict(self.candidate.env).get(DENY_FLAG, "").split(";") if name]

        def cures(denied: Sequence[str]) -> bool:
            """Return whether the fault goes away when CINN is denied these ops.

            If so, record the flag's value.
            """
            flag = ";".join([*already, *denied])
            if cured := self.under(self.candidate.with_env({DENY_FLAG: flag})) == "cured":
                self.found = replace(self.found, deny_ops=flag)
            return cured

        if names and cures(names):
            drop_unneeded(names, cures)
