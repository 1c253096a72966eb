"""Describes a finding in a title and a few sentences. Text from the results is in backticks."""

from __future__ import annotations

from ..core.results import Fault, Mismatch
from .findings import Finding
from .numbers import count, op_name
from .row_text import result_words
from .safe_text import one_line

SYMPTOM_PHRASES: dict[str | None, str] = {
    "values": "gives different values",
    "nan": "gives NaN or infinity",
    "shape": "gives a different shape",
    "dtype": "gives a different dtype",
    "crash": "crashes",
    "timeout": "hangs",
    "inferred_shape": "has a wrong inferred shape",
}
# A longer subgraph is named by its failing op alone.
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
    return f"{subject} {_symptom_phrase(finding, fault)} in {models}"


def blamed(fault: Fault) -> list[str]:
    """Return phrases that name the pass, stage or kernel that has the fault, as far as they are known."""
    parts = {
        "pass": fault.guilty_pass,
        "stage": fault.stage,
        "kernel": fault.kernel,
        "goes away with": fault.deny_ops and f"FLAGS_deny_cinn_ops={fault.deny_ops}",
    }
    return [f"{name} {quoted(value)}" for name, value in parts.items() if value]


def sentences(finding: Finding) -> list[str]:
    """Return sentences on what went wrong, and on which side is wrong if that is known.

    A crash's error message is not included, because reports show it separately.
    """
    row = finding.row
    fault = finding.fault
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


def _symptom_phrase(finding: Finding, fault: Fault) -> str:
    if fault.unstable:
        return "varies from run to run"
    mismatch = finding.mismatch
    symptom = fault.symptom or (mismatch.symptom if mismatch else None)
    worst = mismatch.worst[0] if mismatch and mismatch.worst else None
    if symptom == "nan" and worst and worst.candidate.lstrip("-") not in ("nan", "inf"):
        return "loses a NaN or an infinity"
    return SYMPTOM_PHRASES.get(symptom, "fails")


def _difference(finding: Finding, mismatch: Mismatch) -> str:
    """Return a sentence that says which tensor differs, and gives its worst value on both sides."""
    row = finding.row
    fault = finding.fault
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
    """Return sentences on which side is wrong, when the fault appears, and whether it is known."""
    found = []
    if fault.wrong_side == "baseline":
        found.append(f"The wrong side is {quoted(finding.row.baseline or 'baseline')}.")
    # A crash or a failing pass already shows which side is wrong.
    if fault.side_evidence and not (fault.message or fault.guilty_pass or fault.unstable):
        found.append(fault.side_evidence)
    if fault.step is not None and finding.row.loss_curve:
        found.append(f"The fault begins at training step {fault.step}, counting from 0.")
    if fault.second_set:
        found.append("Only the second input set shows the fault.")
    if fault.edge:
        found.append(fault.edge)
    if fault.rank is not None:
        found.append(f"The fault appeared on rank {fault.rank}.")
    if fault.op and not fault.minimal:
        found.append("The search stopped early, so fewer ops may be enough to show the fault.")
    if fault.known_reason and finding.mark == "known":
        found.append(f"This is a known failure: {fault.known_reason}")
    return found
