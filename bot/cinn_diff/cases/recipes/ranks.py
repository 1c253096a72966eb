"""The ranks that each op's kernel accepts, where its recipe draws from fewer.

Every op whose recipe takes the usual ranks, 0 to 5, also accepts 6. A rank is left out where the plain kernel
ends the process, as those of `pad`, `cummax`, `cummin` and `p_norm` do on a 0-D tensor. So is rank 0
of the ops that give positions: the result is always 0, and `argmax` and `argmin` raise at random.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..draw import RANKS

EVERY_RANK = range(7)
_OPS_BY_RANKS = {
    EVERY_RANK: (
        "bce_loss cumprod dist dropout flip huber_loss kldiv_loss kron log_loss one_hot prelu reduce_as roll "
        "sigmoid_cross_entropy_with_logits stack tile unsqueeze vector_norm"
    ),
    range(1, 7): (
        "argmax argmin argsort concat cross_entropy_with_softmax cummax cummin gather gather_nd index_add "
        "index_put index_select kthvalue linear linear_v2 matmul p_norm pad put_along_axis repeat_interleave "
        "scatter scatter_nd_add set_value set_value_with_tensor shape64 slice split split_with_num "
        "strided_slice swiglu take_along_axis topk unbind unstack var"
    ),
    range(2, 7): "diagonal frobenius_norm layer_norm trace tril triu",
    range(6): "expand expand_as",
    range(2, 6): "group_norm instance_norm nll_loss",
    range(3): "diag",
}
KERNEL_RANKS = {op: ranks for ranks, ops in _OPS_BY_RANKS.items() for op in ops.split()}


def accepted_ranks(op: str, drawn: Sequence[int]) -> list[int]:
    """Return each rank that the op's kernel accepts, given those that its recipe draws from."""
    return sorted(set(KERNEL_RANKS.get(op, EVERY_RANK if drawn == RANKS else drawn)))
