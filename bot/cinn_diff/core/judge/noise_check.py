"""Compares two runs of a piece, with what its graph tells of where their rounding comes from."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass
from functools import cache

from ..arrays import widen
from ..graphs.cut import Cutter, Piece, Reading, readings
from ..graphs.discrete import is_discrete
from ..graphs.graph import Graph
from ..graphs.views import written_values
from ..pipelines import Pipeline
from .agreement import Agreement, Tensors, agreement_of, comparisons_of
from .agreement import Rules as Rules
from .compare import Comparison, compare_tensors, tolerance_for
from .noise import NoiseSource
from .runs import PieceRunner, Run

# A gradient counts as a sum when it has this many times fewer elements than a result of its piece.
LONG_SUM = 16
# Jittering a value adds a dozen ops, and Paddle's time to start a program grows with the square of its ops.
MOST_JITTERED = 256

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
        reads, gradients = readings(self.cutter.graph, piece), self.cutter.gradient_names(piece)
        comparisons, notes = [], []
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
            lambda: self._source(piece, baseline, rules, pipeline),
            rules,
        )
        agreement.notes = notes
        return agreement

    def _source(
        self, piece: Piece, baseline: Tensors, rules: Rules, pipeline: Pipeline | None
    ) -> NoiseSource:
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
            exact=cache(lambda: runner.in_double_precision().run_baseline(piece).tensors),
            other_exact=cache(
                lambda: (
                    runner.in_double_precision().run_candidate(piece, pipeline).tensors if pipeline else {}
                )
            ),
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
