"""Compares every tensor of two dumps, and works out where they part."""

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
        return max(
            (pair for pair in self.differing if pair.variable == variable), key=lambda it: it.is_output
        )

    def in_detail(self, pair: Pair) -> TensorComparison:
        return FileComparer(self.tolerance, True).compare(pair.variable, pair.base.path, pair.candidate.path)


def analyse(base_path: Path, candidate_path: Path, rtol: float, atol: float) -> Analysis:
    for name, bound in (("rtol", rtol), ("atol", atol)):
        if not (math.isfinite(bound) and bound >= 0):
            raise CannotJudge(f"{name} is {bound}. Give a finite number, 0 or more; 0 means exact.")
    base, candidate = read_dump(base_path), read_dump(candidate_path)
    if base.tensor_folder.samefile(candidate.tensor_folder):
        raise CannotJudge(f"{base_path} and {candidate_path} are the same dump. Give one from each run.")
    pairing = pair_up(base, candidate)
    if not pairing.pairs:
        raise CannotJudge(
            f"{base_path} and {candidate_path} have no variable in common, so there is nothing to compare. "
            "Give two dumps of the same model."
        )

    found = Analysis(
        candidate, pairing, Tolerance(rtol, atol, scaled=False), {}, base.damaged + candidate.damaged
    )
    comparer = FileComparer(found.tolerance, detailed=False)
    for pair in sorted(pairing.pairs, key=lambda it: it.variable):
        try:
            found.comparisons[pair] = comparer.compare(pair.variable, pair.base.path, pair.candidate.path)
        except (Damaged, OSError) as problem:
            found.damaged.append(str(problem))
    found.differing = {pair: it for pair, it in found.comparisons.items() if it.mismatch}
    if found.differing:
        _locate(found)
    elif not any(
        it.informative and pair.base.op not in INITIALISERS for pair, it in found.comparisons.items()
    ):
        cause = found.damaged[0] if found.damaged else "they hold only initial weights, NaNs or empty tensors"
        raise CannotJudge(
            f"There is nothing to compare in {base_path} and {candidate_path}: {cause}. "
            "Check that both runs finished a step, and dump them again."
        )
    return found


def _locate(found: Analysis) -> None:
    found.as_read = _states(found, lambda pair: (not pair.in_place, not pair.is_output))
    as_written = _states(found, lambda pair: (pair.is_output, not pair.in_place))
    clusters, compilations = found.candidate.clusters, found.candidate.compilations
    found.cluster_faults = list(cluster_faults(clusters, compilations, found.as_read, as_written))

    unread = [pair.candidate for pair in found.pairing.pairs if pair not in found.comparisons]
    unseen = [*unread, *found.pairing.only_base, *found.pairing.only_candidate]
    blind = {file.op for file in unseen if not file.is_output}
    flow = found.dataflow = trace(list(found.comparisons), found.differing, blind)
    # Inside a cluster its own graph is the better witness.
    inside = {name for cluster in clusters for name in cluster.variables - set(cluster.inputs)}
    inside.update(name for cluster in clusters for name in cluster.outputs)
    sure = bool(found.cluster_faults)
    flow.origins = [
        origin
        for origin in flow.origins
        if origin.output.variable not in inside and (origin.certain or not sure)
    ]
    flow.unexplained = [pair for pair in flow.unexplained if pair.variable not in inside]


def _states(found: Analysis, preference: Callable[[Pair], tuple[bool, bool]]) -> dict[str, bool]:
    """Whether each variable differs, going by its most preferred files."""
    ordered = sorted(found.comparisons, key=lambda pair: (preference(pair), pair in found.differing))
    return {pair.variable: pair in found.differing for pair in ordered}
