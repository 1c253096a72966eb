"""Decides whether two sets of tensors agree: which tensors differ, and which differ only by rounding.

This module knows nothing of graphs, so it serves both a replay and a model that runs eagerly.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from ..arrays import Array, difference_rms, has_signal, is_float, rms, same_bits, typical_size
from ..results import Mismatch
from .noise import GROSS_SHARE, NoiseRatio, NoiseSource, rounded_alike, within_noise
from .tensors import (
    DEFAULT_TOLERANCES,
    TensorComparison,
    Tolerance,
    compare_all,
    compare_tensors,
    tolerance_for,
)

Tensors = Mapping[str, Array]

# A tensor that is below this share of the numbers around it is the rounding residue of a cancellation.
RESIDUE_SHARE = 0.01
# A tensor is a cancellation when float64 gives less than this share of what float32 gives.
CANCELLED_SHARE = 0.1


@dataclass(frozen=True)
class Rules:
    tolerances: Mapping[str, Tolerance] = field(default_factory=lambda: DEFAULT_TOLERANCES)
    noise: bool = True
    # The half-precision type through which the compared tensors have passed.
    coarse: str | None = None
    # Off for a whole model, where noise is too chaotic to compare element by element and windows follow.
    by_element: bool = True
    # A decomposition may give a gradient to a label, for which the plain kernel defines none.
    extra_data_gradients: bool = True
    # Whether results that are within tolerance are looked at more closely. A raised tolerance opts out.
    precision: bool = True

    def in_half(self, dtype: str) -> Rules:
        """Return the rules for tensors that have passed through this half type, whatever their own dtype."""
        half = self.tolerances[dtype]
        tolerances = {
            name: replace(own, rtol=max(own.rtol, half.rtol), atol=max(own.atol, half.atol))
            for name, own in self.tolerances.items()
        }
        return replace(self, tolerances=tolerances, coarse=dtype)


@dataclass
class Agreement:
    comparisons: list[TensorComparison]
    # What neither the tolerance nor the noise explains, outputs before gradients.
    mismatches: list[Mismatch] = field(default_factory=list)
    tolerated: list[NoiseRatio] = field(default_factory=list)
    # Tensors that cancel to nearly zero in float64. They were compared at the tolerance of the numbers around
    # them.
    cancelled: list[str] = field(default_factory=list)
    # Tensors that rounding alone moves by their own size. They show neither a fault nor agreement.
    lost_in_noise: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def rounding(self) -> list[str]:
        """Return the names of the tensors that are out of tolerance only because of rounding."""
        return [*(found.tensor for found in self.tolerated), *self.cancelled, *self.lost_in_noise]


def comparisons_of(
    baseline: Tensors, other: Tensors, gradients: Collection[str], rules: Rules
) -> list[TensorComparison]:
    """Compare each tensor, without the details, which cost most of the time.

    A gradient that only one side gives is skipped if it holds no finite number other than zero.
    """
    one_sided = (name for name in gradients if (name in baseline) != (name in other))
    idle = {name for name in one_sided if not has_signal((baseline if name in baseline else other)[name])}
    found = compare_all(baseline, other, rules.tolerances, detailed=False)
    return [comparison for comparison in found if comparison.tensor not in idle]


def agreement_of(
    comparisons: list[TensorComparison],
    baseline: Tensors,
    other: Tensors,
    gradients: Collection[str],
    noise_source: Callable[[], NoiseSource],
    rules: Rules,
) -> Agreement:
    """Sort the tensors that are out of tolerance into mismatches and differences that rounding explains."""
    agreement = Agreement(comparisons)
    wrong = {found.tensor: found.mismatch for found in comparisons if found.mismatch}
    if wrong and rules.noise and all(name in baseline and name in other for name in wrong):
        source = noise_source()
        if all(_may_be_noise(mismatch, baseline[name], source) for name, mismatch in wrong.items()):
            _tolerate(agreement, list(wrong), baseline, other, source, rules)
    for name in agreement.rounding:
        del wrong[name]
    # A failing model has hundreds of wrong gradients, and a wrong output says more than any of them.
    shown = [name for name in wrong if name not in gradients] or list(wrong)
    for name in (name for name in shown if name in baseline and name in other):
        tolerance = tolerance_for(baseline[name], rules.tolerances)
        wrong[name] = compare_tensors(name, baseline[name], other[name], tolerance).mismatch or wrong[name]
    agreement.mismatches = sorted(
        wrong.values(),
        key=lambda mismatch: (mismatch.tensor not in shown, -(mismatch.passing_tolerance or math.inf)),
    )
    return agreement


def _may_be_noise(mismatch: Mismatch, expected: Array, source: NoiseSource) -> bool:
    """Return whether rounding could cause this kind of mismatch, so that the noise is worth measuring."""
    if mismatch.symptom == "values" and is_float(expected):
        return True
    return source.can_flip and mismatch.symptom in ("values", "shape")


def _tolerate(
    agreement: Agreement,
    names: list[str],
    baseline: Tensors,
    other: Tensors,
    source: NoiseSource,
    rules: Rules,
) -> None:
    """Record in `agreement` which of the named tensors are tolerated, cancelled or lost in noise."""
    explained = within_noise(names, baseline, other, source, rules.tolerances, rules.by_element)
    unexplained_by_noise = [name for name in names if name not in explained]
    explained |= rounded_alike(unexplained_by_noise, baseline, other, source, rules.tolerances)
    errors = {
        name: difference_rms(baseline[name], other[name])
        for name in names
        if is_float(baseline[name]) and baseline[name].shape == other[name].shape
    }
    gross = {name: error for name, error in errors.items() if error >= GROSS_SHARE * rms(baseline[name])}
    lost = []
    cancelled = []
    if gross:
        sizes = (typical_size(array) for array in (*baseline.values(), *source.inputs()) if is_float(array))
        around = max(1.0 if source.gradients else 0.0, *sizes)
        unexplained = {name: error for name, error in gross.items() if name not in explained}
        if len(explained) + len(unexplained) == len(names):
            cancelled = _cancelled(unexplained, baseline, around, source, rules)
        lost = [name for name in (*explained, *cancelled) if gross.get(name, 0.0) > RESIDUE_SHARE * around]
    agreement.tolerated = [found for name, found in explained.items() if name not in lost]
    agreement.cancelled = [name for name in cancelled if name not in lost]
    if lost and source.one_op:
        # On equal inputs an op has one right result, unless the baseline itself does not repeat.
        again = source.rerun(None)
        lost = [name for name in lost if name in again and not same_bits(baseline[name], again[name])]
    agreement.lost_in_noise = lost


def _cancelled(
    errors: Mapping[str, float], baseline: Tensors, around: float, source: NoiseSource, rules: Rules
) -> list[str]:
    """Return the tensors that cancel to nearly zero in float64.

    A long sum rounds in the same way under every perturbation, so only float64 shows that its error is
    rounding.
    """
    if not errors or not all(
        rms(baseline[name]) > 0 and error <= tolerance_for(baseline[name], rules.tolerances).atol * around
        for name, error in errors.items()
    ):
        return []
    exact = source.exact()
    return [
        name for name in errors if name in exact and rms(exact[name]) < CANCELLED_SHARE * rms(baseline[name])
    ]
