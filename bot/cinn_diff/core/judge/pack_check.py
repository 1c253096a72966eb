"""A *pack* is several programs side by side in one, because a compile costs far more than a small program.

It is only a cache. It proves a part right where the verdict on that part alone would look no further: both
sides agree within tolerance on each set of data, on results that hold a number. It never fails one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from ..graphs.cut import Cutter, Piece, readings
from ..graphs.discrete import hiding_nodes
from ..graphs.half_paths import has_half_precision
from ..results import Side
from .agreement import Agreement
from .compare import Comparison, tolerance_used
from .judgement import Evidence, Original, evidence_in, lack_of_evidence, no_longer_finite
from .probe import Prober
from .runs import Engagement, Failure, Run
from .verdict import compare_original, gradients_vanish, is_suspicious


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
    # The floats behind its discrete ops were compared too.
    hides_floats: bool = False
    # For each run in which it differs: weighs that against its noise, while the pack's capture lasts.
    differences: list[Callable[[], Agreement]] = field(default_factory=list)

    def differs_beyond_noise(self) -> bool:
        """Rounding is not what it is alone, since a pack's output gradients are other draws."""
        return any(weigh().mismatches for weigh in self.differences)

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
    for part in found.parts:
        part.hides_floats = bool(part.nodes & hiding)
    first_set: dict[Piece, Run] = {}
    for prober, original in sets:
        for piece in (whole, cutter.cut(exposed)) if exposed else (whole,):
            baseline = prober.runner.run_baseline(piece)
            if baseline.failure or not baseline.engagement.is_plain:
                return replace(
                    found, failure=baseline.failure or Failure("unavailable", "It is no baseline.")
                )
            candidate = prober.runner.run_candidate(piece, prober.candidate, twice=True)
            if shared := prober.baseline_fails_alike(piece, candidate.failure):
                return replace(found, failure=shared)
            if candidate.failure or not candidate.engagement.switched_on:
                failure = candidate.failure or Failure("unavailable", "It was not switched on.")
                return replace(found, failure=failure, side="candidate")
            if piece is whole:
                found.engagement = candidate.engagement
            runs = first_set.setdefault(piece, baseline), baseline, candidate
            _compare(found.parts, prober, piece, runs, original if piece is whole else None)
    return found


def _compare(
    parts: Sequence[Part], prober: Prober, piece: Piece, runs: tuple[Run, Run, Run], original: Original | None
) -> None:
    """`runs` are the baseline's on the first set of data, and then each side's on this one.

    With no `original`, the piece is there to expose the floats that discrete ops hide.
    """
    graph, (first, baseline, candidate) = prober.cutter.graph, runs
    rules, reads = replace(prober.rules, noise=False), readings(graph, piece)
    compared = prober.noise_check.compare_runs(piece, baseline, candidate, rules).comparisons
    unlike = compare_original(prober, piece, baseline, original, rules).mismatches if original else []
    owned = set[int]().union(*(part.values for part in parts))
    unowned = any(found.mismatch and reads[found.tensor].value not in owned for found in compared)
    for part in parts:
        own = {name: read for name, read in reads.items() if read.value in part.values}
        comparisons = [found for found in compared if found.tensor in own]
        differs = any(found.mismatch for found in comparisons)
        held = evidence_in(own, baseline.tensors)
        doubtful = own if differs else held.uncompared
        if no_longer_finite(_only(first, doubtful).tensors, baseline.tensors):
            # Alone, the case gets a second input set that keeps the baseline finite.
            part.in_doubt = True
            continue
        part.comparisons += comparisons
        if differs:
            sides = _only(baseline, own), _only(candidate, own)
            as_a_model = replace(prober.rules, by_element=False)
            part.differences.append(partial(prober.noise_check.compare_runs, piece, *sides, as_a_model))
        part.evidence.append(held if original else Evidence(held.floats))
        outputs = [it for it in comparisons if own[it.tensor].role == "output" and not it.mismatch]
        has_epsilon = any(graph.ops[node].epsilon_size for node in part.nodes)
        gradients = [name for name, read in own.items() if read.role == "gradient"]
        part.in_doubt |= (
            unowned
            or any(graph.ops[node].nested for node in part.nodes)
            or (len(part.nodes) > 1 and gradients_vanish(gradients, baseline))
            or any(found.tensor in own for found in unlike)
            or (len(part.nodes) > 1 and is_suspicious(outputs))
            or has_epsilon
            or (len(part.nodes) > 1 and has_half_precision(graph, part.nodes))
        )


def _only(run: Run, names: Collection[str]) -> Run:
    tensors, varied = ({name: it[name] for name in names if name in it} for it in (run.tensors, run.varied))
    return replace(run, tensors=tensors, varied=varied)


def part_of(cutter: Cutter, outputs: Sequence[int]) -> Part:
    part, pending = Part(set(), set(outputs)), [cutter.owner(value) for value in outputs]
    while pending:
        if (node := pending.pop()) is not None and node not in part.nodes:
            part.nodes.add(node)
            part.values.update(cutter.needs[node], cutter.gives[node])
            pending += cutter.producers(node)
    return part
