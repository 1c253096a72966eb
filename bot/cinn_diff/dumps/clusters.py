"""Follows a differing output back through its cluster, to the op and fusion group where the error starts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from .folder import Cluster, Compilation
from .graphs import DumpedOp, variables


@dataclass
class Start:
    """The first variable seen to differ, and the ops between it and values that are known to agree."""

    variable: str
    # In program order; the last one writes the variable.
    ops: list[DumpedOp]


@dataclass
class ClusterFault:
    cluster: Cluster
    output: str
    # Where the difference starts in Paddle's graph. `cinn_start` is the same for CINN's graph.
    start: Start
    compilation: Compilation | None
    cinn_start: Start | None


def cluster_faults(
    clusters: Sequence[Cluster],
    compilations: Sequence[Compilation],
    as_read: Mapping[str, bool],
    as_written: Mapping[str, bool],
) -> Iterator[ClusterFault]:
    """Yield a fault for each differing output of a cluster whose inputs agree.

    `as_read` and `as_written` say whether each compared variable differs.
    """
    for cluster in clusters:
        if any(as_read.get(name) for name in cluster.inputs):
            continue
        differs = {name: as_written[name] for name in cluster.variables if name in as_written}
        differs.update({name: False for name in cluster.inputs if name not in cluster.outputs})
        cinn_differs = {cluster.cinn_names.get(name, name): state for name, state in differs.items()}
        for output in filter(differs.get, cluster.outputs):
            compilation = _compilation_of(cluster, output, compilations)
            cinn_output = cluster.cinn_names.get(output, output)
            cinn_start = _trace_back(compilation.ops, cinn_output, cinn_differs.get) if compilation else None
            yield ClusterFault(
                cluster, output, _trace_back(cluster.ops, output, differs.get), compilation, cinn_start
            )


def _compilation_of(cluster: Cluster, output: str, compilations: Sequence[Compilation]) -> Compilation | None:
    """Return the compilation that computes a cluster's output, or None if no single one fits best.

    Clusters and compilations are numbered separately, so they are matched by the names that they share.
    """
    names = {cluster.cinn_names.get(name, name) for name in cluster.variables}
    made = cluster.cinn_names.get(output, output)
    scores = [
        ((len(names & variables(compilation.ops)), compilation.index == cluster.index), compilation)
        for compilation in compilations
        if any(made in op.outputs for op in compilation.ops)
    ]
    best = max((score for score, _ in scores), default=None)
    matches = [compilation for score, compilation in scores if score == best]
    return matches[0] if len(matches) == 1 else None


def _trace_back(ops: Sequence[DumpedOp], variable: str, differs: Callable[[str], bool | None]) -> Start:
    """Follow a differing variable back through `ops`, to the first variable that is known to differ."""
    makers = {name: op for op in ops for name in op.outputs}
    visited = {variable}
    while True:
        between, reached = _ops_since_known_values(makers, variable, differs)
        earlier = [name for name in reached if differs(name) and name in makers and name not in visited]
        if not earlier:
            return Start(variable, between)
        variable = earlier[0]
        visited.add(variable)


def _ops_since_known_values(
    makers: Mapping[str, DumpedOp], variable: str, differs: Callable[[str], bool | None]
) -> tuple[list[DumpedOp], list[str]]:
    """Return the ops between `variable` and the nearest compared values, in order, and the ops' inputs.

    The depth-first walk uses no recursion, because a cluster can hold a chain of thousands of ops.
    """
    ordered: list[DumpedOp] = []
    reached: list[str] = []
    seen: set[int] = set()
    stack = [(makers[variable], False)] if variable in makers else []
    while stack:
        op, finished = stack.pop()
        if finished:
            ordered.append(op)
        elif id(op) not in seen:
            seen.add(id(op))
            stack.append((op, True))
            reached += op.inputs
            stack += [(makers[name], False) for name in op.inputs if differs(name) is None and name in makers]
    return ordered, reached
