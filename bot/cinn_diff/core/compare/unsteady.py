"""Leaves out results that have no right value, because the reference gives another value on each run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ..arrays import Array, widen
from .agreement import Rules, Tensors, comparisons_of
from .tensors import tolerance_for


@dataclass
class Unsteady:
    rules: Rules
    # The tensors that depend on random draws. Two draws may agree in an element by chance, so the whole
    # tensor is left out.
    random: set[str] = field(default_factory=set)
    # By tensor: the elements that depend on what fresh memory holds.
    unwritten: dict[str, Array] = field(default_factory=dict)

    def add_random(self, first: Tensors, second: Tensors) -> None:
        """Record the tensors that differ between two runs with different random draws."""
        self.random.update(self._differing(self.removed_from(first), self.removed_from(second)))

    def add_unwritten(self, first: Tensors, second: Tensors) -> None:
        """Record the elements that differ between two runs whose fresh memory held different bytes."""
        for name in self._differing(first, second):
            if name in self.random:
                continue
            if name not in first or name not in second or first[name].shape != second[name].shape:
                self.random.add(name)
                continue
            tolerance = tolerance_for(first[name], self.rules.tolerances)
            with np.errstate(all="ignore"):
                alike = np.isclose(widen(first[name]), widen(second[name]), tolerance.rtol, 0.0, True)
            self.unwritten[name] = self.unwritten.get(name, False) | ~alike

    def removed_from(self, tensors: Mapping[str, Array]) -> dict[str, Array]:
        """Return the tensors that are not random, with zeros in their unwritten elements."""
        kept = {name: array for name, array in tensors.items() if name not in self.random}
        for name, mask in self.unwritten.items():
            if name in kept and kept[name].shape == mask.shape:
                kept[name] = np.where(mask, np.zeros_like(kept[name]), kept[name])
        return kept

    def covers(self, name: str) -> bool:
        """Return whether every element of a tensor is left out."""
        return name in self.random or (name in self.unwritten and bool(self.unwritten[name].all()))

    def _differing(self, first: Tensors, second: Tensors) -> list[str]:
        """Return the names of the tensors that are out of tolerance between two runs."""
        return [found.tensor for found in comparisons_of(first, second, (), self.rules) if found.mismatch]
