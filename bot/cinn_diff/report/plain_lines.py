"""Lists all that is known of a row in plain lines, for JUnit and the Python API."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..core.faults.classify import OnBase, classify_gates, fault_on_base
from ..core.results import BaseDiff, Fault, Mismatch, ModelResult, Speed
from .numbers import count
from .row_text import case_words
from .safe_text import MAX_PROSE, one_line

ON_BASE = {
    "pass": "new: the base Paddle does not have it",
    "fail": "pre-existing: the base Paddle has it too",
}
MAX_REASONS_SHOWN = 5
MAX_NAMES_SHOWN = 16


def describe(row: ModelResult) -> list[str]:
    """Return what went wrong in a row, as lines of plain text."""
    lines = [row.message] if row.message else []
    if row.cases:
        lines.append(case_words(row))
        lines += [
            f"{entry.count:,} unsupported, such as {entry.example}: {entry.reason}"
            for entry in row.cases.set_aside[:MAX_REASONS_SHOWN]
        ]
    for fault in row.faults:
        lines += _fault_lines(fault, fault_on_base(row, fault))
    if row.mismatch and not any(fault.mismatch for fault in row.faults):
        lines.append(_mismatch_line(row.mismatch))
    lines += [ON_BASE[row.on_base]] if row.on_base and not row.faults else []
    lines += [f"fixed: {fault.op} ({fault.phase}, {fault.symptom})" for fault in row.mended]
    speed = row.speed or Speed()
    for gate, category in classify_gates(speed).items():
        mark = "fail" if category == "pre-existing" else "pass" if speed.relative_to_base else None
        lines.append(
            f"fixed: {gate}" if category == "fixed" else f"{gate} ({ON_BASE[mark]})" if mark else gate
        )
    lines += [f"known failure no longer seen: {entry}" for entry in row.fixed_known_failures]
    return [one_line(line, MAX_PROSE) for line in lines]


def _fault_lines(fault: Fault, on_base: OnBase) -> list[str]:
    """Return a line that says where a fault is, and a line for each detail that is known."""
    place = [
        fault.op or "an op that was not identified",
        f"({fault.phase})" if fault.phase else None,
        f"in {fault.layer}" if fault.layer else None,
        f"at {fault.source}" if fault.source else None,
        f"on rank {fault.rank}" if fault.rank is not None else None,
        f"({ON_BASE[on_base]})" if on_base else None,
    ]
    details = {
        "subgraph" if fault.minimal else "smallest failing subgraph so far": ", ".join(fault.slice),
        "difference": _mismatch_line(fault.mismatch) if fault.mismatch else None,
        "message": fault.message,
        "data": "only the second input set shows the fault" if fault.second_set else None,
        "wrong side": fault.side_evidence and f"{fault.wrong_side or 'not known'}. {fault.side_evidence}",
        f"smallest of {fault.occurrences:,} ({fault.case_label})": "; ".join(
            line.partition("  #")[0] for line in fault.case
        ),
        "edge": fault.edge,
        "changed in": ", ".join(fault.changed_in),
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


def diff_line(diff: BaseDiff, quote: Callable[[str], str] = str) -> str:
    """Return a sentence on what the comparison of compiled code found. `quote` formats each name."""

    def named(names: Sequence[str]) -> str:
        more = f" and {len(names) - MAX_NAMES_SHOWN:,} more" if names[MAX_NAMES_SHOWN:] else ""
        return f" ({', '.join(map(quote, names[:MAX_NAMES_SHOWN]))}{more})" if names else ""

    kinds = ((diff.compared - diff.rows - diff.packs, "op case"), (diff.packs, "pack"), (diff.rows, "model"))
    what = " and ".join(count(*pair) for pair in kinds if pair[0]) or "nothing"
    under = ", ".join(map(quote, diff.pipelines[:MAX_NAMES_SHOWN]))
    unknown = (
        f" For {diff.unknown:,} this is unknown, because two compiles by one Paddle gave different code."
        if diff.unknown
        else ""
    )
    results = f"{diff.results_changed:,} changed results{named(diff.results_changed_in)}"
    if not diff.code_changed:
        results = f", but {results}" if diff.results_changed else ", nor any bit of a result"
        return f"No compiled code changed in {what} under {under}{results}.{unknown}"
    code = f"{diff.code_changed:,} changed code{named([change.name for change in diff.changes])}"
    return f"Of {what} under {under}, {code}, and {results}.{unknown}"


def _mismatch_line(mismatch: Mismatch) -> str:
    if mismatch.detail or not mismatch.total:
        return f"{mismatch.tensor}: {mismatch.detail or mismatch.symptom}"
    line = f"{mismatch.differing:,} of {mismatch.total:,} values differ in {mismatch.tensor}"
    for worst in mismatch.worst[:1]:
        sides = mismatch.sides or ["baseline", "candidate"]
        line += f"; at {worst.index}, {sides[0]} {worst.baseline} and {sides[-1]} {worst.candidate}"
    return line
