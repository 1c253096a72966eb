"""Turns a row's ledger and faults into its entry of results.json."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from ..checks import Check, completed, decide, lets_pass, outcomes
from ..compare.tensors import tolerance_used
from ..faults.classify import classify_fault, status_on_base
from ..faults.key import greatest
from ..faults.triage import ranked
from ..names import some_of
from ..results import CANDIDATE_WRONG, WITHIN_TOLERANCE, Fault, ModelResult
from .model_row import CallResult, CaptureResult, RowSpec
from .plotted_errors import tensor_errors


def build_row(
    captured: CaptureResult,
    calls: Sequence[CallResult],
    checks: Sequence[Check],
    faults: Sequence[Fault] = (),
    base: ModelResult | None = None,
) -> ModelResult:
    """Build a row from its checks and faults.

    `base` is the same row on the base's Paddle, if it ran there.
    """
    spec = captured.spec
    if captured.skip_reason:
        return unresolved_row(spec, "skipped", captured.skip_reason)
    deciding = decide(checks)
    status = deciding.status or "error"
    own = [call.comparison for call in calls if call.check == "results"]
    comparisons = [tensor_comparison for call in calls for tensor_comparison in call.comparison.tensors]
    # A row that fails for another reason than these errors must not look as if it were within tolerance.
    used = tolerance_used(comparisons)
    shown = _deciding_call(calls, deciding, spec).comparison
    row = ModelResult(
        spec.name,
        status,
        spec.model,
        known=deciding.expected,
        max_abs_error=greatest(*(found.max_abs_error for found in comparisons)),
        max_rel_error=greatest(*(found.max_rel_error for found in comparisons)),
        tolerance_used=None if status in CANDIDATE_WRONG and (used or 0) <= 1 else used,
        mode=("train" if captured.training else "eval") if calls else spec.mode,
        baseline=spec.baseline,
        candidate=spec.candidate,
        input_shapes=next(iter(captured.input_shapes), []),
        tensors=sum(len({found.tensor for found in comparison.tensors}) for comparison in own)
        if calls
        else None,
        rewrites=sum(comparison.compile_stats.rewrites for comparison in own) if comparisons else None,
        compiled_share=captured.compiled_share,
        mismatch=shown.probe.mismatch if shown.probe else shown.reference_mismatch,
        noise=shown.noise,
        message=deciding.reason,
        log_tail=(deciding.failure.log or None) if deciding.failure else None,
        notes=list(dict.fromkeys(_notes(captured, calls, deciding))),
        checks=outcomes((check.name, check.outcome) for check in checks),
        tensor_errors=tensor_errors(call.comparison for call in calls),
    ).with_faults(ranked(faults))
    return with_new_errors(_with_base(row, base)) if base else row


def unresolved_row(
    spec: RowSpec, status: Literal["error", "missing", "skipped"], message: str
) -> ModelResult:
    """Return a row that the run did not get to, lost or left out."""
    checks = [] if status == "skipped" else completed([])
    return ModelResult(
        spec.name,
        status,
        spec.model,
        mode=spec.mode,
        baseline=spec.baseline,
        candidate=spec.candidate,
        message=message,
        checks=outcomes((check.name, check.outcome) for check in checks),
    )


def with_fixed_known_failures(rows: Sequence[ModelResult], specs: Sequence[RowSpec]) -> list[ModelResult]:
    """Return the rows, each with the known failures that no fault matches any more.

    `rows` are the sizes of one model. A known failure that shows at one size is not fixed at the others.
    """
    if not all(row.known or row.status in WITHIN_TOLERANCE for row in rows):
        return list(rows)
    faults = [fault for row in rows for fault in row.faults]
    return [
        replace(
            row,
            fixed_known_failures=[entry.op for entry in spec.known if not any(map(entry.matches, faults))],
        )
        for row, spec in zip(rows, specs, strict=True)
    ]


def with_new_errors(row: ModelResult) -> ModelResult:
    """Return the row with only the errors of its new faults, if it also has pre-existing failures."""
    new = [fault for fault in row.faults if fault.on_base == "pass"]
    if not (new and any(classify_fault(row, fault) == "pre-existing" for fault in row.faults)):
        return row
    elements = (element for fault in new if fault.mismatch for element in fault.mismatch.worst)
    errors = (element.error for element in elements)
    return replace(
        row, max_abs_error=greatest(*filter(math.isfinite, errors)), max_rel_error=None, tolerance_used=None
    )


def _deciding_call(calls: Sequence[CallResult], deciding: Check, spec: RowSpec) -> CallResult:
    """Return the call whose mismatch and noise the row shows: the first that ended as the deciding check did.

    Return an empty, passing call if there is none.
    """
    alike = (call for call in calls if call.comparison.status == deciding.status)
    return next(
        (call for call in alike if call.is_expected(spec) == deciding.expected), CallResult("results")
    )


def _with_base(row: ModelResult, base: ModelResult) -> ModelResult:
    """Add the base's status and error to a row and, if the row fails, whether the base has that failure."""
    base_symptom = base.mismatch.symptom if base.mismatch else None
    row = replace(
        row, base_status=base.status, base_max_abs_error=base.max_abs_error, base_symptom=base_symptom
    )
    if row.status not in CANDIDATE_WRONG:
        return row
    on_base = status_on_base(base.status)
    notes = []
    if on_base is None:
        notes.append(f"The base branch's Paddle gave no verdict on this row. {base.message}")
    elif any(fault.on_base is None for fault in row.faults):
        notes.append("The base branch's Paddle fails too, but not every fault could be compared with it.")
    if row.first_failing_op:
        on_base = row.first_failing_op.on_base
    elif on_base == "fail":
        # With no fault to compare, nothing shows that the base fails in the same way.
        on_base = None
    return replace(row, on_base=on_base, notes=[*row.notes, *notes])


def _uncompared(calls: Sequence[CallResult]) -> list[str]:
    """Return the tensors that held nothing to compare, on the first input set or on the second."""
    names: list[list[str]] = []
    for call in calls:
        uncompared = call.comparison.evidence.uncompared
        if call.check == "results":
            names.append(uncompared)
        elif call.check == "second_inputs" and call.comparison.tensors:
            names[-1] = [name for name in names[-1] if name in uncompared]
    return list(dict.fromkeys(name for group in names for name in group))


def _notes(captured: CaptureResult, calls: Sequence[CallResult], deciding: Check) -> Iterator[str]:
    """Yield the sentences that the report shows with a row, such as which tensors were not compared."""
    for call in calls:
        yield from (*call.comparison.notes, *call.findings.notes)
        if not (call.agrees or call.is_wrong) and call.comparison.message not in (None, deciding.reason):
            yield f"The check `{call.check}` is unresolved. {call.comparison.message}"
    if deciding.name == "second_inputs" and deciding.outcome == "failed" and not deciding.expected:
        yield "It fails on the second input set, which has other values for the inputs and constant weights."
    if uncompared := _uncompared(calls):
        yield f"Not compared, because they are empty, all NaN or lost in noise: {some_of(uncompared)}."
    has_gradients = any(call.comparison.evidence.gradients for call in calls)
    if captured.training and lets_pass(deciding) and not (deciding.expected or has_gradients):
        yield "No output is differentiable, so no gradient was compared."
    yield from captured.notes
