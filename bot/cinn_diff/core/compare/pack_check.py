"""A *pack* is several programs side by side in one, because a compile costs far more than a small program.

A pack is only a shortcut, and never fails a part. It proves a part right only where checking that part alone
would look no further: both sides agree within tolerance on each input set, on results that hold a number.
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
    # The ids of the values that the part reads and computes.
    values: set[int]
    # The comparisons of the candidate's tensors with the baseline's.
    comparisons: list[TensorComparison] = field(default_factory=list)
    evidence: list[Evidence] = field(default_factory=list)
    # Run alone, the part would need further checks.
    in_doubt: bool = False
    # The floats behind its discrete ops were compared too.
    hides_floats: bool = False
    # For each run in which the part differs: a function that compares the error with the noise. It works only
    # while the pack's capture exists.
    differences: list[Callable[[], Agreement]] = field(default_factory=list)

    def differs_beyond_noise(self) -> bool:
        """Return whether some difference is larger than the part's noise.

        The part rounds differently when it runs alone, since a pack draws other output gradients.
        """
        return any(weigh().mismatches for weigh in self.differences)

    @property
    def is_proven(self) -> bool:
        """Return whether the pack shows that this part is right, so that the part need not run alone."""
        return not (self.in_doubt or self.error or lack_of_evidence(self.evidence))

    @property
    def error(self) -> float:
        """Return the error as a multiple of the tolerance, or 0 if it is within tolerance."""
        differs = any(found.mismatch for found in self.comparisons)
        return (tolerance_used(self.comparisons) or math.inf) if differs else 0.0


@dataclass
class PackCheck:
    parts: list[Part]
    compile_stats: CompileStats = field(default_factory=CompileStats)
    # What kept the pack from running to its end. If this is set, no part is proven.
    failure: Failure | None = None
    side: Side = "baseline"


def check_pack(sets: Sequence[tuple[Prober, EagerReference]], outputs: Sequence[Sequence[int]]) -> PackCheck:
    """Run a pack on both sides, and compare each of its parts.

    `sets` has an entry for each input set, and `outputs` has an entry for each part.
    """
    extractor = sets[0][0].extractor
    whole = extractor.whole()
    found = PackCheck([part_of(extractor, values) for values in outputs])
    hiding = hiding_nodes(extractor, extractor.nodes, whole.outputs)
    exposed = [node for part in found.parts if part.nodes & hiding for node in part.nodes - hiding]
    for part in found.parts:
        part.hides_floats = bool(part.nodes & hiding)
    first_set: dict[Subgraph, Run] = {}
    for prober, eager_reference in sets:
        for subgraph in (whole, extractor.cut(exposed)) if exposed else (whole,):
            baseline = prober.runner.run_baseline(subgraph)
            if baseline.failure or not baseline.compile_stats.is_plain:
                return replace(
                    found,
                    failure=baseline.failure
                    or Failure("unavailable", "The baseline did not run as configured."),
                )
            candidate = prober.runner.run_candidate(subgraph, prober.candidate, twice=True)
            if shared := prober.baseline_fails_alike(subgraph, candidate.failure):
                return replace(found, failure=shared)
            if candidate.failure or not candidate.compile_stats.switched_on:
                failure = candidate.failure or Failure("unavailable", "The candidate was not switched on.")
                return replace(found, failure=failure, side="candidate")
            if subgraph is whole:
                found.compile_stats = candidate.compile_stats
            runs = first_set.setdefault(subgraph, baseline), baseline, candidate
            _compare(found.parts, prober, subgraph, runs, eager_reference if subgraph is whole else None)
    return found


def _compare(
    parts: Sequence[Part],
    prober: Prober,
    subgraph: Subgraph,
    runs: tuple[Run, Run, Run],
    eager_reference: EagerReference | None,
) -> None:
    """Add the comparisons and the evidence of one subgraph to each part.

    `runs` are the baseline's run on the first input set, and then each side's run on this input set. With no
    `eager_reference`, the subgraph serves to expose the floats that discrete ops hide.
    """
    graph = prober.extractor.graph
    first, baseline, candidate = runs
    rules = replace(prober.rules, noise=False)
    reads = readings(graph, subgraph)
    compared = prober.noise_check.compare_runs(subgraph, baseline, candidate, rules).comparisons
    reference_mismatches = (
        compare_with_reference(prober, subgraph, baseline, eager_reference, rules).mismatches
        if eager_reference
        else []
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
        part.evidence.append(held if eager_reference else Evidence(held.floats))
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
            or any(found.tensor in own for found in reference_mismatches)
            or (len(part.nodes) > 1 and is_suspicious(outputs))
            or has_epsilon
            or (len(part.nodes) > 1 and has_half_precision(graph, part.nodes))
        )


def _only(run: Run, names: Collection[str]) -> Run:
    """Return the run with only the named tensors."""
    tensors, varied = (
        {name: arrays[name] for name in names if name in arrays} for arrays in (run.tensors, run.varied)
    )
    return replace(run, tensors=tensors, varied=varied)


def part_of(extractor: Extractor, outputs: Sequence[int]) -> Part:
    """Return the part of a pack that computes these outputs, with all its nodes and values."""
    part = Part(set(), set(outputs))
    pending = [extractor.owner(value) for value in outputs]
    while pending:
        if (node := pending.pop()) is not None and node not in part.nodes:
            part.nodes.add(node)
            part.values.update(extractor.needs[node], extractor.gives[node])
            pending += extractor.producers(node)
    return part
