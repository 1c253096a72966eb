"""Builds a row from its evidence. Nothing else decides whether a row passes.

A *row* is one model at one input size. Its evidence is the result of each captured call and, as far as they
were gathered, the diagnoses of its faults, the same row on the base branch's Paddle, and its timings.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Literal

from ..faults.key import greatest, key_of
from ..faults.known_failures import KnownFault, entry_for
from ..faults.triage import ranked
from ..judge.compare import tolerance_used
from ..judge.judgement import Judgement, lack_of_evidence
from ..judge.runs import Failure
from ..pipelines import PIPELINES
from ..results import (
    CANDIDATE_WRONG,
    WITHIN_TOLERANCE,
    Code,
    Fault,
    Mode,
    ModelResult,
    Speed,
    Status,
    status_of,
)
from ..search.blame import Blame
from ..search.locate import Findings, Located
from ..search.wrong_side import SideEvidence
from ..speed import SpeedGates

MOST_NAMED = 5
ALSO_ON_BASE = "The base branch's Paddle has it too."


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
        excused = status != "unstable" and self.findings.rest_passes and all(found.known for found in located)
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
    if lack := lack_of_evidence([call.judgement.evidence for call in calls]):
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


def build_rows(sizes: Sequence[RowEvidence]) -> list[ModelResult]:
    """The rows of one model. A known failure that shows at one input size is not fixed at the others."""
    seen = {located.known for evidence in sizes for located in evidence.located}
    all_pass = all(decide(evidence).passes for evidence in sizes)
    return [
        with_new_errors(
            _build_row(evidence, [it.op for it in evidence.spec.known if all_pass and it not in seen])
        )
        for evidence in sizes
    ]


def fails_alike(head: RowEvidence, base: RowEvidence) -> bool:
    """Wherever the row does not pass, both sides give the very bits that they give on the base's Paddle."""
    if not head.is_wrong or len(head.calls) != len(base.calls):
        return False
    pairs = ((ours.judgement, theirs.judgement) for ours, theirs in zip(head.calls, base.calls, strict=True))
    return all(it.status in WITHIN_TOLERANCE or (it.digest and it.digest == old.digest) for it, old in pairs)


def base_faults_as_known(base: RowEvidence) -> list[KnownFault]:
    """Entries that excuse just what the row shows on the base branch's Paddle."""
    entries = []
    for call in base.calls:
        faults = [located.fault for located in call.findings.located if located.fault.op]
        places = Counter(key_of(fault) for fault in faults for _ in range(fault.occurrences))
        entries += [replace(entry_for(fault, ALSO_ON_BASE), places=places[key_of(fault)]) for fault in faults]
    return entries


def with_new_errors(row: ModelResult) -> ModelResult:
    """Beside old faults, the errors that a row gives are those of its new ones."""
    new = [fault for fault in row.faults if fault.on_base == "pass"]
    if not (new and any(fault.on_base == "fail" for fault in row.faults)):
        return row
    pairs = (it for fault in new if fault.mismatch for it in fault.mismatch.worst)
    errors = (abs(_number(it.candidate) - _number(it.baseline)) for it in pairs)
    return replace(
        row, max_abs_error=greatest(*filter(math.isfinite, errors)), max_rel_error=None, tolerance_used=None
    )


def _number(text: str) -> complex:
    with suppress(ValueError):
        return complex(text)
    return text == "True"


def _mended(evidence: RowEvidence, faults: Sequence[Fault]) -> list[Fault]:
    """Only where the row was judged to its end."""
    if not evidence.base or not (evidence.all_located or decide(evidence).passes) or evidence.is_as_on_base:
        return []
    old = (found.fault for found in evidence.base.located if found.fault.op)
    return [it for it in old if not any(key_of(it)[:2] == key_of(fault)[:2] for fault in faults)]


def unjudged_row(spec: RowSpec, status: Literal["error", "missing", "skipped"], message: str) -> ModelResult:
    """For a row that the run did not get to, lost or left out."""
    return ModelResult(
        spec.name,
        status,
        spec.model,
        mode=spec.mode,
        baseline=spec.baseline,
        candidate=spec.candidate,
        message=message,
    )


def _build_row(evidence: RowEvidence, fixed: Sequence[str]) -> ModelResult:
    spec, calls, decision = evidence.spec, evidence.calls, decide(evidence)
    judgement, faults = decision.judgement, ranked(located_faults(evidence))
    own = [call for call in calls if not call.second_set]
    comparisons = [comparison for call in calls for comparison in call.judgement.comparisons]
    # A row that fails for something else than these errors must not look as if it were within tolerance.
    used = tolerance_used(comparisons)
    return ModelResult(
        spec.name,
        judgement.status,
        spec.model,
        known=decision.standing == Standing.KNOWN,
        on_base=(faults[0].on_base if faults else None) or row_on_base(evidence),
        max_abs_error=greatest(*(found.max_abs_error for found in comparisons)),
        max_rel_error=greatest(*(found.max_rel_error for found in comparisons)),
        tolerance_used=None if judgement.status in CANDIDATE_WRONG and (used or 0) <= 1 else used,
        probes=evidence.probes,
        first_failing_op=faults[0] if faults else None,
        other_faults=faults[1:],
        mode=("train" if any(call.training for call in calls) else "eval") if calls else spec.mode,
        baseline=spec.baseline,
        candidate=spec.candidate,
        input_shapes=calls[0].input_shapes if calls else [],
        tensors=sum(len({c.tensor for c in call.judgement.comparisons}) for call in own) if calls else None,
        rewrites=sum(call.judgement.engagement.rewrites for call in own) if comparisons else None,
        compiled_share=evidence.compiled_share,
        mismatch=judgement.probe.mismatch if judgement.probe else judgement.against_original,
        noise=judgement.noise,
        speed=spec.gates.applied_to(evidence.timing, evidence.has_base)
        if isinstance(evidence.timing, Speed)
        else None,
        message=judgement.message,
        log_tail=judgement.failure.log or None if judgement.failure else None,
        notes=list(dict.fromkeys(_notes(evidence, decision))),
        fixed_known_failures=list(fixed),
        base_status=decide(evidence.base).judgement.status if evidence.base else None,
        seconds=evidence.seconds,
        mended=_mended(evidence, faults),
    )


