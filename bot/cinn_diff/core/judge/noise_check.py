"""*Weighs* one run of a piece against the baseline's: what differs, and which of that is only rounding."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from ..arrays import (
    Array,
    difference_rms,
    dtype_name,
    has_signal,
    precision,
    rms,
    same_bits,
    typical_size,
    widen,
)
from ..graphs.cut import Cutter, Piece, Reading, readings
from ..graphs.discrete import is_discrete
from ..results import Mismatch
from .compare import DEFAULT_TOLERANCES, Comparison, Tolerance, compare_all, compare_tensors, tolerance_for
from .noise import NOISE_LIMIT, NoiseRatio, NoiseSource, within_noise
from .runs import PieceRunner, Run

# An error is "of the size of the tensor" from this share of its rms.
GROSS_SHARE = 0.5
# A tensor is what rounding left of a cancellation when it is this much smaller than the numbers around it.
RESIDUE_SHARE = 0.01
# It cancels when float64 gives less than this share of what float32 does.
CANCELLED_SHARE = 0.1
# A gradient counts as a sum when it has this many times fewer elements than a result of its piece.
LONG_SUM = 16
UNBIASED_VARIANCE = (
    "One side updates batch norm's running variance with n/(n-1), as cuDNN does. Exactly that was accepted."
)


@dataclass(frozen=True)
class Rules:
    tolerances: Mapping[str, Tolerance] = field(default_factory=lambda: DEFAULT_TOLERANCES)
    noise: bool = True
    # The half-precision type of an AMP model.
    coarse: str | None = None
    # Off for a whole model, where noise is too chaotic to compare element by element and windows follow.
    by_element: bool = True
    # A decomposition may give a gradient to a label, for which the plain kernel defines none.
    extra_data_gradients: bool = True


@dataclass
class Agreement:
    comparisons: list[Comparison]
    # What neither the tolerance nor the noise explains, outputs before gradients.
    mismatches: list[Mismatch]
    excused: list[NoiseRatio] = field(default_factory=list)
    # Tensors that rounding alone moves by their own size. They show neither a fault nor agreement.
    lost_in_noise: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class NoiseCheck:
    runner: PieceRunner
    cutter: Cutter

    def compare_runs(self, piece: Piece, baseline: Run, candidate: Run, rules: Rules) -> Agreement:
        """The worse of the candidate's two runs."""
        first = self.compare(piece, baseline.tensors, candidate.tensors, rules)
        varied = [name for name in candidate.varied if name in baseline.tensors]
        if first.mismatches or not varied:
            return first
        again = self.compare(
            piece,
            baseline.tensors,
            {**baseline.tensors, **{name: candidate.varied[name] for name in varied}},
            rules,
        )
        return Agreement(
            first.comparisons + [found for found in again.comparisons if found.tensor in varied],
            again.mismatches,
            first.excused or again.excused,
            list(dict.fromkeys(first.lost_in_noise + again.lost_in_noise)),
            first.notes + again.notes,
        )

    def compare(
        self, piece: Piece, baseline: Mapping[str, Array], other: Mapping[str, Array], rules: Rules
    ) -> Agreement:
        reads = readings(self.cutter.graph, piece)
        agreement = Agreement([], [])
        # The details cost most of the time, and are wanted only for what turns out to be wrong.
        for found in compare_all(baseline, other, rules.tolerances, detailed=False):
            name = found.tensor
            if found.mismatch and reads[name].role == "gradient" and (name in baseline) != (name in other):
                if not has_signal((baseline if name in baseline else other)[name]):
                    continue
                if (
                    name in other
                    and rules.extra_data_gradients
                    and reads[name].value not in self.cutter.learnt
                ):
                    agreement.notes.append(f"The baseline defines no {name}, so it was not compared.")
                    continue
            elif found.mismatch and (
                accepted := self._as_other_variance(piece, reads[name], found, baseline, other, rules)
            ):
                found = accepted
                agreement.notes.append(UNBIASED_VARIANCE)
            agreement.comparisons.append(found)

        wrong = {found.tensor: found.mismatch for found in agreement.comparisons if found.mismatch}
        if (
            wrong
            and rules.noise
            and all(self._may_be_noise(piece, it, baseline, other) for it in wrong.values())
        ):
            self._excuse(piece, agreement, list(wrong), baseline, other, rules)
        for name in (*(found.tensor for found in agreement.excused), *agreement.lost_in_noise):
            del wrong[name]
        # A failing model has hundreds of wrong gradients, and a wrong output says more than any of them.
        shown = [name for name in wrong if reads[name].role != "gradient"] or list(wrong)
        for name in shown:
            if name in baseline and name in other:
                tolerance = tolerance_for(baseline[name], rules.tolerances)
                wrong[name] = (
                    compare_tensors(name, baseline[name], other[name], tolerance).mismatch or wrong[name]
                )
        agreement.mismatches = sorted(
            wrong.values(), key=lambda it: (it.tensor not in shown, -(it.passing_tolerance or math.inf))
        )
        return agreement

    def _may_be_noise(
        self, piece: Piece, mismatch: Mismatch, baseline: Mapping[str, Array], other: Mapping[str, Array]
    ) -> bool:
        name = mismatch.tensor
        if name not in baseline or name not in other:
            return False
        if mismatch.symptom == "values" and precision(dtype_name(baseline[name])):
            return True
        return self._can_flip(piece) and mismatch.symptom in ("values", "shape")

    def _can_flip(self, piece: Piece) -> bool:
        """Integers and lengths can flip only where a discrete op reads floats that the piece computed."""
        nodes = set(self.cutter.nodes_in(piece))
        return any(
            is_discrete(self.cutter, n) and nodes.intersection(self.cutter.producers(n)) for n in nodes
        )

    def _excuse(
        self,
        piece: Piece,
        agreement: Agreement,
        names: list[str],
        baseline: Mapping[str, Array],
        other: Mapping[str, Array],
        rules: Rules,
    ) -> None:
        one_op = len(self.cutter.nodes_in(piece)) == 1
        gradients = self.cutter.gradient_names(piece)
        results = (
            self.cutter.graph.values[v]
            for node in self.cutter.nodes_in(piece)
            for v in self.cutter.gives[node]
        )
        widest = max((math.prod(abs(size) for size in value.shape) for value in results), default=0)
        source = NoiseSource(
            lambda jitter: self.runner.run_baseline(piece, jitter).tensors,
            gradients,
            [name for name in gradients if name in baseline and baseline[name].size * LONG_SUM <= widest],
            rules.coarse,
            one_op,
            self._can_flip(piece),
        )
        explained = within_noise(names, baseline, other, source, rules.tolerances, rules.by_element)
        errors = {
            name: difference_rms(baseline[name], other[name])
            for name in names
            if precision(dtype_name(baseline[name])) and baseline[name].shape == other[name].shape
        }
        gross = {name: error for name, error in errors.items() if error >= GROSS_SHARE * rms(baseline[name])}
        if gross:
            fed = (array for value in piece.inputs if (array := self.runner.read(value)) is not None)
            sizes = (
                typical_size(array) for array in (*baseline.values(), *fed) if precision(dtype_name(array))
            )
            around = max(1.0 if gradients else 0.0, *sizes)
            unexplained = {name: error for name, error in gross.items() if name not in explained}
            if len(explained) + len(unexplained) == len(names):
                explained |= self._cancelled(piece, unexplained, baseline, around, rules)
            gross = {
                n: error for n, error in gross.items() if n in explained and error > RESIDUE_SHARE * around
            }
        agreement.excused = [found for name, found in explained.items() if name not in gross]
        agreement.lost_in_noise = list(gross)
        if gross and one_op:
            # On equal inputs an op has one right result, unless the baseline itself does not repeat.
            again = self.runner.run_baseline(piece).tensors
            agreement.lost_in_noise = [
                n for n in gross if n in again and not same_bits(baseline[n], again[n])
            ]

    def _cancelled(
        self,
        piece: Piece,
        errors: Mapping[str, float],
        baseline: Mapping[str, Array],
        around: float,
        rules: Rules,
    ) -> dict[str, NoiseRatio]:
        """The tensors of which float64 leaves nothing, so that the baseline's own are mere rounding.

        A long sum rounds alike under every jitter, so they get the tolerance of the numbers around them.
        """
        allowed = {name: tolerance_for(baseline[name], rules.tolerances).atol * around for name in errors}
        if not errors or not all(
            rms(baseline[name]) > 0 and error <= allowed[name] for name, error in errors.items()
        ):
            return {}
        exact = self.runner.in_double_precision().run_baseline(piece).tensors
        return {
            name: NoiseRatio(name, error / allowed[name] * NOISE_LIMIT, error, allowed[name] / NOISE_LIMIT)
            for name, error in errors.items()
            if name in exact and rms(exact[name]) < CANCELLED_SHARE * rms(baseline[name])
        }

    def _as_other_variance(
        self,
        piece: Piece,
        read: Reading,
        found: Comparison,
        baseline: Mapping[str, Array],
        other: Mapping[str, Array],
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
