"""Building blocks that the attention models share.

No shape here uses the batch size, so it may be unknown.
"""

from __future__ import annotations

from typing import Any

import paddle
from paddle import nn
from paddle.nn import functional

from ...core.errors import CannotJudge

Tensor = Any


def check_heads(hidden_size: int, heads: int) -> None:
    """Raise CannotJudge unless each head gets a whole, even share of `hidden_size`."""
    if hidden_size % (2 * heads):
        raise CannotJudge(f"hidden_size ({hidden_size}) must be a multiple of twice heads ({heads}).")


def split_heads(x: Tensor, heads: int, head_size: int) -> Tensor:
    """Reshape [batch, tokens, heads * size] to [batch, heads, tokens, size]."""
    return x.reshape([0, 0, heads, head_size]).transpose([0, 2, 1, 3])


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None) -> Tensor:
    """Apply attention to inputs of [batch, heads, tokens, size], and return [batch, tokens, heads * size]."""
    scores = paddle.matmul(query, key, transpose_y=True) * query.shape[-1] ** -0.5
    if bias is not None:
        scores = scores + bias
    return paddle.matmul(functional.softmax(scores), value).transpose([0, 2, 1, 3]).flatten(2)


class SelfAttention(nn.Layer):
    def __init__(self, hidden_size: int, heads: int) -> None:
        super().__init__()
        check_heads(hidden_size, heads)
        self.heads = heads
        self.head_size = hidden_size // heads
        self.qkv = nn.Linear(hidden_size, 3 * hidden_size)
        self.out = nn.Linear(hidden_size, hidden_size)

    def forward(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        query, key, value = (
            split_heads(part, self.heads, self.head_size) for part in self.qkv(x).split(3, -1)
        )
        return self.out(attend(query, key, value, bias))


def feed_forward(hidden_size: int) -> Any:
    wide = 4 * hidden_size
    return nn.Sequential(nn.Linear(hidden_size, wide), nn.GELU(), nn.Linear(wide, hidden_size))
