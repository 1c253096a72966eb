"""A *pack* is several programs side by side in one, because a compile costs far more than a small program.

It is only a cache. It proves a part right where the verdict on that part alone would look no further: both
sides agree within tolerance on each set of data, on results that hold a number. It never fails one.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ..graphs.cut import Cutter, Piece, readings
from ..graphs.discrete import hiding_nodes
from ..results import Side
from .compare import Comparison, tolerance_used
from .judgement import Evidence, Original, evidence_in, lack_of_evidence
from .probe import Prober
from .runs import Engagement, Failure, Run
from .verdict import compare_original, drifts, is_suspicious


@dataclass
class Part:
    nodes: set[int]
    # The values that it is fed and that it gives.
    values: set[int]
    # Of the candidate with the baseline.
    comparisons: list[Comparison] = field(default_factory=list)
    evidence: list[Evidence] = field(default_factory=list)
    # The verdict would go on to further checks.
    in_doubt: bool = False

    @property
    def is_proven(self) -> bool:
        return not (self.in_doubt or self.error or lack_of_evidence(self.evidence))

    @property
    def error(self) -> float:
        """As a multiple of the tolerance; 0 within it."""
        differs = any(found.mismatch for found in self.comparisons)
        return (tolerance_used(self.comparisons) or math.inf) if differs else 0.0


@dataclass
class PackCheck:
    parts: list[Part]
    engagement: Engagement = field(default_factory=Engagement)
    # What kept it from running to its end. Then no part is proven.
    failure: Failure | None = None
    side: Side = "baseline"


def check_pack(sets: Sequence[tuple[Prober, Original]], outputs: Sequence[Sequence[int]]) -> PackCheck:
    """`sets` has an entry for each set of data, and `outputs` one for each part."""
    cutter = sets[0][0].cutter
    whole, found = cutter.whole(), PackCheck([part_of(cutter, values) for values in outputs])
    hiding = hiding_nodes(cutter, cutter.nodes, whole.outputs)
    exposed = [node for part in found.parts if part.nodes & hiding for node in part.nodes - hiding]
    for prober, original in sets:
        for piece in (whole, cutter.cut(exposed)) if exposed else (whole,):
            baseline = prober.runner.run_baseline(piece)
            if baseline.failure or not baseline.engagement.is_plain:
                return replace(
                    found, failure=baseline.failure or Failure("unavailable", "It is no baseline.")
                )
            candidate = prober.runner.run_candidate(piece, prober.candidate, twice=True)
            if candidate.failure or not candidate.engagement.switched_on:
                failure = candidate.failure or Failure("unavailable", "It was not switched on.")
                return replace(found, failure=failure, side="candidate")
            if piece is whole:
                found.engagement = candidate.engagement
            _compare(found.parts, prober, piece, (baseline, candidate), original if piece is whole else None)
    return found


def _compare(
    parts: Sequence[Part], prober: Prober, piece: Piece, runs: tuple[Run, Run], original: Original | None
) -> None:
    """With no `original`, the piece is there to expose the floats that discrete ops hide."""
    graph, (baseline, candidate) = prober.cutter.graph, runs
    rules, reads = replace(prober.rules, noise=False), readings(graph, piece)
    compared = prober.noise_check.compare_runs(piece, baseline, candidate, rules).comparisons
    unlike = compare_original(prober, piece, baseline, original, rules).mismatches if original else []
    owned = set[int]().union(*(part.values for part in parts))
    unowned = any(found.mismatch and reads[found.tensor].value not in owned for found in compared)
    for part in parts:
        own = {name: read for name, read in reads.items() if read.value in part.values}
        comparisons = [found for found in compared if found.tensor in own]
        part.comparisons += comparisons
        held = evidence_in(own, baseline.tensors)
        part.evidence.append(held if original else Evidence(held.floats))
        outputs = [it for it in comparisons if own[it.tensor].role == "output" and not it.mismatch]
        has_epsilon = any(graph.ops[node].epsilon_size for node in part.nodes)
        part.in_doubt |= (
            unowned
            or any(found.tensor in own for found in unlike)
            or (len(part.nodes) > 1 and is_suspicious(outputs))
            or (has_epsilon and drifts(outputs, baseline, candidate))
        )


def part_of(cutter: Cutter, outputs: Sequence[int]) -> Part:
    part, pending = Part(set(), set(outputs)), [cutter.owner(value) for value in outputs]
    while pending:
        if (node := pending.pop()) is not None and node not in part.nodes:
            part.nodes.add(node)
            part.values.update(cutter.needs[node], cutter.gives[node])
            pending += cutter.producers(node)
    return part
