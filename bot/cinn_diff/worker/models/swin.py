"""A small Swin-style model: attention in plain and shifted windows, with patch merging between two stages."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import paddle
from paddle import nn

from ...core.arrays import Array
from ...core.errors import CannotJudge
from .blocks import SelfAttention, Tensor, feed_forward
from .vision import SMALL_IMAGE, images

PATCH = 4
WINDOW = 4
MASKED = -100.0


def to_tiles(x: Tensor, side: int) -> Tensor:
    """Reshape [batch, height, width, channels] to [batch, rows, columns, side, side, channels]."""
    _, height, width, channels = x.shape
    return x.reshape([-1, height // side, side, width // side, side, channels]).transpose([0, 1, 3, 2, 4, 5])


def to_windows(x: Tensor) -> Tensor:
    """Reshape [batch, height, width, channels] to [windows, pixels of a window, channels]."""
    return to_tiles(x, WINDOW).reshape([-1, WINDOW * WINDOW, x.shape[-1]])


def from_windows(windows: Tensor, like: Tensor) -> Tensor:
    """Undo `to_windows`, giving images with the shape of `like`."""
    _, height, width, channels = like.shape
    tiles = windows.reshape([-1, height // WINDOW, width // WINDOW, WINDOW, WINDOW, channels])
    return tiles.transpose([0, 1, 3, 2, 4, 5]).reshape([-1, height, width, channels])


def seam_mask(x: Tensor, shift: int) -> Tensor:
    """Return the mask that stops pixels wrapped by a roll from attending to their new neighbours."""
    _, height, width, _ = x.shape
    wrapped_rows = (paddle.arange(height, dtype="int64") >= height - shift).astype("float32")
    wrapped_columns = (paddle.arange(width, dtype="int64") >= width - shift).astype("float32")
    regions = (2 * wrapped_rows.unsqueeze(1) + wrapped_columns).unsqueeze([0, 3])
    labels = to_windows(paddle.zeros_like(x[:, :, :, :1].detach()) + regions)
    return (labels != labels.transpose([0, 2, 1])).astype("float32").unsqueeze(1) * MASKED


class SwinBlock(nn.Layer):
    def __init__(self, hidden_size: int, heads: int, shift: int) -> None:
        super().__init__()
        self.shift = shift
        self.attention_norm = nn.LayerNorm(hidden_size)
        self.mlp_norm = nn.LayerNorm(hidden_size)
        self.attention = SelfAttention(hidden_size, heads)
        self.feed_forward = feed_forward(hidden_size)
        span = 2 * WINDOW - 1
        self.relative_bias = nn.Embedding(span * span, heads)
        rows, columns = np.divmod(np.arange(WINDOW * WINDOW, dtype=np.int64), WINDOW)
        offsets = (rows[:, None] - rows + WINDOW - 1) * span + columns[:, None] - columns + WINDOW - 1
        self.register_buffer("offsets", paddle.to_tensor(offsets))

    def forward(self, x: Tensor) -> Tensor:
        y = self.attention_norm(x)
        bias = self.relative_bias(self.offsets).transpose([2, 0, 1])
        if self.shift:
            y = paddle.roll(y, [-self.shift, -self.shift], [1, 2])
            bias = bias + seam_mask(y, self.shift)
        y = from_windows(self.attention(to_windows(y), bias), x)
        if self.shift:
            y = paddle.roll(y, [self.shift, self.shift], [1, 2])
        x = x + y
        return x + self.feed_forward(self.mlp_norm(x))


class Swin(nn.Layer):
    def __init__(self, channels: int, hidden_size: int, heads: int, classes: int) -> None:
        super().__init__()
        shifts = (0, WINDOW // 2)
        self.patches = nn.Conv2D(channels, hidden_size, PATCH, stride=PATCH)
        self.fine = nn.Sequential(*(SwinBlock(hidden_size, heads, shift) for shift in shifts))
        self.merge = nn.Sequential(nn.LayerNorm(4 * hidden_size), nn.Linear(4 * hidden_size, 2 * hidden_size))
        self.coarse = nn.Sequential(*(SwinBlock(2 * hidden_size, 2 * heads, shift) for shift in shifts))
        self.norm = nn.LayerNorm(2 * hidden_size)
        self.head = nn.Linear(2 * hidden_size, classes)

    def forward(self, image: Tensor) -> Tensor:
        x = self.fine(self.patches(image).transpose([0, 2, 3, 1]))
        x = self.coarse(self.merge(to_tiles(x, 2).flatten(3)))
        return self.head(self.norm(x).mean([1, 2]))


def swin(
    random: np.random.Generator,
    *,
    batch_size: int = 4,
    input_shape: Sequence[int] = SMALL_IMAGE,
    hidden_size: int = 32,
    heads: int = 2,
    num_classes: int = 100,
) -> tuple[Any, list[Array]]:
    """Return a small Swin-style model and its random images."""
    channels, height, width = input_shape[-3:]
    if height % (step := 2 * PATCH * WINDOW) or width % step:
        raise CannotJudge(f"The height and width in the input_shape of swin must be multiples of {step}.")
    return Swin(channels, hidden_size, heads, num_classes), [images(random, batch_size, input_shape)]
