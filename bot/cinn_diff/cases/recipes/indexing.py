"""Ops that read or write at given positions."""

from __future__ import annotations

from collections.abc import Sequence

from ..draw import EVERY_DTYPE, NUMBERS, Draw, Tensor
from ..values import NOT_NEGATIVE, Domain
from .table import F, recipe

NOT_0_D = (1, 2, 2, 3, 3, 4)
FAR = 2**31 - 1


def _with_size(x: Tensor, axis: int, size: int) -> list[int]:
    shape = list(x.shape)
    shape[axis] = size
    return shape


def _span(d: Draw, size: int) -> tuple[int, int]:
    """Return the start and end of a span that is not empty. Each counts from either end, or runs past it."""
    start = d.between(0, max(0, size - 1))
    end = d.between(start + 1, max(1, size))
    return d.pick(start, start - size), d.pick(end, end - size if end < size else FAR)


def _written(d: Draw, shape: Sequence[int], x: Tensor, may_collide: bool) -> Tensor:
    """Draw the values of a write.

    If two may land on one position, all are equal, so the order is irrelevant.
    """
    return d.new(shape, x.dtype, style="constant" if may_collide else None)


@recipe("slice", "indexing")
def slice_(d: Draw) -> Tensor:
    x = d.tensor(EVERY_DTYPE, NOT_0_D)
    if x.size and d.one_in(3):
        # Only indexing drops the axis.
        places = tuple(d.between(-size, size - 1) for size in x.shape[: d.between(1, x.rank)])
        return d.call("Tensor.__getitem__", x, places)
    axes = d.axes(x)
    starts, ends = zip(*(_span(d, x.shape[axis]) for axis in axes), strict=True)
    return d.call("slice", x, axes, list(starts), list(ends))


@recipe("strided_slice", "indexing")
def strided_slice(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS, NOT_0_D, least=1)
    steps = [d.pick(2, 3, -1, -2) for _ in range(d.between(1, x.rank))]
    spans = [
        slice(*_span(d, size), by) if by > 0 else slice(None, None, by)
        for size, by in zip(x.shape, steps, strict=False)
    ]
    return d.call("Tensor.__getitem__", x, tuple(spans))


@recipe("set_value", "indexing")
def set_value(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS, NOT_0_D, least=1)
    return d.call("Tensor.__setitem__", x, slice(*_span(d, x.shape[0]), d.pick(1, 2)), d.pick(0, 3))


@recipe("set_value_with_tensor", "indexing")
def set_value_with_tensor(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS, NOT_0_D, least=1)
    span = slice(*_span(d, x.shape[0]), d.pick(1, 2))
    shape = (len(range(x.shape[0])[span]), *x.shape[1:])
    return d.call("Tensor.__setitem__", x, span, d.new(d.pick(shape, d.narrower(shape)), x.dtype))


@recipe("gather", "indexing")
def gather(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS, NOT_0_D, least=1)
    axis = d.axis(x)
    return d.call("gather", x, d.indices(d.pick([d.size()], [d.size()], []), x.shape[axis]), axis)


@recipe("gather_nd", "indexing")
def gather_nd(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS, NOT_0_D, least=1)
    depth = d.between(1, x.rank)
    shape = [*(d.between(1, 3) for _ in range(d.pick(0, 1, 2))), depth]
    return d.call("gather_nd", x, d.indices(shape, min(x.shape[:depth]), negative=True))


@recipe("index_select", "indexing")
def index_select(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS, NOT_0_D, least=1)
    axis = d.axis(x)
    places = d.indices([d.size()], x.shape[axis], negative=True)
    if not places.within(NOT_NEGATIVE):
        # The gradient's kernel takes a negative index as an offset, and writes outside its tensor.
        d.ask_for_gradients(False)
    return d.call("index_select", x, places, axis)


@recipe("index_sample", "indexing")
def index_sample(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS, (2,), least=1)
    return d.call("index_sample", x, d.indices([x.shape[0], d.size()], x.shape[1]))


@recipe("take_along_axis", "indexing")
def take_along_axis(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS, NOT_0_D, least=1)
    axis = d.axis(x)
    shape = _with_size(x, axis, d.size())
    if d.corners and d.flag():
        # The indices are broadcast along the other axes.
        shape = [size if place == axis % x.rank else d.pick(1, size) for place, size in enumerate(shape)]
    return d.call("take_along_axis", x, d.indices(shape, x.shape[axis]), axis)


@recipe("put_along_axis", "indexing")
def put_along_axis(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS, NOT_0_D, least=1)
    axis = d.axis(x)
    way = d.pick("assign", "add", "mul", "amax", *d.in_corners("amin", "mean"))
    may_collide = way == "assign" and d.corners
    count = 1 if way == "assign" and not may_collide else d.between(1, min(3, x.shape[axis]))
    shape = _with_size(x, axis, count)
    places = d.indices(shape, x.shape[axis])
    values = _written(d, shape, x, may_collide)
    return d.call("put_along_axis", x, places, values, axis, way, include_self=d.flag())


@recipe("index_add", "indexing")
def index_add(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS, NOT_0_D, least=1)
    axis = d.axis(x)
    count = d.size()
    places = d.indices([count], x.shape[axis])
    return d.call("index_add", x, places, axis, d.new(_with_size(x, axis, count), x.dtype))


@recipe("index_put", "indexing")
def index_put(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS, NOT_0_D, least=1)
    accumulate = d.flag()
    may_collide = not accumulate and d.corners
    if accumulate or may_collide:
        first = d.indices([d.size()], x.shape[0], negative=True)
    else:
        first = d.distinct_indices(x.shape[0])
    places = [first]
    for size in x.shape[1 : d.between(1, x.rank)]:
        places.append(d.new(first.shape, first.dtype, Domain(0, size - 1)))
    shape = (*first.shape, *x.shape[len(places) :])
    values = _written(d, d.pick(shape, d.narrower(shape)), x, may_collide)
    return d.call("index_put", x, tuple(places), values, accumulate)


@recipe("scatter", "indexing")
def scatter(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS, NOT_0_D, least=1)
    overwrite = d.flag()
    if overwrite and not d.corners:
        places = d.distinct_indices(x.shape[0])
    else:
        places = d.indices([d.size(), 1] if d.corners and d.one_in(3) else [d.size()], x.shape[0])
    values = _written(d, _with_size(x, 0, places.size), x, may_collide=overwrite and d.corners)
    return d.call("scatter", x, places, values, overwrite)


@recipe("scatter_nd_add", "indexing")
def scatter_nd_add(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS, NOT_0_D, least=1)
    depth = d.between(1, x.rank)
    count = d.size()
    places = d.indices([count, depth], min(x.shape[:depth]))
    return d.call("scatter_nd_add", x, places, d.new([count, *x.shape[depth:]], x.dtype))


@recipe("repeat_interleave", "indexing")
def repeat_interleave(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS, NOT_0_D, least=1)
    return d.call("repeat_interleave", x, d.pick(1, 2, 3), None if d.one_in(4) else d.axis(x))


@recipe("embedding", "indexing")
def embedding(d: Draw) -> Tensor:
    table = d.tensor(ranks=(2,), least=1)
    rows = table.shape[0]
    padding = d.pick(None, None, 0, -1, rows // 2)
    return d.call(F + "embedding", d.indices(d.shape((1, 2, 3))[:3], rows), table, padding_idx=padding)


@recipe("one_hot", "indexing")
def one_hot(d: Draw) -> Tensor:
    classes = d.size()
    return d.call(F + "one_hot", d.tensor(("int64", "int32"), (0, 1, 2, 3), Domain(0, classes - 1)), classes)
