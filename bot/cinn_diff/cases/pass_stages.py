"""The *stages* that the patterns of Paddle's fusion passes are made of.

A stage adds one op, or a few that go together, to the tensor before it. It lists the values of each of its
attributes. The first value is the default, or else the form that passes look for. A case's label holds the
place of a value, so add new ones at the end.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from .draw import Draw, Tensor, Unfit
from .recipes.images import channels, data_format
from .recipes.table import F
from .values import NOT_ZERO, POSITIVE

Build = Callable[..., Tensor]


@dataclass(frozen=True)
class Stage:
    name: str
    # The ops of the sweep that the stage may hold.
    ops: tuple[str, ...]
    # Adds the stage's calls. It takes the draw, the tensor, and a value for each attribute.
    build: Build
    attributes: Mapping[str, tuple[Any, ...]]

    def varying(self, **attributes: tuple[Any, ...]) -> Stage:
        """Return the stage with other values for these attributes."""
        return replace(self, attributes={**self.attributes, **attributes})

    def usually(self, **defaults: Any) -> Stage:
        """Return the stage with these values as its defaults, for a pass that looks for another form."""
        reordered = {
            name: (default, *(value for value in self.attributes[name] if value != default))
            for name, default in defaults.items()
        }
        return self.varying(**reordered)

    def named(self, name: str) -> Stage:
        return replace(self, name=name)

    def fixed(self) -> Stage:
        """Return the stage with its defaults alone, for a pattern that only builds on it."""
        return self.varying(**{name: values[:1] for name, values in self.attributes.items()})


def stage(ops: str, **attributes: tuple[Any, ...]) -> Callable[[Build], Stage]:
    return lambda build: Stage(build.__name__, tuple(ops.split()), build, attributes)


def _parameter(d: Draw, x: Tensor, *shape: int) -> Tensor:
    return d.new(shape, x.dtype, style="normal", weight=True)


def _channel_axis(d: Draw, x: Tensor) -> int:
    """Return the axis that a bias runs along."""
    return 1 if x.rank > 3 and not d.traits.channels_last else x.rank - 1


def _order(x: Tensor, kind: str) -> list[int]:
    """Return a permutation of the axes."""
    if x.rank < (3 if kind == "middle" else 2):
        raise Unfit
    axes = list(range(x.rank))
    orders = {
        "last two": [*axes[:-2], *axes[:-3:-1]],
        "middle": [axes[0], *axes[2:0:-1], *axes[3:]],
        "first two": [*axes[1::-1], *axes[2:]],
        "rotated": [*axes[1:], 0],
        "negative": [axis - x.rank for axis in (*axes[:-2], *axes[:-3:-1])],
        "none": axes,
    }
    return orders[kind]


ORDERS = ("last two", "middle", "first two", "rotated", "negative", "none")
CONVOLVING: dict[str, tuple[Any, ...]] = {
    "stride": (1, 2, "uneven"),
    "padding": (0, 1, "SAME", "VALID", "uneven"),
    "dilation": (1, 2),
    "groups": (1, 2),
    "kernel": (3, 1, 2),
    "trained": (True, False),
}


def _convolve(d: Draw, x: Tensor, api: str, kernel: int, trained: bool, **given: Any) -> Tensor:
    dimensions = x.rank - 2
    inputs = channels(d, x)
    groups = inputs if given["groups"] == "each" else given["groups"]
    outputs = groups * math.ceil(d.size() / groups) * given.pop("multiplier", 1)
    shape = [inputs, outputs // groups] if api.endswith("transpose") else [outputs, inputs // groups]
    weight = d.new([*shape, *[kernel] * dimensions], x.dtype, style="normal", weight=trained)
    uneven = {"stride": [1, 2, 1][:dimensions], "padding": [0, 1, 2, 1, 1, 0][: 2 * dimensions]}
    given |= {name: value for name, value in uneven.items() if given[name] == "uneven"}
    return d.call(F + api, x, weight, data_format=data_format(d, x), **(given | {"groups": groups}))


@stage("conv2d conv3d", **CONVOLVING)
def conv(d: Draw, x: Tensor, **given: Any) -> Tensor:
    return _convolve(d, x, f"conv{x.rank - 2}d", **given)


depthwise = replace(conv, ops=("depthwise_conv2d",)).varying(groups=("each",), multiplier=(1, 2))


@stage("conv2d_transpose", **CONVOLVING, extra=(None, "output_padding", "output_size"))
def conv_transpose(d: Draw, x: Tensor, extra: str | None, **given: Any) -> Tensor:
    if extra:
        # Both attributes add the row that a stride of 2 leaves undecided.
        given |= {"stride": 2, "padding": 0}
        reach = given["dilation"] * (given["kernel"] - 1)
        sizes = x.shape[1:3] if d.traits.channels_last else x.shape[2:]
        given[extra] = 1 if extra == "output_padding" else [2 * size + reach for size in sizes]
    return _convolve(d, x, "conv2d_transpose", **given)


@stage("batch_norm", epsilon=(1e-5, 0.1), statistics=("running", "batch", "global"), affine=(True, False))
def batch_norm(d: Draw, x: Tensor, epsilon: float, statistics: str, affine: bool) -> Tensor:
    """Apply batch norm, with running, global or batch `statistics`."""
    count = channels(d, x)
    running = d.statistic([count], x.dtype), d.statistic([count], x.dtype, POSITIVE)
    learnt = [_parameter(d, x, count) if affine else None for _ in range(2)]
    return d.call(
        F + "batch_norm",
        x,
        *running,
        *learnt,
        training=statistics != "running",
        use_global_stats=True if statistics == "global" else None,
        epsilon=epsilon,
        data_format=data_format(d, x),
    )


@stage("layer_norm", epsilon=(1e-5, 1e-3), axes=(1, 2), weight=(True, False), bias=(True, False))
def layer_norm(d: Draw, x: Tensor, epsilon: float, axes: int, weight: bool, bias: bool) -> Tensor:
    shape = list(x.shape[-axes:])
    learnt = [_parameter(d, x, math.prod(shape)) if wanted else None for wanted in (weight, bias)]
    return d.call(F + "layer_norm", x, shape, *learnt, epsilon)


@stage("group_norm", epsilon=(1e-5, 0.1), groups=(2, 1, 4), weight=(True, False), bias=(True, False))
def group_norm(d: Draw, x: Tensor, epsilon: float, groups: int, weight: bool, bias: bool) -> Tensor:
    learnt = [_parameter(d, x, channels(d, x)) if wanted else None for wanted in (weight, bias)]
    return d.call(F + "group_norm", x, groups, epsilon, *learnt, data_format=data_format(d, x))


@stage("pow mean rsqrt", power=(2, 4), axis=(-1, 1), epsilon=(1e-6, 0.1), factor=(1.0, 2.0))
def rms_norm(d: Draw, x: Tensor, power: int, axis: int, epsilon: float, factor: float) -> Tensor:
    mean = d.call("mean", d.call("pow", x, power), axis, keepdim=True)
    normalised = d.call("multiply", d.call("rsqrt", d.call("scale", mean, factor, epsilon)), x)
    return d.call("multiply", normalised, _parameter(d, x, x.shape[-1]))


@stage(
    "add",
    form=("usual", "reshaped", "last axis", "row", "column", "one", "scalar", "whole", "wider"),
    trained=(True, False),
    first=(False, True),
)
def bias(d: Draw, x: Tensor, form: str, trained: bool, first: bool) -> Tensor:
    """Add a bias whose shape is named by `form`. With `first`, the bias is the left operand."""

    def along(axis: int) -> list[int]:
        return [size if place == axis else 1 for place, size in enumerate(x.shape)]

    axis = _channel_axis(d, x)
    shapes = {
        "usual": along(axis) if x.rank > 3 else [x.shape[-1]],
        "reshaped": [x.shape[axis]],
        "last axis": [x.shape[-1]],
        "row": along(x.rank - 1),
        "column": along(x.rank - 2),
        "one": [1],
        "scalar": [],
        "whole": list(x.shape),
        "wider": [2, *x.shape],
    }
    added = d.new(shapes[form], x.dtype, style="normal", weight=trained)
    if form == "reshaped":
        added = d.call("reshape", added, along(axis))
    return d.call("add", *((added, x) if first else (x, added)))


@stage(
    "add subtract multiply divide",
    op=("add", "subtract", "multiply", "divide"),
    form=("same", "vector", "one sample", "scalar", "wider", "itself"),
    first=(False, True),
    reused=(False, True),
)
def arithmetic(d: Draw, x: Tensor, op: str, form: str, first: bool, reused: bool) -> Tensor:
    """Combine the tensor with another, which a later op may read again."""
    shapes = {"vector": x.shape[-1:], "one sample": (1, *x.shape[1:]), "scalar": (), "wider": (2, *x.shape)}
    other = x if form == "itself" else d.new(shapes.get(form, x.shape), x.dtype, NOT_ZERO, "normal")
    result = d.call(op, *((other, x) if first and op != "divide" else (x, other)))
    if reused:
        d.call("sin", other)
    return result


residual = replace(arithmetic, name="residual", ops=("add",)).varying(op=("add",))

ACTIVATIONS: tuple[tuple[str, dict[str, float]], ...] = (
    *((name, {}) for name in ("relu", "relu6", "sigmoid", "tanh", "swish", "hardswish", "mish", "gelu")),
    *((name, {}) for name in ("leaky_relu", "hardsigmoid", "abs", "sqrt")),
    ("gelu", {"approximate": True}),
    ("leaky_relu", {"negative_slope": 1.5}),
    ("hardsigmoid", {"slope": 0.4}),
    ("hardsigmoid", {"offset": 0.8}),
    ("clip", {"min": -0.5, "max": 1.5}),
    ("clip", {"max": 0.5}),
)


@stage(" ".join(dict(ACTIVATIONS)), kind=ACTIVATIONS)
def activation(d: Draw, x: Tensor, kind: tuple[str, dict[str, float]]) -> Tensor:
    name, given = kind
    return d.call(name if name in ("abs", "sqrt", "clip") else F + name, x, **given)


silu = replace(activation, ops=("silu",)).varying(kind=(("silu", {}),))


@stage("softplus", beta=(1.0, 2.0, 0.5), threshold=(20.0, 1.0))
def softplus(d: Draw, x: Tensor, **given: float) -> Tensor:
    return d.call(F + "softplus", x, **given)


@stage("sigmoid multiply", first=(False, True), same=(True, False))
def gate(d: Draw, x: Tensor, first: bool, same: bool) -> Tensor:
    opened = d.call(F + "sigmoid", x if same else d.new(x.shape, x.dtype))
    return d.call("multiply", *((opened, x) if first else (x, opened)))


@stage("scale", scale=(2.0, 1.0, 0.0, -0.3), bias=(0.0, 1.5, 1e-7), bias_after_scale=(True, False))
def scale(d: Draw, x: Tensor, **given: Any) -> Tensor:
    if not given["bias_after_scale"]:
        # The order means nothing without a bias.
        given["bias"] = given["bias"] or 1.5
    return d.call("scale", x, **given)


@stage("dropout", p=(0.5, 0.0, 1.0), mode=("upscale_in_train", "downscale_in_infer"))
def dropout(d: Draw, x: Tensor, **given: Any) -> Tensor:
    return d.call(F + "dropout", x, training=False, **given)


@stage("cast", through=("float64", "float16", "int64", "int32", "int16", "int8", "bool"), back=(True, False))
def casts(d: Draw, x: Tensor, through: str, back: bool) -> Tensor:
    # An integer type that cannot hold a float gives no defined result.
    there = d.call("cast", d.call("clip", x, -100, 100), through)
    return d.call("cast", there, x.dtype if back else "float64")


@stage(
    "matmul",
    transpose_x=(False, True),
    transpose_y=(False, True),
    other=("weight", "matrix", "batch", "one batch", "vector"),
    first=(False, True),
)
def matmul(d: Draw, x: Tensor, transpose_x: bool, transpose_y: bool, other: str, first: bool) -> Tensor:
    """Multiply `x` by a new tensor of the kind `other`. With `first`, the new tensor is on the left."""
    if x.rank < 2:
        raise Unfit
    # A left operand is summed over its columns and a right operand over its rows, unless it is transposed.
    sums_rows_of_x = not transpose_y if first else transpose_x
    sums_columns_of_new = not transpose_x if first else transpose_y
    inner = x.shape[-2 if sums_rows_of_x else -1]
    matrix = (d.size(), inner) if sums_columns_of_new else (inner, d.size())
    batches = {"batch": x.shape[:-2], "one batch": (1,) * (x.rank - 2)}
    shape = (inner,) if other == "vector" else (*batches.get(other, ()), *matrix)
    y = d.new(shape, x.dtype, style="normal", weight=other == "weight")
    return d.call("matmul", *((y, x) if first else (x, y)), transpose_x, transpose_y)


batched_matmul = matmul.varying(other=("batch", "weight", "matrix", "one batch", "vector"))


@stage(
    "matmul reshape", rows=("all but one axis", "first axis"), result=("as the input", "reversed", "matrix")
)
def flat_matmul(d: Draw, x: Tensor, rows: str, result: str) -> Tensor:
    """Multiply as Paddle's former `mul` op did: with both operands reshaped to matrices."""
    front = x.shape[:-1] if rows == "all but one axis" else x.shape[:1]
    inner = x.size // math.prod(front)
    width = d.size()
    left = d.call("reshape", x, [math.prod(front), inner])
    right = d.call("reshape", _parameter(d, x, inner, width), [inner, width])
    shapes = {"as the input": front, "reversed": front[::-1], "matrix": (math.prod(front),)}
    return d.call("reshape", d.call("matmul", left, right), [*shapes[result], width])


