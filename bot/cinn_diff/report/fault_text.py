"""Describes a finding in a title and a few sentences. Text from the results is in backticks."""

from __future__ import annotations

from ..core.results import Fault, Mismatch
from .findings import Finding
from .numbers import count, op_name
from .row_text import result_words
from .safe_text import one_line

HAPPENINGS: dict[str | None, str] = {
    "values": "gives different values",
    "nan": "gives NaN or infinity",
    "shape": "gives a different shape",
    "dtype": "gives a different dtype",
    "crash": "crashes",
    "timeout": "hangs",
    "inferred_shape": "has a wrong inferred shape",
}
# A longer slice is named by its failing op alone.
MAX_OPS_IN_TITLE = 3
MAX_NAME_LENGTH = 80


def quoted(text: object) -> str:
    return f"`{one_line(text, MAX_NAME_LENGTH).replace('`', '')}`"


def title(finding: Finding) -> str:
    fault = finding.fault
    models = quoted(finding.row.name) if len(finding.rows) == 1 else count(len(finding.rows), "model")
    if finding.gates:
        return f"{models} failed a speed gate"
    if not (fault and fault.op):
        return f"{models}: {result_words(finding.row)}"
    is_short = fault.minimal and 0 < len(fault.slice) <= MAX_OPS_IN_TITLE
    ops = " → ".join(quoted(op_name(op)) for op in (fault.slice if is_short else [fault.op]))
    subject = f"The backward of {ops}" if fault.phase == "backward" else ops
    return f"{subject} {_happening(finding, fault)} in {models}"


def blamed(fault: Fault) -> list[str]:
    """Return what is known of the part of the compiler that has the fault."""
    parts = {
        "pass": fault.guilty_pass,
        "stage": fault.stage,
        "kernel": fault.kernel,
        "goes away with": fault.deny_ops and f"FLAGS_deny_cinn_ops={fault.deny_ops}",
    }
    return [f"{name} {quoted(value)}" for name, value in parts.items() if value]


def sentences(finding: Finding) -> list[str]:
    """Return what went wrong, and which side is wrong where that is known. A crash's error is apart."""
    row, fault = finding.row, finding.fault
    if finding.gates:
        return list(finding.gates)
    found = []
    # A row's message is about its first failure, and may repeat a crash's error or describe the difference.
    is_first = fault is None or fault is row.first_failing_op
    message = row.message if is_first and row.message != (fault and fault.message) else None
    mismatch = finding.mismatch
    if mismatch and not (message and mismatch.sides):
        found.append(_difference(finding, mismatch))
    if message:
        found.append(message)
    return found + (_circumstances(finding, fault) if fault else [])


def _happening(finding: Finding, fault: Fault) -> str:
    if fault.unstable:
        return "varies from run to run"
    mismatch = finding.mismatch
    symptom = fault.symptom or (mismatch.symptom if mismatch else None)
    worst = mismatch.worst[0] if mismatch and mismatch.worst else None
    if symptom == "nan" and worst and worst.candidate.lstrip("-") not in ("nan", "inf"):
        return "loses a NaN or an infinity"
    return HAPPENINGS.get(symptom, "fails")


def _difference(finding: Finding, mismatch: Mismatch) -> str:
    row, fault = finding.row, finding.fault
    tensor = fault.tensor if fault and fault.tensor else quoted(mismatch.tensor)
    tensor = tensor[0].upper() + tensor[1:]
    sides = mismatch.sides or [row.baseline or "baseline", row.candidate or "candidate"]
    if mismatch.detail or not mismatch.worst:
        return f"{tensor} differs: {mismatch.detail or mismatch.symptom}."
    worst = mismatch.worst[0]
    values = (
        f"{quoted(worst.candidate)} under {quoted(sides[-1])} and {quoted(worst.baseline)} "
        f"under {quoted(sides[0])}"
    )
    if mismatch.total == 1:
        return f"{tensor} is {values}."
    return f"{tensor} differs in {mismatch.differing:,} of {mismatch.total:,} values. The worst is {values}."


def _circumstances(finding: Finding, fault: Fault) -> list[str]:
    found = []
    if fault.wrong_side == "baseline":
        found.append(f"The wrong side is {quoted(finding.row.baseline or 'baseline')}.")
    # A crash or a guilty pass has named the side already.
    if fault.side_evidence and not (fault.message or fault.guilty_pass or fault.unstable):
        found.append(fault.side_evidence)
    if fault.step is not None and finding.row.loss_curve:
        found.append(f"It begins at training step {fault.step}, counting from 0.")
    if fault.second_set:
        found.append("Only the second set of inputs shows it.")
    if fault.edge:
        found.append(fault.edge)
    if fault.rank is not None:
        found.append(f"It showed on rank {fault.rank}.")
    if fault.op and not fault.minimal:
        found.append("The search stopped early, so fewer ops may show it.")
    if fault.known_reason and finding.mark == "known":
        found.append(f"It is known: {fault.known_reason}")
    return found
