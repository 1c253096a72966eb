"""Draws an op's *corner cases*: calls at the limits of what its kernel accepts.

They come from the same recipe as the op's usual cases, but this draw makes other choices. It goes through
every rank, gives each input special values of its own, and makes sizes coincide.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from ..core.arrays import precision
from .case import Shape
from .draw import FLOATS, RANKS, Draw, Evaluate, Tensor, Traits
from .recipes.ranks import accepted_ranks
from .values import ANY, Domain, Style

T = TypeVar("T")

STYLES: tuple[Style, ...] = ("normal", "normal", "exact", "exact", "nonfinite", "constant", "large", "tiny")
# The most elements along each axis, by rank, so that a tensor with equal sizes stays small.
MAX_EQUAL_SIZE = (4, 12, 5, 4, 4, 3, 3)


class CornerDraw(Draw):
    corners = True

    def __init__(self, evaluate: Evaluate, op: str, series: str, index: int, half_precision: bool) -> None:
        super().__init__(evaluate, series, index, balanced=True)
        self._op = op
        self.traits = Traits(dynamic=self.one_in(3), channels_last=self.flag(), half_precision=half_precision)
        self._sizes = self.pick("equal", "equal", "ones", "any")
        self._equal_size = self.between(2, 4)

    def in_corners(self, *options: T) -> tuple[T, ...]:
        return options

    def between(self, low: int, high: int) -> int:
        """Return a number from `low` to `high`, with a higher chance for the two ends."""
        inside = super().between(low, high)
        return self._random.choice((low, high, inside, inside))

    def size(self) -> int:
        if self._sizes == "equal":
            return self._equal_size
        return 1 if self._sizes == "ones" and self._random.random() < 0.5 else super().size()

    def shape(self, ranks: Sequence[int], least: int = 1) -> Shape:
        if self._sizes == "equal" and not self.inputs:
            max_size = MAX_EQUAL_SIZE[max(ranks)]
            self._equal_size = self.between(max_size - 1, max_size)
        return super().shape(ranks, least)

    def tensor(
        self,
        dtypes: Sequence[str] = FLOATS,
        ranks: Sequence[int] = RANKS,
        domain: Domain = ANY,
        *,
        least: int = 0,
    ) -> Tensor:
        accepted = accepted_ranks(self._op, ranks)
        return super().tensor(dtypes, [accepted[self._index % len(accepted)]], domain, least=least)

    def new(
        self,
        shape: Sequence[int],
        dtype: str,
        domain: Domain = ANY,
        style: Style | None = None,
        *,
        weight: bool = False,
    ) -> Tensor:
        """Give each input a style of its own, weights included."""
        if style in (None, "normal"):
            style = self.pick(*STYLES)
        if style in ("exact", "nonfinite") and precision(dtype):
            domain = domain.with_limits()
        return super().new(shape, dtype, domain, style, weight=weight)

    def _shape_form(self) -> str:
        return "any"
