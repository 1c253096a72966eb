"""Converts the differences of two dumps into the records of PaDiff's auto_diff, with some added keys."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .analysis import Analysis, analyse
from .clusters import ClusterFault
from .pairing import Pair

Record = dict[str, Any]


def diff_dumps(base: Path, candidate: Path, rtol: float, atol: float) -> list[Record]:
    """Return a record for each difference or gap. Raise CannotJudge if there is nothing to compare.

    The list is empty only if tensors were compared and all agreed.
    """
    analysis = analyse(base, candidate, rtol, atol)
    return [*_differences(analysis), *_gaps(analysis)]


def _differences(analysis: Analysis) -> list[Record]:
    """Return the differences between two dumps, as records of PaDiff's auto_diff."""
    records = [_cluster_output(analysis, fault) for fault in analysis.cluster_faults]
    records += [
        _plain_output(analysis, origin.output, origin.output.base.op, origin.certain)
        for origin in analysis.dataflow.origins
    ]
    inputs: list[tuple[str | None, str]] = [(None, pair.variable) for pair in analysis.dataflow.unexplained]
    for cluster in analysis.candidate.clusters:
        inputs += [(cluster.index, name) for name in cluster.inputs if analysis.as_read.get(name)]
    for index, name in inputs:
        errors = _errors(analysis, analysis.difference_in(name))
        records.append(
            _record("cluster_input_diff", cluster_idx=index, cluster_input_diff_name=name, **errors)
        )
    # If no origin was found, report every tensor that differs.
    leads = {pair.variable: pair for pair in analysis.differing} if not records else {}
    return records + [_plain_output(analysis, pair, None, False) for pair in leads.values()]


def _cluster_output(analysis: Analysis, fault: ClusterFault) -> Record:
    """Return the record of a cluster's differing output. It names the fusion group if that is known."""
    ops = fault.start.ops
    event = {
        "cluster_idx": fault.cluster.index,
        "cluster_output_diff_paddle_name": fault.output,
        "op": ops[-1].name if ops else None,
        "certain": len(ops) == 1,
        **_errors(analysis, analysis.difference_in(fault.output)),
    }
    if not (fault.compilation and fault.cinn_start):
        cinn_name = fault.cluster.cinn_names.get(fault.output, "")
        return _record("cluster_output_diff", cluster_output_diff_cinn_name=cinn_name, **event)
    return _record(
        "group_output_diff",
        group_idx=fault.compilation.index,
        group_output_diff_cinn_name=fault.cinn_start.variable,
        group_graphviz_path=fault.compilation.dot_path,
        group_test_py_code_path=fault.compilation.txt_path,
        group_diff_subgraph_id=fault.cinn_start.ops[-1].group,
        **event,
    )


def _plain_output(analysis: Analysis, pair: Pair, op: str | None, certain: bool) -> Record:
    """Return the record of a differing output that no cluster explains."""
    return _record(
        "cluster_output_diff",
        cluster_idx=None,
        cluster_output_diff_paddle_name=pair.variable,
        cluster_output_diff_cinn_name="",
        op=op,
        certain=certain,
        **_errors(analysis, pair),
    )


def _gaps(analysis: Analysis) -> Iterator[Record]:
    """Yield a record for each file that one dump lacks, and for each damaged file."""
    for side, files in (("cinn", analysis.pairing.only_base), ("base", analysis.pairing.only_candidate)):
        for file in files:
            yield _record("tensor_missing", name=file.variable, missing_in=side, path=file.path)
    for message in analysis.damaged:
        yield _record("file_damaged", message=message)


def _errors(analysis: Analysis, pair: Pair) -> dict[str, float | None]:
    comparison = analysis.differing[pair]
    return {"max_abs_error": comparison.max_abs_error, "max_rel_error": comparison.max_rel_error}


def _record(kind: str, **event: Any) -> Record:
    return {"type": kind, "event": event}
