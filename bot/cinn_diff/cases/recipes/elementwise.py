"""Ops that work on each element alone: activations, arithmetic, comparisons and casts."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...core.arrays import precision
from ..draw import EVERY_DTYPE, FLOATS, INTEGERS, NUMBERS, Draw, Tensor
from ..values import ANY, MODERATE, NOT_NEGATIVE, NOT_ZERO, POSITIVE, PROBABILITY, Domain
from .table import F, Family, options, recipe

BITS = (*INTEGERS, "int8", "uint8", "int16")
INSIDE_ONE = Domain(-0.95, 0.95)


def unary(
    op: str,
    domain: Domain = ANY,
    dtypes: Sequence[str] = FLOATS,
    api: str | None = None,
    family: Family = "math",
    **choices: tuple[object, ...],
) -> None:
    @recipe(op, family, 32 if choices else 16)
    def make(d: Draw) -> Tensor:
        return d.call(api or op, d.tensor(dtypes, domain=domain), **options(d, **choices))


def activation(op: str, api: str | None = None, **choices: tuple[object, ...]) -> None:
    unary(op, ANY, FLOATS, F + (api or op), "activation", **choices)


def binary(
    op: str,
    dtypes: Sequence[str] = NUMBERS,
    left: Domain = ANY,
    right: Domain = ANY,
    api: str | None = None,
    family: Family = "arithmetic",
) -> None:
    """Register the recipe of an op with two operands, whose values are in `left` and `right`."""

    @recipe(op, family, 16 if family == "logic" else 48)
    def make(d: Draw) -> Tensor:
        x = d.tensor(dtypes, domain=left)
        y = d.partner(x, right)
        return d.call(api or op, *((y, x) if left == right and d.one_in(3) else (x, y)))


activation("celu", alpha=(1.0, 0.4, 2.0))
activation("elu", alpha=(1.0, 0.3, 2.0, 0.0, -0.5))
activation("gelu", approximate=(False, True))
activation("hardshrink", threshold=(0.5, 0.0, 1.5))
activation("hardsigmoid", slope=(0.1666667, 0.2, 1.0), offset=(0.5, 0.0, 0.8))
activation("hardswish")
activation("hardtanh", min=(-1.0, -3.0, 0.0), max=(1.0, 0.5, 6.0))
activation("leaky_relu", negative_slope=(0.01, 0.2, 0.0, 1.5, -0.5))
activation("logsigmoid", "log_sigmoid")
activation("mish")
activation("relu")
activation("relu6")
activation("selu", scale=(1.0507009873554805, 1.5), alpha=(1.6732632423543772, 0.5))
activation("sigmoid")
activation("silu")
activation("softplus", beta=(1.0, 2.0, 0.5), threshold=(20.0, 1.0, 4.0))
activation("softshrink", threshold=(0.5, 0.0, 1.5))
activation("softsign")
activation("swish")
activation("tanh")
activation("tanh_shrink", "tanhshrink")
activation("thresholded_relu", threshold=(1.0, 0.0, -0.5), value=(0.0, 2.0))

unary("abs", dtypes=NUMBERS, family="activation")
unary("acos", INSIDE_ONE)
unary("acosh", Domain(1.05))
unary("angle", dtypes=(*FLOATS, *("complex64", "complex128") * 4))
unary("asin", INSIDE_ONE)
unary("asinh")
unary("assign", dtypes=EVERY_DTYPE)
unary("atan")
unary("atanh", INSIDE_ONE)
unary("ceil")
unary("cos")
unary("cosh", MODERATE)
unary("digamma", POSITIVE)
unary("erf")
unary("erfinv", INSIDE_ONE)
unary("exp", MODERATE)
unary("expm1", MODERATE)
unary("floor")
unary("lgamma", POSITIVE)
unary("log", POSITIVE)
unary("log10", POSITIVE)
unary("log1p", Domain(-0.9))
unary("log2", POSITIVE)
unary("logit", PROBABILITY, eps=(None, 1e-6, 0.2))
unary("reciprocal", NOT_ZERO)
unary("round", decimals=(0, 0, 1, -1))
unary("rsqrt", POSITIVE)
unary("sign", dtypes=NUMBERS)
unary("sin")
unary("sinh", MODERATE)
unary("sqrt", NOT_NEGATIVE, family="activation")
unary("square", dtypes=NUMBERS)
unary("stanh", scale_a=(0.67, 2.0), scale_b=(1.7159, -1.0))
unary("tan", Domain(-1.4, 1.4))
unary("trunc")
unary("bitwise_not", dtypes=(*BITS, "bool"), family="logic")
unary("logical_not", dtypes=EVERY_DTYPE, family="logic")
for _op in ("isfinite", "isinf", "isnan"):
    unary(_op, dtypes=NUMBERS, family="logic")

for _op in ("add", "subtract", "multiply", "maximum", "minimum"):
    binary(_op)
binary("divide", right=NOT_ZERO)


@recipe("atan2", "math", 48)
def _atan2(d: Draw) -> Tensor:
    x = d.tensor(FLOATS)
    # paddle.atan2 broadcasts only where the declared shapes differ. Two unknown sizes look equal to it, and
    # its plain kernel then writes past the end of the smaller tensor.
    return d.call("atan2", x, d.like(x, NOT_ZERO) if d.traits.dynamic else d.partner(x, NOT_ZERO))


binary("copysign", FLOATS, family="math")
binary("floor_divide", (*NUMBERS, *INTEGERS * 4), right=NOT_ZERO, family="math")
binary("fmax", family="math")
binary("fmin", family="math")
binary("heaviside", family="math")
binary("remainder", (*NUMBERS, *INTEGERS * 4), right=NOT_ZERO, family="math")
for _op in ("equal", "not_equal", "greater_equal", "greater_than", "less_equal", "less_than"):
    binary(_op, EVERY_DTYPE, family="logic")
for _op in ("and", "or", "xor"):
    binary(f"logical_{_op}", (*EVERY_DTYPE, *["bool"] * 12), family="logic")
    binary(f"bitwise_{_op}", (*BITS, "bool"), family="logic")
for _op in ("bitwise_left_shift", "bitwise_right_shift"):
    binary(_op, BITS, right=Domain(0, 4), family="logic")


@recipe("scale", "scale")
def scale(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS)
    factor = d.pick(1.0, 1.0, 2.0, -1.0, 3.0, 0.0, *((0.5, 0.125, -0.3) if precision(x.dtype) else ()))
    bias = d.pick(0.0, d.scalar()) if precision(x.dtype) else d.pick(0.0, 1.0, -2.0)
    if factor == 1.0 and not bias:
        bias = d.scalar() if precision(x.dtype) else 0.0
    return d.call("scale", x, factor, bias, bias_after_scale=not d.one_in(4))


@recipe("cast", "cast")
def cast(d: Draw) -> Tensor:
    # A float that an integer type cannot hold has no defined result.
    x = d.tensor((*EVERY_DTYPE, "int8", "uint8"), domain=Domain(-120, 120))
    targets = ["float32", "float64", "float16", "int64", "int32", "int16", "int8", "bool"]
    targets += ["uint8"] if x.within(NOT_NEGATIVE) else []
    return d.call("cast", x, d.pick(*(dtype for dtype in targets if dtype != x.dtype)))


@recipe("clip", "activation")
def clip(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS)
    low, high = d.pick((-1, 1), (0, 6), (None, 1), (0, None), (-2, -1), (1, 1), *d.in_corners((0, 0)))
    if low is not None and high is not None and precision(x.dtype) and d.one_in(4):
        bounds = [d.call("full", d.pick([], [1]), bound, x.dtype) for bound in (low, high)]
        return d.call("clip", x, *bounds)
    return d.call("clip", x, low, high)


@recipe("pow", "math")
def power(d: Draw) -> Tensor:
    exponent, domain = d.pick(
        *((whole, MODERATE) for whole in (0, 1, 2, 3)),
        *((negative, NOT_ZERO) for negative in (-1, -2)),
        *((fraction, POSITIVE) for fraction in (0.5, -0.5)),
        (1.5, NOT_NEGATIVE),
    )
    return d.call("pow", d.tensor(NUMBERS if domain == MODERATE else FLOATS, domain=domain), exponent)


@recipe("elementwise_pow", "math")
def elementwise_pow(d: Draw) -> Tensor:
    # In corner cases, a base of zero or below is combined with any exponent.
    base, exponent = d.pick(
        (Domain(0.2, 4), Domain(-3, 3)),
        (Domain(0, 4), Domain(1, 3)),
        *d.in_corners((Domain(0, 4), Domain(-1, 1)), (Domain(-3, 3, 0.25), Domain(-2, 3))),
    )
    x = d.tensor(NUMBERS if exponent.low > 0 else FLOATS, domain=base)
    return d.call("pow", x, d.partner(x, exponent))


@recipe("add_n", "arithmetic")
def add_n(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS)
    return d.call("add_n", [x, *(d.like(x) for _ in range(d.pick(0, 1, 2, 3)))])


@recipe("lerp", "math")
def lerp(d: Draw) -> Tensor:
    x = d.tensor()
    y = d.partner(x)
    weight = d.pick(0.0, 0.3, 1.0, 1.5) if d.one_in(3) else d.new(d.narrower(d.pick(x, y).shape), x.dtype)
    return d.call("lerp", x, y, weight)


@recipe("where", "arithmetic")
def where(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS)
    return d.call("where", d.new(d.pick(x.shape, d.narrower(x.shape)), "bool"), x, d.partner(x))


@recipe("masked_fill", "math")
def masked_fill(d: Draw) -> Tensor:
    x = d.tensor(NUMBERS)
    mask = d.new(d.pick(x.shape, d.narrower(x.shape), (2, *x.shape)), "bool")
    infinite = d.in_corners(-math.inf) if precision(x.dtype) else ()
    return d.call("masked_fill", x, mask, d.new([], x.dtype) if d.flag() else d.pick(0, 2, -10000, *infinite))


@recipe("isclose", "logic")
def isclose(d: Draw) -> Tensor:
    x = d.tensor()
    chosen = options(d, rtol=(1e-5, 0.3), atol=(1e-8, 0.7), equal_nan=(False, True))
    return d.call("isclose", x, d.like(x), **chosen)


@recipe("prelu", "activation")
def prelu(d: Draw) -> Tensor:
    x = d.tensor(ranks=(2, 3, 4, 4), least=1)
    last = d.traits.channels_last
    slopes = d.weight(x, [d.pick(1, x.shape[-1 if last else 1]) if x.rank > 1 else 1])
    return d.call(F + "prelu", x, slopes, "NHWC" if last else "NCHW")


@recipe("swiglu", "math")
def swiglu(d: Draw) -> Tensor:
    x = d.tensor(ranks=(1, 2, 3, 4))
    halves = x.shape[-1] % 2 == 0 and d.flag()
    return d.call("incubate.nn.functional.swiglu", x, None if halves else d.like(x))


@recipe("dropout", "math")
def dropout(d: Draw) -> Tensor:
    # Only without training: a live dropout's draws are recorded, so its rule would not run.
    chosen = options(d, p=(0.5, 0.1, 1.0), mode=("upscale_in_train", "downscale_in_infer"))
    return d.call(F + "dropout", d.tensor(ranks=(2, 3, 4), least=1), training=False, **chosen)
