"""The paddle.vision families, and the image batches that every vision model takes."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
from paddle.vision import models

from ...core.arrays import Array
from ...core.errors import CannotJudge

SMALL_IMAGE = (3, 64, 64)
# These have a dense layer that fixes the size, or shrink a small image to nothing.
OTHER_IMAGES = {
    "alexnet": (3, 224, 224),
    "googlenet": (3, 224, 224),
    "inception_v3": (3, 107, 107),
    "lenet": (1, 28, 28),
}


def images(random: np.random.Generator, batch_size: int, shape: Sequence[int]) -> Array:
    """Return a batch of random images. A `shape` with four dimensions overrides `batch_size`."""
    return random.standard_normal((batch_size, *shape)[-4:], dtype=np.float32)


def family(
    name: str,
    random: np.random.Generator,
    *,
    batch_size: int = 4,
    input_shape: Sequence[int] | None = None,
    num_classes: int | None = None,
) -> tuple[Any, list[Array]]:
    """Return the paddle.vision model with this name, and its random images."""
    make: Any = models.LeNet if name == "lenet" else getattr(models, name, None)
    if name != "lenet" and not inspect.isfunction(make):
        raise CannotJudge(
            f"There is no builtin model {name} in this Paddle. See docs/config.md for the names."
        )
    layer = make(num_classes=num_classes) if num_classes else make()
    return layer, [images(random, batch_size, input_shape or OTHER_IMAGES.get(name, SMALL_IMAGE))]
