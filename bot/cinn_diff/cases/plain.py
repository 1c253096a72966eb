"""Draws an op's *plain case* for one dtype: ordinary numbers, known sizes and a gradient for every input.

A code generator has its own function for each op and dtype. One plain case shows whether that is right.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import NoReturn

from .case import Input
from .draw import FLOATS, HALVES, RANKS, Draw, Evaluate, Tensor, Traits, Unfit
from .recipes import RECIPES
from .values import ANY, Domain

USUAL_RANK = 3
MIN_SIZE = 3
# Some recipes choose their dtypes along with an attribute, so one case does not show them all.
CASES_ASKED = 16


class PlainDraw(Draw):
    def __init__(self, evaluate: Evaluate, op: str, series: str, dtype: str, half_precision: bool) -> None:
        super().__init__(evaluate, series, 0, balanced=False)
        self._dtype = dtype
        # On ordinary numbers, `isnan` and `equal` are false everywhere.
        is_test = RECIPES[op].family == "logic"
        self.traits = Traits("nonfinite" if is_test else "normal", half_precision=half_precision)

    def tensor(
        self,
        dtypes: Sequence[str] = FLOATS,
        ranks: Sequence[int] = RANKS,
        domain: Domain = ANY,
        *,
        least: int = 0,
    ) -> Tensor:
        """Return an input with this case's dtype, and with the allowed rank nearest to the usual rank."""
        if self._dtype not in dtypes:
            raise Unfit
        rank = min(ranks, key=lambda rank: abs(rank - USUAL_RANK))
        return super().tensor([self._dtype], [rank], domain, least=max(least, MIN_SIZE))

    def add(self, given: Input) -> Tensor:
        # A running statistic is the one kind of input that can have no gradient.
        return super().add(given if given.weight else replace(given, frozen=False))


@cache
def dtypes_of(op: str) -> tuple[str, ...]:
    """Return the dtypes that the op's recipe takes for its first operand, with half precision last."""
    asked: dict[str, None] = {}

    class Asking(Draw):
        def tensor(self, dtypes: Sequence[str] = FLOATS, *more: object, **keys: object) -> NoReturn:
            asked.update(dict.fromkeys(dtypes))
            raise Unfit

    for index in range(CASES_ASKED):
        with suppress(Unfit):
            RECIPES[op].make(Asking(_evaluate_nothing, op, index, balanced=True))
    # An op with no operand, such as `eye`, draws the dtype of its result itself.
    return tuple(sorted(asked, key=lambda dtype: (dtype != "float32", dtype in HALVES))) or ("float32",)


def _evaluate_nothing(*call: object) -> NoReturn:
    raise Unfit
