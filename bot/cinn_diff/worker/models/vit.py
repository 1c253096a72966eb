"""A small Vision Transformer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import paddle
from paddle import nn

from ...core.arrays import Array
from .blocks import SelfAttention, Tensor, feed_forward
from .vision import SMALL_IMAGE, images

# Enough for 256x256 at the default patch size, so that `shapes` can vary the image.
MAX_PATCHES = 1024


class VitBlock(nn.Layer):
    def __init__(self, hidden_size: int, heads: int) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(hidden_size)
        self.mlp_norm = nn.LayerNorm(hidden_size)
        self.attention = SelfAttention(hidden_size, heads)
        self.feed_forward = feed_forward(hidden_size)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.attention_norm(x))
        return x + self.feed_forward(self.mlp_norm(x))


class Vit(nn.Layer):
    def __init__(self, patches: Any, positions: int, hidden_size: int, blocks: list[VitBlock], classes: int):
        super().__init__()
        self.patches = patches
        self.positions = nn.Embedding(positions, hidden_size)
        self.class_token = self.create_parameter([hidden_size], default_initializer=nn.initializer.Normal())
        self.blocks = nn.Sequential(*blocks)
        self.norm = nn.LayerNorm(hidden_size)
        self.head = nn.Linear(hidden_size, classes)

    def forward(self, image: Tensor) -> Tensor:
        x = self.patches(image).flatten(2).transpose([0, 2, 1])
        x = x + self.positions(paddle.arange(x.shape[1], dtype="int64"))
        x = paddle.concat([paddle.zeros_like(x[:, :1]) + self.class_token, x], 1)
        return self.head(self.norm(self.blocks(x))[:, 0])


def vit(
    random: np.random.Generator,
    *,
    batch_size: int = 4,
    input_shape: Sequence[int] = SMALL_IMAGE,
    patch_size: int = 8,
    hidden_size: int = 64,
    heads: int = 4,
    layers: int = 2,
    num_classes: int = 100,
) -> tuple[Any, list[Array]]:
    """Return a small Vision Transformer and its random images."""
    channels, height, width = input_shape[-3:]
    patches = nn.Conv2D(channels, hidden_size, patch_size, stride=patch_size)
    positions = max(MAX_PATCHES, height * width // patch_size**2)
    blocks = [VitBlock(hidden_size, heads) for _ in range(layers)]
    return Vit(patches, positions, hidden_size, blocks, num_classes), [
        images(random, batch_size, input_shape)
    ]
