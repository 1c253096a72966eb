"""Matrix products and convolutions."""

from __future__ import annotations

from ..draw import Draw, Tensor
from .images import channels, data_format, extents
from .layout import divisors
from .table import F, options, recipe

FACTORS = (1.0, 1.0, 0.0, 0.5, -2.0)


@recipe("matmul", "matmul")
def matmul(d: Draw) -> Tensor:
    x = d.tensor(ranks=(1, 2, 2, 2, 3, 3, 4))
    # A dense layer is the form that most passes look for.
    form = d.pick("dense", "dense", "dense", "matrix", "batched", "broadcast", "vector")
    if form == "dense":
        return d.call("matmul", x, d.weight(x, [x.shape[-1], d.size()]))
    flip_x = x.rank > 1 and d.one_in(3)
    flip_y = form != "vector" and d.flag()
    inner = x.shape[-2 if flip_x else -1]
    batch = {"batched": x.shape[:-2], "broadcast": d.pick(d.narrower(x.shape[:-2]), (2, *x.shape[:-2]))}
    matrix = (d.size(), inner) if flip_y else (inner, d.size())
    shape = (inner,) if form == "vector" else (*batch.get(form, ()), *matrix)
    return d.call("matmul", x, d.new(shape, x.dtype, weight=d.one_in(3)), flip_x, flip_y)


@recipe("linear", "matmul")
def linear(d: Draw) -> Tensor:
    x = d.tensor(ranks=(1, 2, 2, 3, 4), least=1)
    width = d.size()
    return d.call(F + "linear", x, d.weight(x, [x.shape[-1], width]), d.optional_weight(x, [width]))


@recipe("linear_v2", "matmul")
def linear_v2(d: Draw) -> Tensor:
    x = d.tensor(ranks=(1, 2, 2, 3, 4), least=1)
    width = d.size()
    transposed = d.flag()
    weight = d.weight(x, [width, x.shape[-1]] if transposed else [x.shape[-1], width])
    return d.call("_C_ops.linear_v2", x, weight, d.weight(x, [d.pick(width, width, 1)]), transposed)


@recipe("bmm", "matmul")
def bmm(d: Draw) -> Tensor:
    x = d.tensor(ranks=(3,))
    return d.call("bmm", x, d.new([x.shape[0], x.shape[2], d.size()], x.dtype))


@recipe("addmm", "matmul")
def addmm(d: Draw) -> Tensor:
    x = d.tensor(ranks=(2,))
    width = d.size()
    added = d.new(d.pick((x.shape[0], width), d.narrower((x.shape[0], width))), x.dtype)
    if added.rank == 1:
        # The gradient's kernel crashes on a vector that needs none.
        d.ask_for_gradients(True)
    return d.call(
        "addmm", added, x, d.weight(x, [x.shape[1], width]), **options(d, beta=FACTORS, alpha=FACTORS)
    )


@recipe("baddbmm", "matmul")
def baddbmm(d: Draw) -> Tensor:
    x = d.tensor(ranks=(3,), least=1)
    width = d.size()
    batch, rows, inner = x.shape
    added = d.new(d.pick((batch, rows, width), (batch, 1, width), (batch, 1, 1), (rows, width)), x.dtype)
    y = d.new([batch, inner, width], x.dtype)
    return d.call("baddbmm", added, x, y, **options(d, beta=FACTORS, alpha=FACTORS))


@recipe("dot", "matmul")
def dot(d: Draw) -> Tensor:
    x = d.tensor(ranks=(1, 2))
    return d.call("dot", x, d.like(x))


@recipe("kron", "math")
def kron(d: Draw) -> Tensor:
    x = d.tensor(ranks=(1, 2, 3), least=1)
    return d.call("kron", x, d.new([d.between(1, 2) for _ in range(d.pick(1, 2, 3))], x.dtype))


def convolution(op: str, api: str, dimensions: int, *, depthwise: bool = False) -> None:
    """Register the recipe of one kind of convolution."""
    transposed = api.endswith("transpose")

    @recipe(op, "convolution")
    def make(d: Draw) -> Tensor:
        x = d.tensor(ranks=(dimensions + 2,), least=2)
        inputs = channels(d, x)
        groups = inputs if depthwise else d.pick(1, 1, 1, *divisors(inputs)[:-1])
        outputs = groups * d.between(1, 2) if groups > 1 else d.pick(inputs, inputs, 1, 3, 4)
        dilation = 2 if d.rarely(4) else 1
        kernel = [d.between(1, min(3, (size - 1) // dilation + 1)) for size in extents(d, x)]
        shape = [inputs, outputs // groups] if transposed else [outputs, inputs // groups]
        paddings: list[object] = [0, 0, "VALID", *(["SAME"] if dilation == 1 else [])]
        if d.corners or not transposed:
            paddings += [1, 1, [d.between(0, 2) for _ in range(2 * dimensions)]]
        return d.call(
            F + api,
            x,
            d.weight(x, [*shape, *kernel]),
            None if d.flag() else d.weight(x, [outputs]),
            stride=d.pick(1, 1, 2, [d.between(1, 3) for _ in range(dimensions)]),
            padding=d.pick(*paddings),
            dilation=dilation,
            groups=groups,
            data_format=data_format(d, x),
        )


convolution("conv1d", "conv1d", 1)
convolution("conv2d", "conv2d", 2)
convolution("conv3d", "conv3d", 3)
convolution("depthwise_conv2d", "conv2d", 2, depthwise=True)
convolution("conv2d_transpose", "conv2d_transpose", 2)