@stage("matmul", count=(3, 2), transposed=("none", "one", "all"), widths=("equal", "rising"))
def parallel_matmuls(d: Draw, x: Tensor, count: int, transposed: str, widths: str) -> Tensor:
    width = d.size()
    for place in range(count):
        flipped = transposed == "all" or (transposed == "one" and place == 1)
        shape = (x.shape[-1], width + (place if widths == "rising" else 0))
        product = d.call("matmul", x, _parameter(d, x, *(shape[::-1] if flipped else shape)), False, flipped)
    return product


@stage(
    "matmul softmax slice transpose",
    parts=((0, 1, 2), (1, 0, 2), (2, 1, 0)),
    axis=(-1, -2),
    order=("middle", "last two", "none"),
)
def attention(d: Draw, x: Tensor, parts: tuple[int, ...], axis: int, order: str) -> Tensor:
    """Attend within one tensor of the shape [batch, length, 3, heads, width]."""
    split = d.call("transpose", x, [2, 0, 3, 1, 4])
    query, key, value = (d.call("Tensor.__getitem__", split, part) for part in parts)
    scores = d.call("matmul", query, d.call("transpose", key, [0, 1, 3, 2]))
    attended = d.call("matmul", d.call(F + "softmax", scores, axis), value)
    return d.call("transpose", attended, _order(attended, order))


