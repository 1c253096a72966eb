"""Converts the differences of two dumps into a row of results.json."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import PurePath

from ..core.compare.tensors import tolerance_used
from ..core.results import Fault, ModelResult, Status
from .analysis import INITIALISERS, Analysis
from .clusters import ClusterFault
from .dataflow import phase
from .pairing import Pair, is_compiled

MAX_FAULTS = 5
MAX_NAMED = 5


def result_row(name: str, analysis: Analysis) -> ModelResult:
    """Return the row of results for a comparison of two dumps."""
    gaps = list(_gaps(analysis))
    status: Status = "mismatch" if analysis.differing else "error" if gaps else "pass"
    faults = _faults(analysis)
    comparisons = analysis.comparisons.values()
    row = ModelResult(
        name,
        status,
        max_abs_error=max(
            (comparison.max_abs_error for comparison in comparisons if comparison.max_abs_error is not None),
            default=None,
        ),
        tolerance_used=tolerance_used(comparisons),
        max_rel_error=max(
            (comparison.max_rel_error for comparison in comparisons if comparison.max_rel_error is not None),
            default=None,
        ),
        first_failing_op=faults[0] if faults else None,
        other_faults=faults[1:],
        tensors=len(comparisons),
        message=" ".join([*_findings(analysis), *gaps]) or None,
        notes=list(_notes(analysis)),
    )
    if faults:
        row.mismatch = faults[0].mismatch
    elif analysis.differing:
        row.mismatch = analysis.in_detail(
            next(iter(analysis.dataflow.unexplained or analysis.differing))
        ).mismatch
    return row


def _faults(analysis: Analysis) -> list[Fault]:
    """Return a fault for each place where a difference starts: inside clusters first, then outside."""
    starts = {
        (cluster_fault.cluster.index, cluster_fault.start.variable): cluster_fault
        for cluster_fault in analysis.cluster_faults
    }
    faults = [_cluster_fault(analysis, fault) for fault in list(starts.values())[:MAX_FAULTS]]
    origins = analysis.dataflow.origins
    # Only the likeliest uncertain origin is shown as a fault. The message names the others.
    for origin in (origins[:1] + [origin for origin in origins[1:] if origin.certain])[:MAX_FAULTS]:
        faults.append(_fault(analysis, origin.output, [origin.output.base.op]))
    return faults


def _fault(analysis: Analysis, pair: Pair, ops: list[str]) -> Fault:
    """Return the fault of a differing pair of files. `ops` are the suspects, and the last is blamed."""
    mismatch = analysis.in_detail(pair).mismatch
    return Fault(
        ops[-1], phase(pair.base), ops, mismatch=mismatch, symptom=mismatch.symptom if mismatch else None
    )


def _cluster_fault(analysis: Analysis, located: ClusterFault) -> Fault:
    """Convert a fault inside a cluster into a Fault that names the cluster and the fusion group."""
    pair = analysis.difference_in(located.start.variable)
    fault = _fault(analysis, pair, [op.name for op in located.start.ops] or [pair.base.op])
    # With no cluster graph and only an input file, nothing names the op that wrote the variable.
    if not (located.start.ops or pair.base.is_output):
        fault.op = None
        fault.slice = []
    fault.layer = f"cluster_{located.cluster.index}"
    if located.compilation and located.cinn_start:
        group = located.cinn_start.ops[-1].group
        fault.layer += f"/fusion_groups_{located.compilation.index}" + (f"/group_{group}" if group else "")
        fault.files = list(filter(None, (located.compilation.dot_path, located.compilation.txt_path)))
    return fault


def _findings(analysis: Analysis) -> Iterator[str]:
    """Yield sentences on how many files differ, and on how certain the located op is."""
    if not analysis.differing:
        return
    yield f"{len(analysis.differing):,} of {len(analysis.comparisons):,} tensor files differ."
    flow = analysis.dataflow
    if flow.unexplained:
        names = _first_names([pair.variable for pair in flow.unexplained])
        yield (
            f"{names} differed before any dumped op wrote it. "
            "Start both runs from the same data and weights, and run one step: a dump keeps only the last."
        )
    for fault in analysis.cluster_faults[:1]:
        if len(fault.start.ops) != 1:
            yield "The values inside the cluster were not dumped, so any op of the subgraph may be the cause."
    if not analysis.cluster_faults:
        yield from _doubts_about_the_op(analysis)


def _doubts_about_the_op(analysis: Analysis) -> Iterator[str]:
    """Yield a sentence if the dumps do not show for certain which op failed first."""
    flow = analysis.dataflow
    ops = [origin.output.base.op for origin in flow.origins]
    if not ops:
        if not flow.unexplained:
            yield (
                "The order is uncertain, and the file names point to no op. "
                "Keep the file times when you copy a dump."
            )
    elif ops[0] in INITIALISERS or ops[0] == "feed":
        yield "The two runs did not start from the same values. Give both the same seed and data."
    elif is_compiled(flow.origins[0].output.candidate.op):
        yield "The op is uncertain: with no cluster files, this is just the last op that CINN fused."
    elif not flow.origins[0].certain:
        others = f" The other suspects: {_first_names(ops[1:])}." if ops[1:] else ""
        yield f"The order is uncertain: the {flow.ordered_by} make this op only the likeliest.{others}"
    elif ops[1:]:
        yield "Several ops have agreeing inputs and differing outputs; their order is uncertain."


def _gaps(analysis: Analysis) -> Iterator[str]:
    """Yield a sentence for the damaged files, and one for the files that each dump lacks."""
    if analysis.damaged:
        yield f"{_first_names(analysis.damaged)}. Dump that run again."
    for side, files in (
        ("candidate", analysis.pairing.only_base),
        ("baseline", analysis.pairing.only_candidate),
    ):
        if files:
            names = _first_names([PurePath(file.path).name for file in files])
            yield f"Missing from the {side} dump: {names}. Dump the same step of one model on both sides."


def _notes(analysis: Analysis) -> Iterator[str]:
    """Yield a sentence for each limit on what the two dumps could show."""
    if inside := analysis.pairing.fused_away:
        names = _first_names(sorted(inside))
        yield f"{len(inside):,} values inside compiled code are on one side only: {names}."
    if freed := sorted(PurePath(file.path).name for file in analysis.pairing.freed):
        names = _first_names(freed)
        yield f"These files are on one side only, so their variables were compared in other files: {names}."
    if not (
        analysis.candidate.clusters
        or any(is_compiled(file.op) for file in analysis.candidate.tensors.values())
    ):
        yield "The candidate dump has no cluster and no CINN op, so nothing shows that CINN ran."


def _first_names(names: Sequence[str]) -> str:
    return ", ".join(names[:MAX_NAMED]) + (
        f" and {len(names) - MAX_NAMED:,} more" if names[MAX_NAMED:] else ""
    )
