"""A row's evidence, and the decision on it. Nothing else decides whether a row passes.

A *row* is one model at one input size. Its evidence is the result of each captured call and, as far as they
were gathered, the diagnoses of its faults, the same row on the base branch's Paddle, and its timings.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import IntEnum

from ..faults.known_failures import KnownFault
from ..judge.judgement import Judgement, lack_of_evidence
from ..judge.runs import Failure
from ..pipelines import PIPELINES
from ..results import (
    CANDIDATE_WRONG,
    Code,
    Fault,
    Mode,
    Speed,
    Status,
    status_of,
)
from ..search.blame import Blame
from ..search.locate import Findings, Located
from ..search.wrong_side import SideEvidence
from ..speed import SpeedGates


class Standing(IntEnum):
    """How a call or a row did. Of several, the greatest decides."""

    PASSED = 0
    NOISE = 1
    KNOWN = 2
    UNJUDGED = 3
    FAILED = 4


@dataclass(frozen=True)
class RowSpec:
    """What the config asks of a row."""

    name: str
    model: str
    mode: Mode
    baseline: str
    candidate: str
    # The known failures that are expected of this very row.
    known: tuple[KnownFault, ...] = ()
    amp: bool = False
    gates: SpeedGates = field(default_factory=SpeedGates)
    must_train: bool = False
    min_compiled_share: float = 0.0
    # False for a case, since a compiler leaves many ops alone. Its row then needs a kernel.
    must_rewrite: bool = True
    # False for a case, since zero is the right gradient of ops such as floor. It is still compared.
    needs_gradient: bool = True
    excuse_base_faults: bool = False


@dataclass
class CallResult:
    judgement: Judgement
    findings: Findings = field(default_factory=Findings)
    notes: list[str] = field(default_factory=list)
    training: bool = False
    second_set: bool = False
    half_precision: bool = False
    input_shapes: list[list[int]] = field(default_factory=list)

    @property
    def standing(self) -> Standing:
        status, located = self.judgement.status, self.findings.located
        if status not in CANDIDATE_WRONG:
            return {"pass": Standing.PASSED, "noise": Standing.NOISE}.get(status, Standing.UNJUDGED)
        excused = self.findings.rest_passes and all(found.known for found in located)
        return Standing.KNOWN if excused and located else Standing.FAILED


@dataclass(frozen=True)
class Diagnosis:
    """What was learnt of a fault after it was located. Paths are relative to the output folder."""

    blame: Blame = field(default_factory=Blame)
    files: tuple[str, ...] = ()
    repro: str | None = None
    test: str | None = None
    code: Code | None = None
    side: SideEvidence = field(default_factory=SideEvidence)
    code_diff: list[str] | None = None
    notes: tuple[str, ...] = ()

    def applied_to(self, fault: Fault) -> Fault:
        return replace(
            fault,
            guilty_pass=self.blame.guilty_pass,
            stage=self.blame.stage,
            deny_ops=self.blame.deny_ops,
            kernel=self.blame.kernel,
            files=list(self.files),
            repro=self.repro,
            test=self.test,
            code=self.code,
            wrong_side=self.side.wrong,
            side_evidence=self.side.sentence,
            code_diff=self.code_diff,
        )


@dataclass(frozen=True)
class Untimed:
    failure: Failure
    by_candidate: bool


@dataclass
class RowEvidence:
    spec: RowSpec
    # Why no call could be judged.
    failure: Failure | None = None
    calls: list[CallResult] = field(default_factory=list)
    # One for each of `located`, once they are made.
    diagnoses: list[Diagnosis] = field(default_factory=list)
    # The share of the model's weights that reached a graph and, if the rest ran eagerly, any reason given.
    compiled_share: float | None = None
    eager_reason: str | None = None
    # The base branch's Paddle may be there only to be timed, and then gives no evidence of its own.
    has_base: bool = False
    base: RowEvidence | None = None
    # What `fails_alike` said, when every call had been judged on both Paddles.
    is_as_on_base: bool = False
    timing: Speed | Untimed | None = None
    notes: list[str] = field(default_factory=list)
    probes: int = 0
    seconds: float = 0.0

    @property
    def located(self) -> list[Located]:
        """Each fault once, new ones first. A script meets the same fault at every step."""
        found: list[Located] = []
        for located in (located for call in self.calls for located in call.findings.located):
            if not any(earlier.known == located.known for earlier in filter(located.is_same, found)):
                found.append(located)
        return sorted(found, key=lambda located: located.known is not None)

    @property
    def was_compared(self) -> bool:
        """The candidate ran some call to its end."""
        return any(call.judgement.comparisons for call in self.calls)

    @property
    def all_located(self) -> bool:
        """It fails, and passes once its faults are bypassed."""
        failing = [call for call in self.calls if call.standing >= Standing.KNOWN]
        return bool(failing) and all(call.findings.rest_passes for call in failing)

    @property
    def is_wrong(self) -> bool:
        return any(call.judgement.status in CANDIDATE_WRONG for call in self.calls)

    @property
    def is_excused_whole(self) -> bool:
        """Nothing in it is the change's doing, so it needs no search."""
        return self.spec.excuse_base_faults and self.is_as_on_base

    @property
    def out_of_memory(self) -> bool:
        failures = (self.failure, *(call.judgement.failure for call in self.calls))
        return any(failure and failure.kind == "memory" for failure in failures)