@stage("embedding add", padding_idx=(None, 0), count=(2, 3))
def embeddings(d: Draw, x: Tensor, padding_idx: int | None, count: int) -> Tensor:
    """Add up look-ups in several tables. The tensor chooses the rows of the first."""
    rows = x.shape[-1]
    width = d.size()
    places = [d.call("argmax", x, -1), *(d.indices(x.shape[:-1], rows) for _ in range(count - 1))]
    found = [
        d.call(F + "embedding", ids, _parameter(d, x, rows, width), padding_idx=padding_idx) for ids in places
    ]
    return functools.reduce(lambda total, more: d.call("add", total, more), found)


@stage("transpose", order=ORDERS)
def transpose(d: Draw, x: Tensor, order: str) -> Tensor:
    return d.call("transpose", x, _order(x, order))


swap_middle = transpose.varying(order=("middle", "last two", "first two", "rotated", "none"))


@stage(
    "reshape",
    form=("merge last", "split last", "merge first", "reverse", "flat"),
    written=("in full", "with 0", "with -1"),
)
def reshape(d: Draw, x: Tensor, form: str, written: str) -> Tensor:
    """Reshape as `form` says. `written` says whether the shape is spelled with -1 or 0."""
    *front, last = x.shape
    part = 2 if last % 2 == 0 else 1
    shapes = {
        "merge last": [*x.shape[:-2], math.prod(x.shape[-2:])],
        "split last": [*front, part, last // part],
        "merge first": [math.prod(x.shape[:2]), *x.shape[2:]],
        "reverse": list(x.shape[::-1]),
        "flat": [x.size],
    }
    shape = shapes[form]
    if written == "with -1":
        shape[-1] = -1
    elif written == "with 0":
        # Paddle reads 0 as the input's size at that place.
        shape = [0 if (size,) == x.shape[place : place + 1] else size for place, size in enumerate(shape)]
    return d.call("reshape", x, shape)


split_heads = reshape.varying(form=("split last", "reverse"))


@stage("unsqueeze", axes=([1], [0], [-1], [0, 2], [2, 0], [-1, -1]))
def unsqueeze(d: Draw, x: Tensor, axes: list[int]) -> Tensor:
    return d.call("unsqueeze", x, axes)


@stage("squeeze", axes=([1], [-4], [1, 3], [3, 1], [0, 1], None))
def squeeze(d: Draw, x: Tensor, axes: list[int] | None) -> Tensor:
    return d.call("squeeze", x, axes)


@stage(
    "reshape transpose",
    groups=(2, 1, 4),
    order=("middle", "last two", "none"),
    sides=("kept", "swapped", "regrouped"),
    batch=("in full", "with 0", "with -1"),
)
def shuffle(d: Draw, x: Tensor, groups: int, order: str, sides: str, batch: str) -> Tensor:
    samples, count, height, width = x.shape
    first = {"in full": samples, "with 0": 0, "with -1": -1}[batch]
    grouped = d.call("reshape", x, [first, groups, count // groups, height, width])
    turned = d.call("transpose", grouped, _order(grouped, order))
    ends = {"kept": [height, width], "swapped": [width, height], "regrouped": [height * width, 1]}
    return d.call("reshape", turned, [first, count, *ends[sides]])


@stage("conv2d concat", axis=(1, 0, -1), other=("conv", "input", "itself", None))
def concat(d: Draw, x: Tensor, axis: int, other: str | None) -> Tensor:
    if other == "conv":
        count = channels(d, x)
        weight = _parameter(d, x, count, count, 1, 1)
        second = d.call(F + "conv2d", d.new(x.shape, x.dtype), weight, data_format=data_format(d, x))
    else:
        second = d.new(x.shape, x.dtype) if other == "input" else x
    return d.call("concat", [x, second] if other else [x], axis)


@stage("transpose flatten concat", order=("rotated", "middle"), start=(1, 2), stop=(-1, 2), axis=(1, 0, -1))
def flattened(d: Draw, x: Tensor, order: str, start: int, stop: int, axis: int) -> Tensor:
    """Transpose and flatten the tensor and one like it, and join the two."""
    turned = [d.call("transpose", part, _order(x, order)) for part in (x, d.new(x.shape, x.dtype))]
    return d.call("concat", [d.call("flatten", part, start, stop) for part in turned], axis)


# Two calls that differ in one attribute, or not at all.
TWINS: tuple[tuple[str, dict[str, Any], dict[str, Any]], ...] = (
    ("scale", {"scale": 2.0}, {"scale": 2.0}),
    ("scale", {"bias": 0.0}, {"bias": 1e-7}),
    ("scale", {"scale": 2.0, "bias": 1.0}, {"scale": 2.0, "bias": 1.0, "bias_after_scale": False}),
    ("sum", {"axis": 0}, {"axis": 1}),
    ("sum", {"axis": 1}, {"axis": 1, "keepdim": True}),
    ("cast", {"dtype": "float16"}, {"dtype": "float64"}),
    ("full_like", {"fill_value": 0.0}, {"fill_value": -0.0}),
    ("transpose", {"perm": [1, 0, 2]}, {"perm": [0, 2, 1]}),
)


@stage("scale sum cast full_like transpose", calls=TWINS)
def twins(d: Draw, x: Tensor, calls: tuple[str, dict[str, Any], dict[str, Any]]) -> Tensor:
    """Make two calls that common subexpression elimination may treat as equal."""
    api, *both = calls
    # `copysign` shows the sign of a zero.
    results = [d.call("cast", d.call(api, x, **given), x.dtype) for given in both]
    return d.call("add", *(d.call("copysign", d.call("exp", d.call("sin", y)), y) for y in results))
