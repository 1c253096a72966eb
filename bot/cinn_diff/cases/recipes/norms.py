"""Normalisations."""

from __future__ import annotations

import math

from ..draw import Draw, Tensor
from ..values import POSITIVE
from .images import channels, data_format
from .layout import divisors
from .table import F, options, recipe

EPSILONS = (1e-5, 1e-5, 1e-3, 1e-8)


@recipe("batch_norm", "norm")
def batch_norm(d: Draw) -> Tensor:
    x = d.tensor(ranks=(2, 3, 4, 4, 4, 5), least=1)
    shape = [channels(d, x)]
    dtype = x.dtype
    mean = d.statistic(shape, dtype)
    variance = d.statistic(shape, dtype, POSITIVE)
    affine = (None, None) if d.rarely(5) else (d.weight(x, shape), d.weight(x, shape))
    training, use_global_stats = d.pick((True, None), (True, True)) if d.rarely(2) else (False, None)
    chosen = options(d, epsilon=EPSILONS, momentum=(0.9, 0.1))
    chosen |= {"training": training, "use_global_stats": use_global_stats}
    layout = data_format(d, x) if x.rank > 2 else "NCHW"
    return d.call(F + "batch_norm", x, mean, variance, *affine, data_format=layout, **chosen)


@recipe("layer_norm", "norm")
def layer_norm(d: Draw) -> Tensor:
    x = d.tensor(ranks=(2, 2, 3, 4), least=1)
    shape = list(x.shape[d.pick(-1, d.between(1, x.rank - 1)) :])
    flat = [math.prod(shape)]
    weight = d.optional_weight(x, flat)
    bias = d.optional_weight(x, flat)
    return d.call(F + "layer_norm", x, shape, weight, bias, d.pick(*EPSILONS))


@recipe("group_norm", "norm")
def group_norm(d: Draw) -> Tensor:
    x = d.tensor(ranks=(3, 4, 4, 5), least=1)
    count = channels(d, x)
    return d.call(
        F + "group_norm",
        x,
        d.pick(*divisors(count)),
        epsilon=d.pick(*EPSILONS),
        weight=d.optional_weight(x, [count]),
        bias=d.optional_weight(x, [count]),
        data_format=data_format(d, x) if x.rank > 2 else "NCHW",
    )


@recipe("instance_norm", "norm")
def instance_norm(d: Draw) -> Tensor:
    x = d.tensor(ranks=(3, 4, 4, 5), least=2)
    weight, bias = (None, None) if d.one_in(3) else (d.weight(x, x.shape[1:2]) for _ in range(2))
    if d.corners:
        weight, bias = d.pick((weight, bias), (weight, bias), (weight, None), (None, bias))
    return d.call(F + "instance_norm", x, weight=weight, bias=bias, eps=d.pick(*EPSILONS))


# On a CPU this kernel needs AVX-512, and ends the process without it. So a graph holds this op only on
# request.
@recipe("fused_rms_norm_quant", "fused")
def fused_rms_norm(d: Draw) -> Tensor:
    x = d.tensor(ranks=(2, 3, 4), least=1)
    weight = d.weight(x, x.shape[-1:])
    bias = d.optional_weight(x, x.shape[-1:])
    return d.call("incubate.nn.functional.fused_rms_norm", x, weight, bias, d.pick(*EPSILONS), x.rank - 1)