def located_faults(evidence: RowEvidence) -> list[Fault]:
    """In the order of `evidence.located`."""
    located = evidence.located
    excused_whole = evidence.is_excused_whole
    every = [found for call in evidence.calls for found in call.findings.located]
    second_set = {id(found) for call in evidence.calls if call.second_set for found in call.findings.located}
    return [
        replace(
            diagnosis.applied_to(found.fault),
            log_tail=found.probe.failure.log or None if found.probe.failure else None,
            second_set=id(found) in second_set,
            on_base=_fault_on_base(found.fault, evidence),
            known_reason=found.known.reason if found.known else ALSO_ON_BASE if excused_whole else None,
            largest_error=greatest(
                *(it.fault.largest_error for it in (found, *filter(found.is_same, every)))
            ),
        )
        for found, diagnosis in zip(located, evidence.diagnoses or [Diagnosis()] * len(located), strict=True)
    ]


def row_on_base(evidence: RowEvidence) -> Literal["pass", "fail"] | None:
    """For a failing row: how it did on the base branch's Paddle."""
    if not evidence.base or decide(evidence).judgement.status not in CANDIDATE_WRONG:
        return None
    status = decide(evidence.base).judgement.status
    return "pass" if status in WITHIN_TOLERANCE else "fail" if status in CANDIDATE_WRONG else None


def _fault_on_base(fault: Fault, evidence: RowEvidence) -> Literal["pass", "fail"] | None:
    """A base that fails for another reason does not make this fault an old one."""
    base = evidence.base
    if not base or decide(evidence).judgement.status not in CANDIDATE_WRONG:
        return None
    if evidence.is_as_on_base or any(
        it.matches(fault) and it.allows(fault) for it in base_faults_as_known(base)
    ):
        return "fail"
    return "pass" if row_on_base(evidence) == "pass" or (fault.op and base.all_located) else None


def _uncompared(calls: Sequence[CallResult]) -> list[str]:
    """A tensor that the second set brought to life was compared after all."""
    names: list[list[str]] = []
    for call in calls:
        uncompared = call.judgement.evidence.uncompared
        if not call.second_set:
            names.append(uncompared)
        elif call.judgement.comparisons:
            names[-1] = [name for name in names[-1] if name in uncompared]
    return list(dict.fromkeys(name for group in names for name in group))


def _notes(evidence: RowEvidence, decision: Decision) -> list[str]:
    calls, timing, gates = evidence.calls, evidence.timing, evidence.spec.gates
    notes = [note for call in calls for note in (*call.notes, *call.judgement.notes, *call.findings.notes)]
    first_failing = next((call for call in calls if call.standing == Standing.FAILED), None)
    if first_failing and first_failing.second_set and not evidence.is_excused_whole:
        notes.append("It fails on the second set of data: other inputs, and constant weights moved.")
    if uncompared := _uncompared(calls):
        more = f" and {len(uncompared) - MOST_NAMED} more" if uncompared[MOST_NAMED:] else ""
        named = ", ".join(uncompared[:MOST_NAMED])
        notes.append(f"Not compared, being empty, all NaN or lost in noise: {named}{more}.")
    trained = [call for call in calls if call.training]
    if (
        decision.standing <= Standing.NOISE
        and trained
        and not any(call.judgement.evidence.gradients for call in trained)
    ):
        notes.append("No output is differentiable, so no gradient was compared.")
    notes += [*evidence.notes, *(note for diagnosis in evidence.diagnoses for note in diagnosis.notes)]
    if evidence.base and decision.judgement.status in CANDIDATE_WRONG and not row_on_base(evidence):
        notes.append(
            f"The base branch's Paddle could not judge it. {decide(evidence.base).judgement.message}"
        )
    elif evidence.base and any(fault.op and not fault.on_base for fault in located_faults(evidence)):
        notes.append("The base branch's Paddle fails too, and not all of its faults could be located.")
    if isinstance(timing, Speed):
        speed = gates.applied_to(timing, evidence.has_base)
        notes += speed.unchecked_gates
        notes += [
            f"Allowed, since the base fails it too: {it}"
            for it in speed.old_gates
            if gates.allow_old_failures
        ]
        notes += [f"It now meets {gate}, which the base does not." for gate in speed.fixed_gates]
    elif timing and decision.passes:
        notes.append(f"Its speed could not be measured: {timing.failure.message}")
    return notes
