"""GraphNet samples: a model whose weights are arguments, and a description of each tensor."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle.base.framework import EagerParamBase

from ...core.arrays import Array, narrow, precision
from ...core.errors import CannotJudge
from ...wire.capture_request import Capture
from .model import Model, import_file

FILES = ("model.py", "weight_meta.py", "input_meta.py")


class SampleLayer(paddle.nn.Layer):
    """Holds the weights as parameters, as the model that the sample was taken from did."""

    def __init__(self, module: Any, weights: dict[str, Array]) -> None:
        super().__init__()
        self.graph = module
        for name, array in weights.items():
            trainable = precision(array.dtype.name) is not None
            self.add_parameter(name, EagerParamBase.from_tensor(paddle.to_tensor(array), trainable=trainable))

    @paddle.jit.not_to_static
    def forward(self, **inputs: Any) -> Any:
        return self.graph(**self._parameters, **inputs)


def load(request: Capture) -> Model:
    """Import a GraphNet sample, and return its model with generated weights and inputs."""
    folder = Path(request.target)
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        raise CannotJudge(f"{folder} is not a GraphNet sample: it lacks {', '.join(missing)}.")
    model, *metas = (import_file(folder / name) for name in FILES)
    random = np.random.default_rng(request.seed)
    weights, inputs = (
        {meta.name: _tensor(meta, random) for meta in vars(module).values() if hasattr(meta, "shape")}
        for module in metas
    )
    return Model(SampleLayer(model.GraphModule(), weights), inputs, copyable=True)


def _tensor(meta: Any, random: np.random.Generator) -> Array:
    """Return data for a tensor, drawn as in GraphNet's own benchmark so that it is valid for the sample."""
    shape = [1 if size is None else size for size in meta.shape]
    dtype = meta.dtype.removeprefix("paddle.")
    if (data := getattr(meta, "data", None)) is not None:
        return narrow(np.reshape(data, shape), dtype)
    low, high, mean, std = (_statistic(meta, name) for name in ("min_val", "max_val", "mean", "std"))
    low = 0 if low is None else low
    high = 2 if high is None else high
    if not precision(dtype):
        low, high = (0, 1) if dtype == "bool" else (int(low), int(high))
        return narrow(random.integers(low, high, shape, endpoint=True), dtype)
    if mean is None or std is None:
        return narrow(random.uniform(low, high, shape), dtype)
    return narrow(np.clip(random.standard_normal(shape, np.float32) * (0.2 * std) + mean, low, high), dtype)


def _statistic(meta: Any, name: str) -> float | None:
    """Return a statistic of the tensor, or None if it is missing or not finite.

    A single infinity in the recorded tensor spoils its statistics, and drawing from those gives only NaNs.
    """
    value: float | None = getattr(meta, name, None)
    return value if value is not None and math.isfinite(value) else None
