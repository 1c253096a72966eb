"""A small diffusion UNet: time-conditioned residual blocks, attention at the bottom, and one skip."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional

from ...core.arrays import Array
from ...core.errors import CannotJudge
from .blocks import SelfAttention, Tensor
from .vision import images

GROUPS = 8
TIME_STEPS = 1000


def norm_and_convolve(channels_in: int, channels_out: int) -> Any:
    convolution = nn.Conv2D(channels_in, channels_out, 3, padding=1)
    return nn.Sequential(nn.GroupNorm(GROUPS, channels_in), nn.Silu(), convolution)


class TimedBlock(nn.Layer):
    def __init__(self, channels_in: int, channels_out: int, time_size: int) -> None:
        super().__init__()
        self.first = norm_and_convolve(channels_in, channels_out)
        self.time = nn.Linear(time_size, channels_out)
        self.second = norm_and_convolve(channels_out, channels_out)
        self.shortcut = nn.Conv2D(channels_in, channels_out, 1)

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        return self.shortcut(x) + self.second(self.first(x) + self.time(time).unsqueeze([2, 3]))


class PixelAttention(nn.Layer):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(GROUPS, channels)
        self.attention = SelfAttention(channels, heads=4)

    def forward(self, x: Tensor) -> Tensor:
        attended = self.attention(self.norm(x).flatten(2).transpose([0, 2, 1]))
        return x + attended.transpose([0, 2, 1]).reshape([0, 0, x.shape[2], x.shape[3]])


class Unet(nn.Layer):
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        frequencies = 10000.0 ** -np.linspace(0, 1, width // 2, dtype=np.float32)
        self.register_buffer("frequencies", paddle.to_tensor(frequencies))
        self.time = nn.Sequential(nn.Linear(width, width), nn.Silu())
        self.stem = nn.Conv2D(channels, width, 3, padding=1)
        self.down = TimedBlock(width, width, width)
        self.shrink = nn.Conv2D(width, width, 3, stride=2, padding=1)
        self.middle = TimedBlock(width, 2 * width, width)
        self.attention = PixelAttention(2 * width)
        self.up = TimedBlock(3 * width, width, width)
        self.head = norm_and_convolve(width, channels)

    def forward(self, latent: Tensor, step: Tensor) -> Tensor:
        angles = step.astype("float32").unsqueeze(1) * self.frequencies
        time = self.time(paddle.concat([paddle.sin(angles), paddle.cos(angles)], 1))
        skip = self.down(self.stem(latent), time)
        x = self.attention(self.middle(self.shrink(skip), time))
        x = functional.interpolate(x, scale_factor=2, mode="nearest")
        return self.head(self.up(paddle.concat([x, skip], 1), time))


def unet(
    random: np.random.Generator,
    *,
    batch_size: int = 4,
    input_shape: Sequence[int] = (4, 16, 16),
    hidden_size: int = 32,
) -> tuple[Any, list[Array]]:
    """Return a small diffusion UNet, with random latent images and time steps as inputs."""
    channels, height, width = input_shape[-3:]
    if height % 2 or width % 2 or hidden_size % GROUPS:
        raise CannotJudge(
            f"unet needs an even height and width, and a hidden_size that is a multiple of {GROUPS}."
        )
    latent = images(random, batch_size, input_shape)
    return Unet(channels, hidden_size), [
        latent,
        random.integers(TIME_STEPS, size=len(latent), dtype=np.int64),
    ]
