"""Handles random ops. A compiler draws other numbers from the same seed, so both sides get recorded draws."""

from __future__ import annotations

from typing import Any

import paddle

from ...core.graphs.graph import UNINITIALISED
from .programs import is_dense

# The results of these ops are the draws themselves, so they become inputs.
GENERATORS = frozenset(
    f"pd_op.{name}"
    for name in (
        *("bernoulli", "binomial", "dirichlet", "exponential", "gaussian", "gaussian_inplace", "multinomial"),
        *("poisson", "randint", "random", "randperm", "standard_gamma", "truncated_gaussian_random"),
        *("uniform", "uniform_inplace", "uniform_random_batch_size_like", "class_center_sample"),
        *("graph_khop_sampler", "graph_sample_neighbors", "weighted_sample_neighbors"),
    )
)
# These ops multiply their input by a draw, so they become a multiplication by an input.
MASKS = frozenset({"pd_op.dropout", "pd_op.rrelu"})
# These ops draw inside a kernel that does other work too.
FUSED = frozenset(
    f"pd_op.{name}"
    for name in (
        *("fused_bias_dropout_residual_layer_norm", "fused_dropout_add", "gumbel_softmax", "nce"),
        *("pyramid_hash", "shuffle_batch", "tdm_sampler", "top_p_sampling"),
    )
)
# Attention and RNN kernels draw only when one of these attributes is above zero.
DROPOUT_RATES = ("dropout", "dropout_p", "dropout_prob", "dropout_rate", "dropout_probability")


def is_generator(op: Any) -> bool:
    """Return whether the op's results are random draws or uninitialised memory."""
    return op.name().rstrip("_") in GENERATORS or op.name() in UNINITIALISED


def is_mask(op: Any) -> bool:
    """Return whether the op multiplies its input by a random draw, as dropout does in training."""
    return op.name().rstrip("_") in MASKS and not op.attrs().get("is_test")


def is_fused(op: Any) -> bool:
    """Return whether the op draws inside a kernel, so that its draws cannot be recorded."""
    rates = [rate for rate in DROPOUT_RATES if op.has_attr(rate)]
    if op.name().startswith("pd_op.fractional_max_pool"):
        return not op.attrs()["random_u"]
    seeded = op.has_attr("seed") and not (is_generator(op) or op.name().rstrip("_") in MASKS)
    if op.name() not in FUSED and not rates and not seeded:
        return False
    attributes = op.attrs()
    return not attributes.get("is_test") and (not rates or any(attributes[rate] for rate in rates))


def is_random(op: Any) -> bool:
    return is_generator(op) or is_mask(op) or is_fused(op)


def draws_of(op: Any) -> list[Any]:
    """Append ops that compute what a live random op drew, and return their results."""
    if op.name() in UNINITIALISED:
        return [paddle.zeros_like(op.result(0))]
    if is_generator(op):
        return [paddle._C_ops.assign(value) for value in op.results() if is_dense(value)]
    factor = paddle.cast(op.result(1), "float64")
    if op.attrs().get("mode") == "upscale_in_train":
        kept = 1.0 - paddle.cast(op.operand_source(2), "float64").reshape([])
        factor = factor / paddle.clip(kept, min=1e-30)
    return [paddle.cast(factor, op.result(0).dtype)]


def next_draw() -> float:
    """Draw one number. It is equal after two runs with one seed if both runs drew equally many numbers."""
    return float(paddle.rand([1], "float32").numpy()[0])
