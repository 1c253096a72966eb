"""A *pack* is several programs side by side in one, because a compile costs far more than a small program.

It is only a cache. It proves a part right where the verdict on that part alone would look no further: both
sides agree within tolerance on each set of data, on results that hold a number. It never fails one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from ..graphs.discrete import hiding_nodes
from ..graphs.half_paths import has_half_precision
from ..graphs.subgraphs import Extractor, Subgraph, readings
from ..results import Side
from .agreement import Agreement
from .comparison import EagerReference, Evidence, evidence_in, lack_of_evidence, no_longer_finite
from .probe import Prober
from .runs import CompileStats, Failure, Run
from .tensors import TensorComparison, tolerance_used
from .verdict import compare_with_reference, gradients_vanish, is_suspicious


@dataclass
class Part:
    nodes: set[int]
    # The values that it is fed and that it gives.
    values: set[int]
    # Of the candidate with the baseline.
    comparisons: list[TensorComparison] = field(default_factory=list)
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
    compile_stats: CompileStats = field(default_factory=CompileStats)
    # What kept it from running to its end. Then no part is proven.
    failure: Failure | None = None
    side: Side = "baseline"


def check_pack(sets: Sequence[tuple[Prober, EagerReference]], outputs: Sequence[Sequence[int]]) -> PackCheck:
    """`sets` has an entry for each set of data, and `outputs` one for each part."""
    extractor = sets[0][0].extractor
    whole, found = extractor.whole(), PackCheck([part_of(extractor, values) for values in outputs])
    hiding = hiding_nodes(extractor, extractor.nodes, whole.outputs)
    exposed = [node for part in found.parts if part.nodes & hiding for node in part.nodes - hiding]
    for part in found.parts:
        part.hides_floats = bool(part.nodes & hiding)
    first_set: dict[Subgraph, Run] = {}
    for prober, original in sets:
        for subgraph in (whole, extractor.cut(exposed)) if exposed else (whole,):
            baseline = prober.runner.run_baseline(subgraph)
            if baseline.failure or not baseline.compile_stats.is_plain:
                return replace(
                    found, failure=baseline.failure or Failure("unavailable", "It is no baseline.")
                )
            candidate = prober.runner.run_candidate(subgraph, prober.candidate, twice=True)
            if shared := prober.baseline_fails_alike(subgraph, candidate.failure):
                return replace(found, failure=shared)
            if candidate.failure or not candidate.compile_stats.switched_on:
                failure = candidate.failure or Failure("unavailable", "It was not switched on.")
                return replace(found, failure=failure, side="candidate")
            if subgraph is whole:
                found.compile_stats = candidate.compile_stats
            runs = first_set.setdefault(subgraph, baseline), baseline, candidate
            _compare(found.parts, prober, subgraph, runs, original if subgraph is whole else None)
    return found


def _compare(
    parts: Sequence[Part],
    prober: Prober,
    subgraph: Subgraph,
    runs: tuple[Run, Run, Run],
    original: EagerReference | None,
) -> None:
    """`runs` are the baseline's on the first set of data, and then each side's on this one.

    With no `original`, the subgraph is there to expose the floats that discrete ops hide.
    """
    graph, (first, baseline, candidate) = prober.extractor.graph, runs
    rules, reads = replace(prober.rules, noise=False), readings(graph, subgraph)
    compared = prober.noise_check.compare_runs(subgraph, baseline, candidate, rules).comparisons
    unlike = (
        compare_with_reference(prober, subgraph, baseline, original, rules).mismatches if original else []
    )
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
            part.differences.append(partial(prober.noise_check.compare_runs, subgraph, *sides, as_a_model))
        part.evidence.append(held if original else Evidence(held.floats))
        outputs = [
            comparison
            for comparison in comparisons
            if own[comparison.tensor].role == "output" and not comparison.mismatch
        ]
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


def part_of(extractor: Extractor, outputs: Sequence[int]) -> Part:
    part, pending = Part(set(), set(outputs)), [extractor.owner(value) for value in outputs]
    while pending:
        if (node := pending.pop()) is not None and node not in part.nodes:
            part.nodes.add(node)
            part.values.update(extractor.needs[node], extractor.gives[node])
            pending += extractor.producers(node)
    return part
