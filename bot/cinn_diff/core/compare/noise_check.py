"""Compares two runs of a subgraph, and uses the graph to find where their rounding comes from."""

from __future__ import annotations

import math
import random
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from ..arrays import HALF_PRECISION, is_float, same_bits, widen
from ..graphs.discrete import is_discrete
from ..graphs.graph import Graph
from ..graphs.half_paths import HalfPath, half_paths
from ..graphs.subgraphs import Extractor, Reading, Subgraph, readings
from ..graphs.views import written_values
from ..pipelines import Pipeline
from .agreement import Agreement, Tensors, agreement_of, comparisons_of
from .agreement import Rules as Rules
from .half import loses_precision, one_ulp, without_flips, without_gains
from .noise import NoiseSource, kink_perturbations, smallest_perturbations
from .runs import Run, SubgraphRunner, WideType
from .tensors import TensorComparison, compare_tensors, form_mismatch, tolerance_for

# A gradient counts as a sum when it has this many times fewer elements than a result of its subgraph.
LONG_SUM = 16
# Perturbing a value adds a dozen ops, and the time to start a program grows with the square of its ops.
MAX_PERTURBED = 256
# Up to this many half-precision ops, a gradient's noise is weighed by element. A longer window that has noise
# is split until its parts are this short.
MAX_STEADY_HALF_OPS = 2

# The results of the baseline and of the other side in a wider type.
ExactRuns = tuple[Callable[[], Tensors], Callable[[], Tensors]]

UNBIASED_VARIANCE = (
    "One side updates batch norm's running variance with n/(n-1), as cuDNN does. Exactly that was accepted."
)


def values_to_perturb(graph: Graph, subgraph: Subgraph) -> set[int]:
    """Return floats that an op gives and another reads. A copy would cut a write off from its views."""
    ops = [graph.ops[index] for index in subgraph.ops]
    made = {value for op in ops if op.role in ("compute", "unpack") for value in op.outputs}
    read = made.intersection(value for op in ops for value in op.inputs) - written_values(ops)
    floats = sorted(value for value in read if graph.values[value].dtype in ("float32", "float64"))
    # A regular choice could miss the same op in every block of a model.
    return set(random.Random(0).sample(floats, min(len(floats), MAX_PERTURBED)))


