"""Turns a decided row into its entry of results.json: its errors, its notes, and its faults, new or old."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from ..faults.key import greatest, key_of
from ..faults.known_failures import KnownFault, entry_for
from ..faults.triage import ranked
from ..judge.compare import tolerance_used
from ..results import (
    CANDIDATE_WRONG,
    WITHIN_TOLERANCE,
    Fault,
    ModelResult,
    Speed,
)
from .model_row import CallResult, Decision, Diagnosis, RowEvidence, RowSpec, Standing, decide

MOST_NAMED = 5
ALSO_ON_BASE = "The base branch's Paddle has it too."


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
