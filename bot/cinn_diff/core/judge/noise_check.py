"""Compares two runs of a piece, with what its graph tells of where their rounding comes from."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from ..arrays import HALF_PRECISION, is_float, same_bits, widen
from ..graphs.cut import Cutter, Piece, Reading, readings
from ..graphs.discrete import is_discrete
from ..graphs.graph import Graph
from ..graphs.half_paths import HalfPath, half_paths
from ..graphs.views import written_values
from ..pipelines import Pipeline
from .agreement import Agreement, Tensors, agreement_of, comparisons_of
from .agreement import Rules as Rules
from .compare import Comparison, compare_tensors, tolerance_for, unlike
from .half import loses_precision, one_ulp, without_gains
from .noise import JITTER_ULPS, NoiseSource
from .runs import Jitter, PieceRunner, Run

# A gradient counts as a sum when it has this many times fewer elements than a result of its piece.
LONG_SUM = 16
# Jittering a value adds a dozen ops, and Paddle's time to start a program grows with the square of its ops.
MOST_JITTERED = 256
# How many moves of the inputs may explain a loss of precision.
PRECISION_JITTERS = 3

# The results of the baseline and of the other side in a wider type.
ExactRuns = tuple[Callable[[], Tensors], Callable[[], Tensors]]

UNBIASED_VARIANCE = (
    "One side updates batch norm's running variance with n/(n-1), as cuDNN does. Exactly that was accepted."
)


def values_to_jitter(graph: Graph, piece: Piece) -> set[int]:
    """Return floats that an op gives and another reads. A copy would cut a write off from its views."""
    ops = [graph.ops[index] for index in piece.ops]
    made = {value for op in ops if op.role in ("compute", "unpack") for value in op.outputs}
    read = made.intersection(value for op in ops for value in op.inputs) - written_values(ops)
    floats = sorted(value for value in read if graph.values[value].dtype in ("float32", "float64"))
    # A regular choice could miss the same op in every block of a model.
    return set(random.Random(0).sample(floats, min(len(floats), MOST_JITTERED)))


@dataclass(frozen=True)
class NoiseCheck:
    runner: PieceRunner
    cutter: Cutter
    # Gives a piece's float32 reference if that has been run in a pack.
    packed_reference: Callable[[Piece], Tensors] = lambda piece: {}

    def compare_runs(
        self, piece: Piece, baseline: Run, candidate: Run, rules: Rules, pipeline: Pipeline | None = None
    ) -> Agreement:
        """Return the worse of the candidate's two runs. With its `pipeline`, it can be rerun in float64."""
        first = self.compare(piece, baseline.tensors, candidate.tensors, rules, pipeline)
        varied = {name: array for name, array in candidate.varied.items() if name in baseline.tensors}
        if not varied:
            return first
        again = self.compare(piece, baseline.tensors, {**baseline.tensors, **varied}, rules)
        # The second run is on filled memory, so a result that was left unwritten shows alike each time.
        wrong = {found.tensor: found for found in (*first.mismatches, *again.mismatches)}
        return Agreement(
            first.comparisons + [found for found in again.comparisons if found.tensor in varied],
            list(wrong.values()),
            first.excused or again.excused,
            first.cancelled or again.cancelled,
            list(dict.fromkeys(first.lost_in_noise + again.lost_in_noise)),
            first.notes + again.notes,
        )

    def compare(
        self, piece: Piece, baseline: Tensors, other: Tensors, rules: Rules, pipeline: Pipeline | None = None
    ) -> Agreement:
        """Compare each tensor at the precision in which it was computed."""
        paths = half_paths(self.cutter, piece)
        if not paths:
            return self._compare(piece, baseline, other, rules, self._exact(piece, pipeline))
        reference = cache(lambda: self.reference(piece))
        names = list({**dict.fromkeys(baseline), **dict.fromkeys(other)})
        parts = []
        for dtype in (None, *HALF_PRECISION):
            group = [name for name in names if paths.get(name, HalfPath()).dtype == dtype]
            old, new = ({name: side[name] for name in group if name in side} for side in (baseline, other))
            if dtype:
                parts.append(self._compare_half(piece, old, new, rules.in_half(dtype), reference, paths))
            else:
                parts.append(self._compare(piece, old, new, rules, self._exact(piece, pipeline)))
        return _joined(parts, names, self.cutter.gradient_names(piece))

    def reference(self, piece: Piece) -> Tensors:
        """Return the baseline's results with float32 for each half type, or none if it cannot run so."""
        return self.packed_reference(piece) or self.runner.widened_to("float32").run_baseline(piece).tensors

    def _compare_half(
        self,
        piece: Piece,
        baseline: Tensors,
        other: Tensors,
        rules: Rules,
        reference: Callable[[], Tensors],
        paths: Mapping[str, HalfPath],
    ) -> Agreement:
        def has_reference(name: str) -> bool:
            return name in reference() and reference()[name].shape == baseline[name].shape

        shared = (
            name for name in baseline if name in other and not unlike(name, baseline[name], other[name])
        )
        changed = [name for name in shared if not same_bits(baseline[name], other[name])]
        changed = list(filter(has_reference, changed))
        settled = dict(other)
        for name in changed:
            tolerance = tolerance_for(baseline[name], rules.tolerances)
            if compare_tensors(name, baseline[name], other[name], tolerance, detailed=False).mismatch:
                settled[name] = without_gains(baseline[name], other[name], reference()[name], tolerance)
        agreement = self._compare(piece, baseline, settled, rules, (reference, dict))
        if agreement.mismatches or not rules.precision:
            return agreement

        source = self._source(piece, baseline, rules, (reference, dict))
        rerun = cache(source.rerun)
        jitters = [Jitter(seed, JITTER_ULPS[0], rules.coarse) for seed in range(PRECISION_JITTERS)]
        for name in changed:
            # A ReLU that flips moves the gradients behind it far, and so does a discrete op its outputs.
            may_jump = name in source.gradients or (source.can_flip and name in agreement.rounding)
            if not is_float(baseline[name]) or (may_jump and not paths[name].is_one_op):
                continue
            moved = (rerun(jitter)[name] for jitter in jitters if name in rerun(jitter))
            if loses_precision(baseline[name], other[name], reference()[name], paths[name], moved):
                found = compare_tensors(name, baseline[name], other[name], one_ulp(str(rules.coarse)))
                agreement = _with_mismatch(agreement, found)
        return agreement

    def _compare(
        self, piece: Piece, baseline: Tensors, other: Tensors, rules: Rules, exact: ExactRuns
    ) -> Agreement:
        reads = readings(self.cutter.graph, piece)
        gradients = self.cutter.gradient_names(piece)
        comparisons = []
        notes = []
        for found in comparisons_of(baseline, other, gradients, rules):
            name, read = found.tensor, reads[found.tensor]
            is_extra = name in gradients and name not in baseline and read.value not in self.cutter.learnt
            if is_extra and rules.extra_data_gradients:
                notes.append(f"The baseline defines no {name}, so it was not compared.")
            elif found.mismatch and (
                accepted := self._as_other_variance(piece, read, found, baseline, other, rules)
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
            lambda: self._source(piece, baseline, rules, exact),
            rules,
        )
        agreement.notes = notes
        return agreement

    def _exact(self, piece: Piece, pipeline: Pipeline | None) -> ExactRuns:
        """Run both sides in float64, when and if that is asked for."""
        wide = self.runner.widened_to("float64")
        return (
            cache(lambda: wide.run_baseline(piece).tensors),
            cache(lambda: wide.run_candidate(piece, pipeline).tensors if pipeline else {}),
        )

    def _source(self, piece: Piece, baseline: Tensors, rules: Rules, exact: ExactRuns) -> NoiseSource:
        cutter, runner = self.cutter, self.runner
        nodes, gradients = set(cutter.nodes_in(piece)), cutter.gradient_names(piece)
        results = (cutter.graph.values[value] for node in nodes for value in cutter.gives[node])
        widest = max((math.prod(map(abs, value.shape)) for value in results), default=0)
        return NoiseSource(
            lambda jitter: runner.run_baseline(piece, jitter).tensors,
            gradients,
            [name for name in gradients if name in baseline and baseline[name].size * LONG_SUM <= widest],
            rules.coarse,
            one_op=len(nodes) == 1,
            can_flip=any(is_discrete(cutter, n) and nodes.intersection(cutter.producers(n)) for n in nodes),
            inputs=lambda: (array for value in piece.inputs if (array := runner.read(value)) is not None),
            exact=exact[0],
            other_exact=exact[1],
        )

    def _as_other_variance(
        self,
        piece: Piece,
        read: Reading,
        found: Comparison,
        baseline: Tensors,
        other: Tensors,
        rules: Rules,
    ) -> Comparison | None:
        """The comparison of a running variance once both sides use one estimate, if they then agree."""
        graph, name = self.cutter.graph, found.tensor
        writers = [graph.ops[index] for index in piece.ops if read.value in graph.ops[index].mutates]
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
        kept, tolerance = norm.momentum * widen(old), tolerance_for(old, rules.tolerances)
        for factor in ((count - 1) / count, count / (count - 1)):
            expected = kept + (widen(baseline[name]) - kept) * factor
            if not (again := compare_tensors(name, expected, widen(other[name]), tolerance)).mismatch:
                return again
        return None


def _with_mismatch(agreement: Agreement, wrong: Comparison) -> Agreement:
    """Fail a tensor that had passed, unless it is within one ulp of the baseline's in every element."""
    if not wrong.mismatch:
        return agreement
    return replace(
        agreement,
        comparisons=[wrong if found.tensor == wrong.tensor else found for found in agreement.comparisons],
        mismatches=[*agreement.mismatches, wrong.mismatch],
        excused=[found for found in agreement.excused if found.tensor != wrong.tensor],
    )


def _joined(parts: Sequence[Agreement], order: Sequence[str], gradients: Collection[str]) -> Agreement:
    places = {name: place for place, name in enumerate(order)}
    comparisons = (found for part in parts for found in part.comparisons)
    mismatches = (found for part in parts for found in part.mismatches)
    return Agreement(
        sorted(comparisons, key=lambda found: places[found.tensor]),
        sorted(mismatches, key=lambda found: found.tensor in gradients),
        [found for part in parts for found in part.excused],
        [name for part in parts for name in part.cancelled],
        [name for part in parts for name in part.lost_in_noise],
        [note for part in parts for note in part.notes],
    )
