"""Two dumps' differences as a row of results.json."""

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


def result_row(name: str, found: Analysis) -> ModelResult:
    gaps = list(_gaps(found))
    status: Status = "mismatch" if found.differing else "error" if gaps else "pass"
    faults = _faults(found)
    comparisons = found.comparisons.values()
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
        message=" ".join([*_findings(found), *gaps]) or None,
        notes=list(_notes(found)),
    )
    if faults:
        row.mismatch = faults[0].mismatch
    elif found.differing:
        row.mismatch = found.in_detail(next(iter(found.dataflow.unexplained or found.differing))).mismatch
    return row


def _faults(found: Analysis) -> list[Fault]:
    starts = {
        (cluster_fault.cluster.index, cluster_fault.start.variable): cluster_fault
        for cluster_fault in found.cluster_faults
    }
    faults = [_cluster_fault(found, fault) for fault in list(starts.values())[:MAX_FAULTS]]
    origins = found.dataflow.origins
    # Of the uncertain ones only the likeliest is shown as a fault; the message names the rest.
    for origin in (origins[:1] + [origin for origin in origins[1:] if origin.certain])[:MAX_FAULTS]:
        faults.append(_fault(found, origin.output, [origin.output.base.op]))
    return faults


def _fault(found: Analysis, pair: Pair, ops: list[str]) -> Fault:
    mismatch = found.in_detail(pair).mismatch
    return Fault(
        ops[-1], phase(pair.base), ops, mismatch=mismatch, symptom=mismatch.symptom if mismatch else None
    )


def _cluster_fault(found: Analysis, located: ClusterFault) -> Fault:
    pair = found.difference_in(located.start.variable)
    fault = _fault(found, pair, [op.name for op in located.start.ops] or [pair.base.op])
    if not (located.start.ops or pair.base.is_output):
        fault.op, fault.slice = None, []
    fault.layer = f"cluster_{located.cluster.index}"
    if located.compilation and located.cinn_start:
        group = located.cinn_start.ops[-1].group
        fault.layer += f"/fusion_groups_{located.compilation.index}" + (f"/group_{group}" if group else "")
        fault.files = list(filter(None, (located.compilation.dot_path, located.compilation.txt_path)))
    return fault


def _findings(found: Analysis) -> Iterator[str]:
    if not found.differing:
        return
    yield f"{len(found.differing):,} of {len(found.comparisons):,} tensor files differ."
    flow = found.dataflow
    if flow.unexplained:
        yield (
            f"{_some([pair.variable for pair in flow.unexplained])} differed before any dumped op wrote it. "
            "Start both runs from the same data and weights, and run one step: a dump keeps only the last."
        )
    for fault in found.cluster_faults[:1]:
        if len(fault.start.ops) != 1:
            yield "The values inside the cluster were not dumped, so any op of the slice may be the cause."
    if not found.cluster_faults:
        yield from _doubts_about_the_op(found)


def _doubts_about_the_op(found: Analysis) -> Iterator[str]:
    flow = found.dataflow
    ops = [origin.output.base.op for origin in flow.origins]
    if not ops:
        if not flow.unexplained:
            yield "The order is uncertain, and the names single out no op. Copy dumps with their file times."
    elif ops[0] in INITIALISERS or ops[0] == "feed":
        yield "The two runs did not start from the same values. Give both the same seed and data."
    elif is_compiled(flow.origins[0].output.candidate.op):
        yield "The op is uncertain: with no cluster files, it is only the last of those that CINN fused."
    elif not flow.origins[0].certain:
        others = f" The other suspects: {_some(ops[1:])}." if ops[1:] else ""
        yield f"The order is uncertain: the {flow.ordered_by} make this op only the likeliest.{others}"
    elif ops[1:]:
        yield "Several ops have agreeing inputs and differing outputs; their order is uncertain."


def _gaps(found: Analysis) -> Iterator[str]:
    if found.damaged:
        yield f"{_some(found.damaged)}. Dump that run again."
    for side, files in (("candidate", found.pairing.only_base), ("baseline", found.pairing.only_candidate)):
        if files:
            names = _some([PurePath(file.path).name for file in files])
            yield f"Missing from the {side} dump: {names}. Dump the same step of one model on both sides."


def _notes(found: Analysis) -> Iterator[str]:
    if inside := found.pairing.fused_away:
        yield f"{len(inside):,} values inside compiled code are on one side only: {_some(sorted(inside))}."
    if freed := sorted(PurePath(file.path).name for file in found.pairing.freed):
        yield f"On one side only, but compared through other files of the same variable: {_some(freed)}."
    if not (found.candidate.clusters or any(is_compiled(it.op) for it in found.candidate.tensors.values())):
        yield "The candidate dump has no cluster and no CINN op, so nothing shows that CINN ran."


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:MAX_NAMED]) + (
        f" and {len(names) - MAX_NAMED:,} more" if names[MAX_NAMED:] else ""
    )
