"""Ops that work along axes: reductions, scans, sorts and softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..draw import EVERY_DTYPE, FLOATS, NUMBERS, RANKS, Draw, Tensor
from ..values import ANY, MODERATE, Domain
from .table import F, options, recipe

NOT_0_D = (1, 2, 2, 3, 4)
EXTREMES = ("max", "min", "amax", "amin")
# A long product of these neither overflows nor vanishes.
NEAR_ONE = Domain(-1.5, 1.5)


def some_axes(d: Draw, x: Tensor) -> int | list[int] | None:
    way = d.pick("one", "one", "several", "several", "all")
    return d.axis(x) if way == "one" else d.axes(x) if way == "several" else None


def reduction(
    op: str,
    dtypes: Sequence[str] = NUMBERS,
    domain: Domain = ANY,
    least: int = 0,
    ranks: Sequence[int] = RANKS,
) -> None:
    """Register the recipe of a reduction. Each axis of its input has at least `least` elements."""

    @recipe(op, "reduction")
    def make(d: Draw) -> Tensor:
        x = d.tensor(dtypes, ranks, domain, least=least)
        axes = some_axes(d, x)
        if d.corners and op in EXTREMES and x.rank > 4 and isinstance(axes, list):
            # When it reduces several axes at this rank, the plain kernel gives a wrong gradient that varies
            # between runs.
            d.ask_for_gradients(False)
        return d.call(op, x, axis=axes, keepdim=d.flag())


def along_axis(
    op: str, dtypes: Sequence[str] = NUMBERS, ranks: Sequence[int] = RANKS, **choices: tuple[object, ...]
) -> None:
    @recipe(op, "reduction")
    def make(d: Draw) -> Tensor:
        x = d.tensor(dtypes, ranks, least=1)
        return d.call(op, x, axis=d.axis(x), **options(d, **choices))


for _op in EXTREMES:
    reduction(_op, least=1)
for _op in ("all", "any"):
    reduction(_op, (*["bool"] * 4, "int32", "int64", "float32", "float64"))
reduction("mean", EVERY_DTYPE)
reduction("logsumexp", FLOATS, least=1, ranks=(0, *NOT_0_D))
reduction("prod", domain=NEAR_ONE)
for _op in ("argmax", "argmin"):
    along_axis(_op, keepdim=(False, True), dtype=("int64", "int32"))
along_axis("argsort", descending=(False, True), stable=(True,))
along_axis("cummax", ranks=NOT_0_D)
along_axis("cummin", ranks=NOT_0_D)
along_axis("logcumsumexp", FLOATS)


@recipe("sum", "reduction")
def total(d: Draw) -> Tensor:
    x = d.tensor(EVERY_DTYPE)
    dtype = d.pick(None, None, None, "float64", "float32")
    return d.call("sum", x, axis=some_axes(d, x), dtype=dtype, keepdim=d.flag())


@recipe("var", "reduction")
def variance(d: Draw) -> Tensor:
    x = d.tensor(ranks=NOT_0_D, least=2)
    return d.call(d.pick("var", "std"), x, axis=some_axes(d, x), unbiased=d.flag(), keepdim=d.flag())


@recipe("mean_all", "reduction")
def mean_all(d: Draw) -> Tensor:
    return d.call("_C_ops.mean_all", d.tensor())


@recipe("squared_l2_norm", "reduction")
def squared_l2_norm(d: Draw) -> Tensor:
    return d.call("_C_ops.squared_l2_norm", d.tensor())


@recipe("p_norm", "reduction", 96)
def p_norm(d: Draw) -> Tensor:
    order = d.pick(2.0, 1.0, 0.0, 3.0, 0.5, -1.0, math.inf, -math.inf, *d.in_corners(1.5, 4.0))
    x = d.tensor(ranks=NOT_0_D, domain=Domain(gap=0.1) if order in (0.5, -1.0) else ANY)
    # Each public function builds some orders from other ops, so the op is called directly.
    whole = d.one_in(4)
    return d.call("_C_ops.p_norm", x, order, -1 if whole else d.axis(x), 1e-12, d.flag(), whole)


@recipe("vector_norm", "reduction")
def vector_norm(d: Draw) -> Tensor:
    x = d.tensor(ranks=NOT_0_D, least=1)
    order = d.pick(2.0, 1.0, 3.0, math.inf, -math.inf)
    return d.call("linalg.vector_norm", x, p=order, axis=some_axes(d, x), keepdim=d.flag())


@recipe("frobenius_norm", "reduction")
def frobenius_norm(d: Draw) -> Tensor:
    x = d.tensor(ranks=(2, 3, 4), least=1)
    return d.call("linalg.matrix_norm", x, "fro", d.shuffled(range(x.rank))[:2], keepdim=d.flag())


@recipe("reduce_as", "reduction")
def reduce_as(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS, NOT_0_D)
    return d.call("reduce_as", x, d.new(d.narrower(x.shape), x.dtype))


@recipe("cumsum", "reduction")
def cumsum(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS)
    return d.call("cumsum", x, axis=None if d.one_in(4) else d.axis(x))


@recipe("cumprod", "reduction")
def cumprod(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS, NOT_0_D, NEAR_ONE)
    return d.call("cumprod", x, d.axis(x))


@recipe("topk", "reduction")
def topk(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS, NOT_0_D, least=1)
    axis = d.axis(x)
    return d.call("topk", x, d.between(1, x.shape[axis]), axis, largest=d.flag())


@recipe("kthvalue", "reduction")
def kthvalue(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS, NOT_0_D, least=1)
    axis = d.axis(x)
    return d.call("kthvalue", x, d.between(1, x.shape[axis]), axis, keepdim=d.flag())


@recipe("trace", "reduction")
def trace(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS, (2, 3, 4), least=2)
    return d.call("trace", x, d.pick(0, 1, -1), *d.shuffled(range(x.rank))[:2])


def normalising(op: str) -> None:
    @recipe(op, "norm")
    def make(d: Draw) -> Tensor:
        x = d.tensor()
        return d.call(F + op, x, d.pick(-1, d.axis(x), d.axis(x)))


normalising("softmax")
normalising("log_softmax")


@recipe("dist", "reduction")
def dist(d: Draw) -> Tensor:
    x = d.tensor(ranks=NOT_0_D, domain=MODERATE, least=1)
    return d.call("dist", x, d.partner(x), d.pick(2.0, 1.0, 0.0, math.inf, *d.in_corners(3.0, -math.inf)))