@dataclass(frozen=True)
class NoiseCheck:
    runner: SubgraphRunner
    extractor: Extractor
    # Gives a subgraph's float32 reference if that has been run in a pack.
    packed_reference: Callable[[Subgraph], Tensors] = lambda subgraph: {}

    def compare_runs(
        self,
        subgraph: Subgraph,
        baseline: Run,
        candidate: Run,
        rules: Rules,
        pipeline: Pipeline | None = None,
    ) -> Agreement:
        """Compare the worse of the candidate's two runs. `pipeline` allows a rerun in a wider type."""
        first = self.compare(subgraph, baseline.tensors, candidate.tensors, rules, pipeline)
        varied = {name: array for name, array in candidate.varied.items() if name in baseline.tensors}
        if not varied:
            return first
        again = self.compare(subgraph, baseline.tensors, {**baseline.tensors, **varied}, rules)
        # The second run is on filled memory, so a result that was left unwritten shows alike each time.
        wrong = {found.tensor: found for found in (*first.mismatches, *again.mismatches)}
        return Agreement(
            first.comparisons + [found for found in again.comparisons if found.tensor in varied],
            list(wrong.values()),
            first.tolerated or again.tolerated,
            first.cancelled or again.cancelled,
            list(dict.fromkeys(first.lost_in_noise + again.lost_in_noise)),
            first.notes + again.notes,
        )

    def compare(
        self,
        subgraph: Subgraph,
        baseline: Tensors,
        other: Tensors,
        rules: Rules,
        pipeline: Pipeline | None = None,
    ) -> Agreement:
        """Compare each tensor at the precision in which it was computed."""
        paths = half_paths(self.extractor, subgraph)
        if not paths:
            return self._compare(subgraph, baseline, other, rules, self._exact(subgraph, pipeline))
        in_float32 = cache(lambda: self.reference(subgraph)), self._exact(subgraph, pipeline, "float32")[1]
        names = list({**dict.fromkeys(baseline), **dict.fromkeys(other)})
        gradients = self.extractor.gradient_names(subgraph)
        groups: dict[tuple[str | None, bool], list[str]] = defaultdict(list)
        for name in names:
            dtype = paths.get(name, HalfPath()).dtype
            # The large perturbations that a float32 gradient needs must not explain a float32 output.
            groups[dtype, not dtype and name in gradients].append(name)
        parts = []
        for (dtype, _), group in groups.items():
            old, new = ({name: side[name] for name in group if name in side} for side in (baseline, other))
            if dtype:
                parts.append(self._compare_half(subgraph, old, new, rules.in_half(dtype), in_float32, paths))
            else:
                parts.append(self._compare(subgraph, old, new, rules, self._exact(subgraph, pipeline)))
        return _joined(parts, names, gradients)

    def reference(self, subgraph: Subgraph) -> Tensors:
        """Return the baseline's results with float32 for each half type, or none if it cannot run so."""
        return (
            self.packed_reference(subgraph)
            or self.runner.widened_to("float32").run_baseline(subgraph).tensors
        )

    def _compare_half(
        self,
        subgraph: Subgraph,
        baseline: Tensors,
        other: Tensors,
        rules: Rules,
        in_float32: ExactRuns,
        paths: Mapping[str, HalfPath],
    ) -> Agreement:
        """Compare tensors that passed through half precision.

        Use the float32 reference to accept a more exact candidate, and to fail a candidate that loses
        precision.
        """
        reference = in_float32[0]

        def has_reference(name: str) -> bool:
            return name in reference() and reference()[name].shape == baseline[name].shape

        shared = (
            name
            for name in baseline
            if name in other and not form_mismatch(name, baseline[name], other[name])
        )
        changed = [name for name in shared if not same_bits(baseline[name], other[name])]
        changed = list(filter(has_reference, changed))
        source = self._source(subgraph, baseline, rules, in_float32)
        rerun = cache(source.rerun)
        other = dict(other)
        settled = dict(other)
        for name in changed:
            tolerance = tolerance_for(baseline[name], rules.tolerances)
            if not compare_tensors(name, baseline[name], other[name], tolerance, detailed=False).mismatch:
                continue
            # Behind several ops, the noise covers the kinks.
            if rules.noise and source.one_op and name in source.gradients:
                moved = (run[name] for run in map(rerun, kink_perturbations(rules.coarse)) if name in run)
                other[name] = without_flips(baseline[name], other[name], moved, tolerance)
            settled[name] = without_gains(baseline[name], other[name], reference()[name], tolerance)
        agreement = self._compare(subgraph, baseline, settled, rules, in_float32)
        if agreement.mismatches or not rules.precision:
            return agreement

        for name in changed:
            # A ReLU that flips moves the gradients behind it far, and so does a discrete op its outputs.
            may_jump = name in source.gradients or (source.can_flip and name in agreement.rounding)
            if not is_float(baseline[name]) or (may_jump and not paths[name].is_one_op):
                continue
            moved = (run[name] for run in map(rerun, smallest_perturbations(rules.coarse)) if name in run)
            if loses_precision(baseline[name], other[name], reference()[name], paths[name], moved):
                found = compare_tensors(name, baseline[name], other[name], one_ulp(str(rules.coarse)))
                agreement = _with_mismatch(agreement, found)
        return agreement

    def _compare(
        self, subgraph: Subgraph, baseline: Tensors, other: Tensors, rules: Rules, exact: ExactRuns
    ) -> Agreement:
        """Compare tensors within tolerance and noise.

        Accept, with a note, extra gradients of data and batch norm's other estimate of the variance.
        """
        reads = readings(self.extractor.graph, subgraph)
        gradients = self.extractor.gradient_names(subgraph)
        comparisons = []
        notes = []
        for found in comparisons_of(baseline, other, gradients, rules):
            name = found.tensor
            read = reads[name]
            is_extra = name in gradients and name not in baseline and read.value not in self.extractor.learnt
            if is_extra and rules.extra_data_gradients:
                notes.append(f"The baseline defines no {name}, so it was not compared.")
            elif found.mismatch and (
                accepted := self._as_other_variance(subgraph, read, found, baseline, other, rules)
            ):
                comparisons.append(accepted)
                notes.append(UNBIASED_VARIANCE)
            else:
                comparisons.append(found)
        agreement = agreement_of(
            comparisons,
            baseline,
            other,
            gradients,
            lambda: self._source(subgraph, baseline, rules, exact),
            rules,
        )
        agreement.notes = notes
        return agreement

    def _exact(self, subgraph: Subgraph, pipeline: Pipeline | None, dtype: WideType = "float64") -> ExactRuns:
        """Run both sides in a wider type, when and if that is asked for."""
        wide = self.runner.widened_to(dtype)
        return (
            cache(lambda: wide.run_baseline(subgraph).tensors),
            cache(lambda: wide.run_candidate(subgraph, pipeline).tensors if pipeline else {}),
        )

    def _source(self, subgraph: Subgraph, baseline: Tensors, rules: Rules, exact: ExactRuns) -> NoiseSource:
        """Describe where the subgraph's rounding can come from, and how to rerun it to measure the noise."""
        extractor = self.extractor
        runner = self.runner
        nodes = set(extractor.nodes_in(subgraph))
        gradients = extractor.gradient_names(subgraph)
        results = (extractor.graph.values[value] for node in nodes for value in extractor.gives[node])
        widest = max((math.prod(map(abs, value.shape)) for value in results), default=0)
        input_types = {extractor.graph.values[value].dtype for value in subgraph.inputs}
        return NoiseSource(
            lambda perturbation: runner.run_baseline(subgraph, perturbation).tensors,
            gradients,
            [name for name in gradients if name in baseline and baseline[name].size * LONG_SUM <= widest],
            rules.coarse,
            one_op=len(nodes) == 1,
            flips_by_chance=bool(rules.coarse) and len(nodes) > MAX_STEADY_HALF_OPS,
            can_flip=any(
                is_discrete(extractor, node) and nodes.intersection(extractor.producers(node))
                for node in nodes
            ),
            widens_inputs=not rules.coarse and not input_types.isdisjoint(HALF_PRECISION),
            inputs=lambda: (array for value in subgraph.inputs if (array := runner.read(value)) is not None),
            exact=exact[0],
            other_exact=exact[1],
        )

    def _as_other_variance(
        self,
        subgraph: Subgraph,
        read: Reading,
        found: TensorComparison,
        baseline: Tensors,
        other: Tensors,
        rules: Rules,
    ) -> TensorComparison | None:
        """Compare a running variance with the same estimate on both sides. Return None if it differs."""
        graph = self.extractor.graph
        name = found.tensor
        writers = [graph.ops[index] for index in subgraph.ops if read.value in graph.ops[index].mutates]
        if read.role != "updated" or len(writers) != 1 or found.max_abs_error is None:
            return None
        (norm,) = writers
        if (
            norm.momentum is None
            or norm.inputs[2] != read.value
            or (old := self.runner.read(read.value)) is None
        ):
            return None
        shape = graph.values[norm.inputs[0]].shape
        if -1 in shape and (normed := self.runner.read(norm.inputs[0])) is not None:
            shape = list(normed.shape)
        if (count := math.prod(shape) // old.size) < 2:
            return None
        kept = norm.momentum * widen(old)
        tolerance = tolerance_for(old, rules.tolerances)
        for factor in ((count - 1) / count, count / (count - 1)):
            expected = kept + (widen(baseline[name]) - kept) * factor
            if not (again := compare_tensors(name, expected, widen(other[name]), tolerance)).mismatch:
                return again
        return None


def _with_mismatch(agreement: Agreement, wrong: TensorComparison) -> Agreement:
    """Fail a tensor that had passed, unless it is within one ulp of the baseline's in every element."""
    if not wrong.mismatch:
        return agreement
    return replace(
        agreement,
        comparisons=[wrong if found.tensor == wrong.tensor else found for found in agreement.comparisons],
        mismatches=[*agreement.mismatches, wrong.mismatch],
        tolerated=[found for found in agreement.tolerated if found.tensor != wrong.tensor],
    )


def _joined(parts: Sequence[Agreement], order: Sequence[str], gradients: Collection[str]) -> Agreement:
    """Join the agreements of several groups of tensors, with the comparisons in the given order."""
    places = {name: place for place, name in enumerate(order)}
    comparisons = (found for part in parts for found in part.comparisons)
    mismatches = (found for part in parts for found in part.mismatches)
    return Agreement(
        sorted(comparisons, key=lambda found: places[found.tensor]),
        sorted(mismatches, key=lambda found: found.tensor in gradients),
        [found for part in parts for found in part.tolerated],
        [name for part in parts for name in part.cancelled],
        [name for part in parts for name in part.lost_in_noise],
        [note for part in parts for note in part.notes],
    )
