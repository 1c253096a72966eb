"""A *plan* says which case to build, in a few numbers or one line of a file.

Building needs eager mode, so the runner deals in plans and a worker turns each into a case. The same plan
always gives the same case. A plan offers its case in several forms, the most demanding first, and the worker
takes the first that plain Paddle can run: a device may lack a half-precision kernel, and some functions need
their sizes known.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from ..core.errors import CannotJudge
from .case import Case, Rejected
from .draw import Draw, Evaluate, Form, Traits, Unfit
from .generator import new_generator
from .recipes import RECIPES
from .schedule_plans import SchedulePlan
from .traced import CallPlan
from .values import ORDINARY, Style

STYLES: tuple[Style, ...] = (
    *ORDINARY * 6,
    *("ties", "ties", "zeros", "zeros", "large", "large", "negative", "tiny", "nan", "inf"),
)
# A recipe may meet a shape that it cannot use, such as an empty axis to index.
REDRAWS = 8


@dataclass(frozen=True)
class SweepPlan:
    """One op alone."""

    op: str
    seed: int
    index: int
    # The compiler is not told some of its sizes, whatever is drawn.
    unknown_sizes: bool = False

    @property
    def label(self) -> str:
        return f"{self.op} {self.seed}/{self.index}{'/unknown' * self.unknown_sizes}"

    def forms(self, on_gpu: bool) -> Iterator[Form]:
        # A CPU has few half-precision kernels, and where a program lacks one, Paddle ends the process.
        if on_gpu:
            yield partial(self._draw, half_precision=True)
        yield partial(self._draw, half_precision=False)

    def _draw(self, evaluate: Evaluate, half_precision: bool) -> Case:
        for redraw in range(REDRAWS):
            d = Draw(evaluate, f"{self.op}/{self.seed}/{redraw}", self.index, balanced=True)
            d.traits = Traits(d.pick(*STYLES), d.one_in(16), d.one_in(3), d.flag(), half_precision)
            d.traits = replace(d.traits, dynamic=True) if self.unknown_sizes else d.traits
            try:
                RECIPES[self.op].make(d)
            except Unfit:
                continue
            return d.finish()
        raise Rejected("its recipe found no valid call")


@dataclass(frozen=True)
class FusionPlan:
    """A few ops that some pass rewrites together."""

    name: str
    seed: int
    index: int

    @property
    def label(self) -> str:
        return f"{self.name} {self.seed}/{self.index}"

    def forms(self, on_gpu: bool) -> Iterator[Form]:
        yield self._draw

    def _draw(self, evaluate: Evaluate) -> Case:
        for redraw in range(REDRAWS):
            with suppress(Unfit, Rejected):
                d = Draw(evaluate, f"{self.name}/{self.seed}/{redraw}", self.index, balanced=True)
                return new_generator(d).fusion(self.name)
        raise Rejected("its recipes found no valid calls")


@dataclass(frozen=True)
class GraphPlan:
    """A generated graph, which holds the op `centre` if one is named."""

    seed: int
    index: int
    centre: str | None = None

    @property
    def label(self) -> str:
        return f"graph {self.seed}/{self.index}" + (f"/{self.centre}" if self.centre else "")

    @classmethod
    def labelled(cls, label: str) -> GraphPlan:
        found = re.fullmatch(r"(?:graph )?(\d{1,10})/(\d{1,10})(?:/(\w+))?", label.strip())
        if not found or (found[3] and found[3] not in RECIPES):
            raise CannotJudge(
                f"{label[:60]!r} is no graph's label. Copy one from a report, such as 'graph 0/17'."
            )
        return cls(int(found[1]), int(found[2]), found[3])

    def forms(self, on_gpu: bool) -> Iterator[Form]:
        yield self._draw

    def _draw(self, evaluate: Evaluate) -> Case:
        d = Draw(evaluate, f"graph/{self.seed}/{self.centre}", self.index, balanced=False)
        return new_generator(d).graph(RECIPES[self.centre] if self.centre else None)


Plan = SweepPlan | FusionPlan | GraphPlan | CallPlan | SchedulePlan


def with_known_sizes(case: Case) -> Case:
    return replace(case, inputs=tuple(replace(given, unknown=()) for given in case.inputs))
