"""Ops that move or make elements without computing on them."""

from __future__ import annotations

import math

from ..draw import EVERY_DTYPE, NUMBERS, Draw, Tensor, Unfit
from .table import F, recipe

NOT_0_D = (1, 2, 2, 3, 3, 4, 5)
NEW_DTYPES = ("float32", "float32", "float64", "int32", "int64")


def divisors(number: int) -> list[int]:
    return [size for size in range(1, number + 1) if number % size == 0]


@recipe("reshape", "layout")
def reshape(d: Draw) -> Tensor:
    x = d.tensor(EVERY_DTYPE)
    way = d.pick("split", "merge", "any", "same")
    shape = list(x.shape)
    axis = d.between(0, max(0, x.rank - 1))
    if not x.size:
        return d.call("reshape", x, [-1, *(size for size in shape if size)])
    if way == "split" and 0 < x.rank < 6:
        part = d.pick(*divisors(shape[axis]))
        shape[axis : axis + 1] = [part, shape[axis] // part]
    elif way == "merge":
        shape[axis : axis + 2] = [math.prod(shape[axis : axis + 2])]
    elif way == "any":
        shape = []
        for _ in range(d.between(0, 3)):
            shape.append(d.pick(*divisors(x.size // math.prod(shape))))
        shape += [] if x.size == 1 else [x.size // math.prod(shape)]
    if shape and d.flag():
        shape[d.between(0, len(shape) - 1)] = -1
    if shape and x.rank and shape[0] == x.shape[0] and d.one_in(3):
        # Paddle reads 0 as "the input's size here".
        shape[0] = 0
    return d.call("reshape", x, shape)


@recipe("transpose", "layout")
def transpose(d: Draw) -> Tensor:
    x = d.tensor(EVERY_DTYPE)
    order = d.shuffled(range(x.rank))
    if x.rank > 1 and d.one_in(3):
        order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    return d.call("transpose", x, [axis - x.rank for axis in order] if d.one_in(5) else order)


@recipe("flatten", "layout")
def flatten(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS)
    start, stop = sorted(d.between(0, max(0, x.rank - 1)) for _ in range(2))
    return d.call("flatten", x, start - x.rank * d.one_in(3), stop - x.rank * d.flag())


@recipe("squeeze", "layout")
def squeeze(d: Draw) -> Tensor:
    x = d.tensor(EVERY_DTYPE)
    if 1 not in x.shape and x.rank < 5 and not d.one_in(4):
        x = d.call("unsqueeze", x, d.axis(x.rank + 1))
    ones = [axis - x.rank * d.between(0, 1) for axis, size in enumerate(x.shape) if size == 1]
    return d.call("squeeze", x, d.pick(None, ones[:1] or None, ones or None, d.axes(x) or None))


@recipe("unsqueeze", "layout")
def unsqueeze(d: Draw) -> Tensor:
    x = d.tensor(EVERY_DTYPE, (0, 1, 2, 3, 4))
    return d.call("unsqueeze", x, [d.axis(x.rank + 1 + added) for added in range(d.pick(1, 1, 2))])


def _wider(d: Draw, x: Tensor) -> list[int]:
    if x.size > 512:
        raise Unfit
    # A 0-D tensor that gets no axis is given back as it is.
    added = 1 if d.corners and not x.rank else d.pick(0, 1)
    return [*[2] * added, *(d.between(1, 3) if size == 1 else size for size in x.shape)]


@recipe("expand", "layout")
def expand(d: Draw) -> Tensor:
    x = d.tensor(EVERY_DTYPE, (0, 1, 2, 3, 4))
    shape = _wider(d, x)
    if x.rank and shape[-1] == x.shape[-1] and d.flag():
        shape[-1] = -1
    return d.call("expand", x, shape)


@recipe("expand_as", "layout")
def expand_as(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS, (1, 2, 3, 4))
    return d.call("expand_as", x, d.new(_wider(d, x), x.dtype))


@recipe("tile", "layout")
def tile(d: Draw) -> Tensor:
    x = d.tensor(EVERY_DTYPE, (0, 1, 2, 3, 4))
    return d.call("tile", x, [d.between(1, 2) for _ in range(d.between(1, x.rank + 1))])


@recipe("concat", "layout")
def concat(d: Draw) -> Tensor:
    x = d.tensor(EVERY_DTYPE, NOT_0_D)
    axis = d.axis(x)
    parts = [x]
    for _ in range(d.pick(0, 1, 1, 2, 3)):
        shape = list(x.shape)
        shape[axis] = d.size()
        parts.append(d.like(x) if d.flag() else d.new(shape, x.dtype))
    return d.call("concat", d.shuffled(parts), axis)


@recipe("stack", "layout")
def stack(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS, (0, 1, 2, 3, 4))
    return d.call("stack", [x, *(d.like(x) for _ in range(d.pick(0, 1, 1, 2)))], d.axis(x.rank + 1))


def _short_axis(d: Draw, x: Tensor) -> int:
    """Return a short axis, for an op that gives one result for each position along it."""
    chosen = d.pick(*(axis for axis in range(-x.rank, x.rank) if 0 < x.shape[axis] <= 8))
    d.make_known(x, chosen)
    return chosen


@recipe("split", "layout")
def split(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS, NOT_0_D, least=2)
    axis = d.axis(x)
    first = d.between(1, x.shape[axis] - 1)
    rest = x.shape[axis] - first
    return d.call("split", x, d.pick([first, rest], [first, -1], [-1, rest]), axis)


@recipe("split_with_num", "layout")
def split_with_num(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS, NOT_0_D, least=1)
    axis = d.axis(x)
    return d.call("split", x, d.pick(*divisors(x.shape[axis])[:3]), axis)


@recipe("unbind", "layout")
def unbind(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS, NOT_0_D)
    return d.call("unbind", x, _short_axis(d, x))


@recipe("unstack", "layout")
def unstack(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS, NOT_0_D)
    return d.call("unstack", x, _short_axis(d, x))


@recipe("flip", "layout")
def flip(d: Draw) -> Tensor:
    x = d.tensor(EVERY_DTYPE, NOT_0_D)
    return d.call("flip", x, d.axes(x))


@recipe("roll", "layout")
def roll(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS, NOT_0_D)
    axes = None if d.one_in(4) else d.axes(x)
    return d.call("roll", x, [d.pick(1, -1, 2, 0, 7, -9) for _ in axes or [0]], axes)


@recipe("pad", "layout")
def pad(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS, (1, 2, 3, 4))
    return d.call(F + "pad", x, [d.between(0, 2) for _ in range(2 * x.rank)], value=d.pick(0.0, 0.0, -2.0))


@recipe("tril", "layout")
def tril(d: Draw) -> Tensor:
    return d.call("tril", d.tensor(EVERY_DTYPE, (2, 3, 4)), d.pick(0, 1, -1, 9))


@recipe("triu", "layout")
def triu(d: Draw) -> Tensor:
    return d.call("triu", d.tensor(EVERY_DTYPE, (2, 3, 4)), d.pick(0, 1, -1, -9))


@recipe("diag", "layout")
def diag(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS, (1, 2))
    return d.call("diag", x, d.pick(0, 1, -1, 2, -3), padding_value=d.pick(0, 0, 3))


@recipe("diagonal", "layout")
def diagonal(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS, (2, 3, 4), least=2)
    return d.call("diagonal", x, d.pick(0, 1, -1), *d.shuffled(range(x.rank))[:2])


@recipe("meshgrid", "creation")
def meshgrid(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS, (1, 1, 1, 0))
    others = [d.new([d.size()], x.dtype) for _ in range(d.pick(1, 1, 2))]
    # The gradient's kernel crashes unless every input has a gradient.
    d.ask_for_gradients(x.ref.is_input and len(d.inputs) == 1 + len(others))
    return d.call("meshgrid", [x, *others])


@recipe("full_like", "creation")
def full_like(d: Draw) -> Tensor:
    return d.call("full_like", d.tensor(EVERY_DTYPE), d.pick(1, 0, -3, 2.5), d.pick(None, None, *NEW_DTYPES))


@recipe("full", "creation")
def full(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS)
    constant = d.call("full", list(d.narrower(x.shape)), d.pick(0, 1, -1, 2.5), x.dtype)
    return d.call(d.pick("add", "multiply", "subtract"), *d.shuffled([x, constant]))


@recipe("eye", "creation")
def eye(d: Draw) -> Tensor:
    return d.call("eye", d.size(), d.pick(None, d.size()), d.pick(*NEW_DTYPES))


@recipe("arange", "creation")
def arange(d: Draw) -> Tensor:
    return d.call("arange", *d.pick((0, 5, 1), (2, 17, 3), (4, -4, -2), (-3, 40, 1)), d.pick(*NEW_DTYPES))


@recipe("numel", "creation")
def numel(d: Draw) -> Tensor:
    return d.call("numel", d.tensor(EVERY_DTYPE))


@recipe("shape64", "creation")
def shape(d: Draw) -> Tensor:
    return d.call("shape", d.tensor(NUMBERS, NOT_0_D))
