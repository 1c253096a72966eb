"""The cases of `schedules`: each regime's sizes, crossed with the patterns that CINN fuses."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from ..core.results import ScheduleCoverage
from .case import Case, Rejected, Shape
from .draw import Evaluate, Form
from .schedule_patterns import FEWEST_PATTERNS, PATTERNS, Sketch
from .schedules import REGIMES, USUAL_MULTIPROCESSORS, USUAL_REGIMES

# Roughly the bytes that a check needs for each element of an input: in the host's memory, and in a GPU's.
BYTES_PER_ELEMENT = (40, 16)


@dataclass(frozen=True)
class SchedulePlan:
    regime: str
    pattern: str
    # The index of the case's sizes in the regime's table, or the sizes themselves.
    size: int | Shape
    seed: int = 0
    multiprocessors: int = USUAL_MULTIPROCESSORS
    # The half type of all its tensors, if they have one.
    dtype: str | None = None

    @property
    def label(self) -> str:
        size = self.size if isinstance(self.size, int) else f"at-{'x'.join(map(str, self.size))}"
        return f"{self.regime} {self.seed}/{self.pattern}/{size}" + (f"/{self.dtype}" if self.dtype else "")

    @property
    def sizes(self) -> Shape:
        if isinstance(self.size, int):
            return REGIMES[self.regime].sizes(self.multiprocessors)[self.size]
        return self.size

    def sized_for(self, multiprocessors: int | None, free_bytes: tuple[int, ...]) -> SchedulePlan:
        """Return the plan for a GPU with this many multiprocessors. Raise `Rejected` if memory is too short.

        `free_bytes` are the host's, and then the GPU's if there is one.
        """
        plan = replace(self, multiprocessors=multiprocessors or USUAL_MULTIPROCESSORS)
        for where, bytes_per_element, free in zip(
            ("memory", "GPU memory"), BYTES_PER_ELEMENT, free_bytes, strict=False
        ):
            if REGIMES[self.regime].opt_in and (needed := bytes_per_element * math.prod(plan.sizes)) > free:
                raise Rejected(f"it needs about {needed / 1e9:.0f} GB of {where}, and less than that is free")
        return plan

    def forms(self, on_gpu: bool) -> Iterator[Form]:
        if on_gpu:
            yield partial(self._draw, half_precision=True)
        yield partial(self._draw, half_precision=False)

    def _draw(self, evaluate: Evaluate, half_precision: bool) -> Case:
        regime = REGIMES[self.regime]
        sketch = Sketch(regime, self.sizes, self.seed, half_precision, self.dtype)
        return sketch.finish(PATTERNS[regime.work][self.pattern](sketch))


def schedule_plans(names: Iterable[str], seed: int) -> list[SchedulePlan]:
    """Return the fewest plans in which each regime meets every pattern and has each of its sizes."""
    plans = []
    for regime in map(REGIMES.__getitem__, names):
        patterns = FEWEST_PATTERNS if regime.opt_in else tuple(PATTERNS[regime.work])
        sizes = len(regime.sizes(USUAL_MULTIPROCESSORS))
        for number in range(max(len(patterns), sizes)):
            plans.append(SchedulePlan(regime.name, patterns[number % len(patterns)], number % sizes, seed))
    return plans


def schedule_coverage(compared: Iterable[str]) -> ScheduleCoverage:
    """Return which regimes had a case, given the labels of all the cases that were compared."""
    met = {label.partition(" ")[0] for label in compared}
    missing = [name for name in USUAL_REGIMES if name not in met]
    return ScheduleCoverage(len(USUAL_REGIMES), len(USUAL_REGIMES) - len(missing), missing)
