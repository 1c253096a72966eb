"""Tells what is wrong with a row in plain lines, for the terminal and for JUnit."""

from __future__ import annotations

from ..core.results import Fault, Mismatch, ModelResult
from .outline import case_words
from .safe_text import MAX_PROSE, one_line

ON_BASE = {"pass": "new in this PR", "fail": "also fails on base"}
REASONS_SHOWN = 5


def describe(row: ModelResult) -> list[str]:
    lines = [row.message] if row.message else []
    if row.cases:
        lines.append(case_words(row))
        lines += [
            f"{e.count:,} set aside, first {e.example}: {e.reason}"
            for e in row.cases.set_aside[:REASONS_SHOWN]
        ]
    for fault in row.faults:
        lines += _fault_lines(fault)
    if row.mismatch and not any(fault.mismatch for fault in row.faults):
        lines.append(_mismatch_line(row.mismatch))
    lines += [ON_BASE[row.on_base]] if row.on_base else []
    lines += row.speed.failed_gates if row.speed else []
    lines += [f"known failure no longer seen: {entry}" for entry in row.fixed_known_failures]
    return [one_line(line, MAX_PROSE) for line in lines]


def _fault_lines(fault: Fault) -> list[str]:
    place = [
        fault.op or "an op that was not identified",
        f"({fault.phase})" if fault.phase else None,
        f"in {fault.layer}" if fault.layer else None,
        f"at {fault.source}" if fault.source else None,
    ]
    details = {
        "slice" if fault.minimal else "smallest failing slice so far": ", ".join(fault.slice),
        "difference": _mismatch_line(fault.mismatch) if fault.mismatch else None,
        "message": fault.message,
        "data": "only the second set shows it" if fault.second_set else None,
        "wrong side": fault.side_evidence and f"{fault.wrong_side or 'not known'}. {fault.side_evidence}",
        f"smallest of {fault.occurrences:,} ({fault.case_label})": "; ".join(
            line.partition("  #")[0] for line in fault.case
        ),
        "pass": fault.guilty_pass,
        "stage": fault.stage,
        "kernel": fault.kernel,
        "FLAGS_deny_cinn_ops": fault.deny_ops,
        "known failure": fault.known_reason,
        "test": fault.test,
        "reproducer": fault.repro,
        "files": ", ".join(fault.files),
    }
    return [" ".join(filter(None, place)), *(f"{name}: {value}" for name, value in details.items() if value)]


def _mismatch_line(mismatch: Mismatch) -> str:
    if mismatch.detail or not mismatch.total:
        return f"{mismatch.tensor}: {mismatch.detail or mismatch.symptom}"
    line = f"{mismatch.differing:,} of {mismatch.total:,} values differ in {mismatch.tensor}"
    for worst in mismatch.worst[:1]:
        line += f"; at {worst.index}, baseline {worst.baseline} and candidate {worst.candidate}"
    return line
