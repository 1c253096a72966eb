"""Compares every tensor of two dumps, and finds where they start to differ."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from ..core.compare.tensors import TensorComparison, Tolerance
from ..core.errors import CannotJudge
from .clusters import ClusterFault, cluster_faults
from .dataflow import DumpDataflow, trace
from .difference import FileComparer
from .folder import Dump, read_dump
from .pairing import Pair, Pairing, pair_up
from .tensor_file import Damaged

INITIALISERS = frozenset({"fill_constant", "uniform_random", "gaussian_random", "truncated_gaussian_random"})


@dataclass
class Analysis:
    candidate: Dump
    pairing: Pairing
    tolerance: Tolerance
    comparisons: dict[Pair, TensorComparison]
    damaged: list[str]
    differing: dict[Pair, TensorComparison] = field(default_factory=dict)
    # Whether each variable differs, as the ops that read it saw it.
    as_read: dict[str, bool] = field(default_factory=dict)
    cluster_faults: list[ClusterFault] = field(default_factory=list)
    dataflow: DumpDataflow = field(default_factory=lambda: DumpDataflow([], [], "file names"))

    def difference_in(self, variable: str) -> Pair:
        """Return a differing pair of files of a variable. An output file is preferred to an input file."""
        pairs = (pair for pair in self.differing if pair.variable == variable)
        return max(pairs, key=lambda pair: pair.is_output)

    def in_detail(self, pair: Pair) -> TensorComparison:
        """Compare a pair again, this time with its counts and worst elements."""
        return FileComparer(self.tolerance, True).compare(pair.variable, pair.base.path, pair.candidate.path)


def analyse(base_path: Path, candidate_path: Path, rtol: float, atol: float) -> Analysis:
    """Compare two dumps, and locate any difference. Raise CannotJudge if there is nothing to compare."""
    for name, bound in (("rtol", rtol), ("atol", atol)):
        if not (math.isfinite(bound) and bound >= 0):
            raise CannotJudge(f"{name} is {bound}. Give a finite number, 0 or more; 0 means exact.")
    base = read_dump(base_path)
    candidate = read_dump(candidate_path)
    if base.tensor_folder.samefile(candidate.tensor_folder):
        raise CannotJudge(f"{base_path} and {candidate_path} are the same dump. Give one from each run.")
    pairing = pair_up(base, candidate)
    if not pairing.pairs:
        raise CannotJudge(
            f"{base_path} and {candidate_path} have no variable in common, so there is nothing to compare. "
            "Give two dumps of the same model."
        )

    analysis = Analysis(
        candidate, pairing, Tolerance(rtol, atol, scaled=False), {}, base.damaged + candidate.damaged
    )
    comparer = FileComparer(analysis.tolerance, detailed=False)
    for pair in sorted(pairing.pairs, key=lambda pair: pair.variable):
        try:
            analysis.comparisons[pair] = comparer.compare(pair.variable, pair.base.path, pair.candidate.path)
        except (Damaged, OSError) as problem:
            analysis.damaged.append(str(problem))
    analysis.differing = {
        pair: comparison for pair, comparison in analysis.comparisons.items() if comparison.mismatch
    }
    if analysis.differing:
        _locate(analysis)
    elif not any(
        comparison.informative and pair.base.op not in INITIALISERS
        for pair, comparison in analysis.comparisons.items()
    ):
        cause = (
            analysis.damaged[0]
            if analysis.damaged
            else "they hold only initial weights, NaNs or empty tensors"
        )
        raise CannotJudge(
            f"There is nothing to compare in {base_path} and {candidate_path}: {cause}. "
            "Check that both runs finished a step, and dump them again."
        )
    return analysis


def _locate(analysis: Analysis) -> None:
    """Fill in where the differences start, from the clusters' graphs and from the tensor files."""
    analysis.as_read = _states(analysis, lambda pair: (not pair.in_place, not pair.is_output))
    as_written = _states(analysis, lambda pair: (pair.is_output, not pair.in_place))
    clusters = analysis.candidate.clusters
    compilations = analysis.candidate.compilations
    analysis.cluster_faults = list(cluster_faults(clusters, compilations, analysis.as_read, as_written))

    unread = [pair.candidate for pair in analysis.pairing.pairs if pair not in analysis.comparisons]
    unseen = [*unread, *analysis.pairing.only_base, *analysis.pairing.only_candidate]
    ops_with_unseen_inputs = {file.op for file in unseen if not file.is_output}
    flow = analysis.dataflow = trace(list(analysis.comparisons), analysis.differing, ops_with_unseen_inputs)
    # Inside a cluster, the cluster's own graph is better evidence than the file names.
    inside = {name for cluster in clusters for name in cluster.variables - set(cluster.inputs)}
    inside.update(name for cluster in clusters for name in cluster.outputs)
    has_cluster_fault = bool(analysis.cluster_faults)
    flow.origins = [
        origin
        for origin in flow.origins
        if origin.output.variable not in inside and (origin.certain or not has_cluster_fault)
    ]
    flow.unexplained = [pair for pair in flow.unexplained if pair.variable not in inside]


def _states(analysis: Analysis, preference: Callable[[Pair], tuple[bool, bool]]) -> dict[str, bool]:
    """Return whether each variable differs, according to its files that `preference` ranks highest."""
    ordered = sorted(analysis.comparisons, key=lambda pair: (preference(pair), pair in analysis.differing))
    return {pair.variable: pair in analysis.differing for pair in ordered}
