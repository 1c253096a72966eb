"""Two dumps' differences as the records that PaDiff's auto_diff returns. They keep its keys and add some."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .analysis import Analysis, analyse
from .clusters import ClusterFault
from .pairing import Pair

Record = dict[str, Any]


def diff_dumps(base: Path, candidate: Path, rtol: float, atol: float) -> list[Record]:
    """Empty only when tensors were compared and all agreed. Raises CannotJudge with nothing to compare."""
    found = analyse(base, candidate, rtol, atol)
    return [*_differences(found), *_gaps(found)]


def _differences(found: Analysis) -> list[Record]:
    records = [_cluster_output(found, fault) for fault in found.cluster_faults]
    records += [
        _plain_output(found, origin.output, origin.output.base.op, origin.certain)
        for origin in found.dataflow.origins
    ]
    inputs: list[tuple[str | None, str]] = [(None, pair.variable) for pair in found.dataflow.unexplained]
    for cluster in found.candidate.clusters:
        inputs += [(cluster.index, name) for name in cluster.inputs if found.as_read.get(name)]
    for index, name in inputs:
        errors = _errors(found, found.difference_in(name))
        records.append(
            _record("cluster_input_diff", cluster_idx=index, cluster_input_diff_name=name, **errors)
        )
    # When no origin can be told, every tensor that differs is a lead.
    leads = {pair.variable: pair for pair in found.differing} if not records else {}
    return records + [_plain_output(found, pair, None, False) for pair in leads.values()]


def _cluster_output(found: Analysis, fault: ClusterFault) -> Record:
    ops = fault.start.ops
    event = {
        "cluster_idx": fault.cluster.index,
        "cluster_output_diff_paddle_name": fault.output,
        "op": ops[-1].name if ops else None,
        "certain": len(ops) == 1,
        **_errors(found, found.difference_in(fault.output)),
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


def _plain_output(found: Analysis, pair: Pair, op: str | None, certain: bool) -> Record:
    return _record(
        "cluster_output_diff",
        cluster_idx=None,
        cluster_output_diff_paddle_name=pair.variable,
        cluster_output_diff_cinn_name="",
        op=op,
        certain=certain,
        **_errors(found, pair),
    )


def _gaps(found: Analysis) -> Iterator[Record]:
    for side, files in (("cinn", found.pairing.only_base), ("base", found.pairing.only_candidate)):
        for file in files:
            yield _record("tensor_missing", name=file.variable, missing_in=side, path=file.path)
    for message in found.damaged:
        yield _record("file_damaged", message=message)


def _errors(found: Analysis, pair: Pair) -> dict[str, float | None]:
    comparison = found.differing[pair]
    return {"max_abs_error": comparison.max_abs_error, "max_rel_error": comparison.max_rel_error}


def _record(kind: str, **event: Any) -> Record:
    return {"type": kind, "event": event}