@dataclass(frozen=True)
class Decision:
    judgement: Judgement
    standing: Standing

    @property
    def passes(self) -> bool:
        return self.standing <= Standing.KNOWN


def decide(evidence: RowEvidence) -> Decision:
    """The worst call decides. A pass must then meet every further demand for evidence."""
    if not evidence.calls:
        never = f"The model never ran a to_static program. {evidence.eager_reason or ''}"
        failure = evidence.failure or Failure("config", never.strip())
        status: Status = "not_compiled" if failure.kind == "unavailable" else "error"
        # No compiler has run yet.
        by_reference = failure.blames_pipeline or failure.kind == "memory"
        judgement = Judgement(status, message=failure.message, failure=failure, by_reference=by_reference)
        return Decision(judgement, Standing.UNJUDGED)
    worst = max(evidence.calls, key=lambda call: call.standing)
    standing = Standing.KNOWN if evidence.is_excused_whole else worst.standing
    if standing <= Standing.KNOWN and (objection := _objection(evidence)):
        return Decision(objection, CallResult(objection).standing)
    return Decision(worst.judgement, standing)


def _objection(evidence: RowEvidence) -> Judgement | None:
    spec, calls, timing = evidence.spec, evidence.calls, evidence.timing
    if lack := lack_of_evidence([call.judgement.evidence for call in calls], spec.needs_gradient):
        return Judgement("error", message=lack, by_reference=True)
    if spec.must_train and not any(call.training for call in calls):
        message = (
            "mode is train, but the model never ran a training graph: it was in eval mode, or gradients were "
            "switched off. Let it train, or use mode: eval."
        )
        return Judgement("error", message=message)
    share = evidence.compiled_share
    if evidence.eager_reason is not None and share is not None and share < spec.min_compiled_share:
        message = (
            f"The model mostly ran eagerly: {share:.0%} of its weights reached a graph, and "
            f"min_compiled_share asks for {spec.min_compiled_share:.0%}. {evidence.eager_reason}"
        )
        return Judgement("not_compiled", message=message.strip())
    rewrote = any(call.judgement.engagement.rewrites or call.findings.rest_rewrites for call in calls)
    if spec.must_rewrite and PIPELINES[spec.candidate].must_rewrite and not rewrote:
        message = (
            f"{spec.candidate} ran but compiled no kernel, so the agreement proves nothing about it. "
            "Check deny_ops, or use a model with ops that it compiles."
        )
        return Judgement("not_compiled", message=message)
    if spec.amp and not any(call.half_precision for call in calls):
        message = "amp is set, but the program holds no half-precision op: AMP needs a GPU. Remove amp here."
        return Judgement("error", message=message)
    if isinstance(timing, Untimed) and timing.by_candidate and timing.failure.blames_pipeline:
        message = f"The candidate agreed, then failed while it was timed. {timing.failure.message}"
        return Judgement(status_of(timing.failure.kind), message=message, failure=timing.failure)
    if isinstance(timing, Untimed) and spec.gates.any:
        return Judgement("error", message=f"A speed gate could not be measured: {timing.failure.message}")
    return None


def can_be_timed(evidence: RowEvidence) -> bool:
    decision = decide(evidence)
    return decision.passes and decision.judgement.status not in ("crash", "timeout")
