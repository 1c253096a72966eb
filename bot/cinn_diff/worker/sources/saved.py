"""The `saved` source: an export of paddle.jit.save."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import paddle

from ...core.arrays import Array, narrow, precision
from ...core.errors import CannotJudge
from ...wire.capture_request import Capture
from .model import Model

# The size given to a dimension that a saved model leaves unknown: the batch, and any other.
UNKNOWN_BATCH = 2
UNKNOWN_SIZE = 32


def load(request: Capture) -> Model:
    prefix = _prefix(request.target)
    if not Path(f"{prefix}.json").is_file():
        raise CannotJudge(
            f"{prefix}.json does not exist. Give the prefix that was passed to paddle.jit.save; "
            "a .pdmodel export must be saved again with Paddle 3."
        )
    layer = paddle.jit.load(prefix)
    specs = layer._input_spec()
    names = [spec.name for spec in specs]
    if not request.inputs:
        inputs = [_generated(spec, request.seed + place) for place, spec in enumerate(specs)]
        return Model(layer, inputs, is_program=True, argument_names=names)
    with np.load(request.inputs) as given:
        if len(given.files) != len(names):
            raise CannotJudge(f"{request.inputs} holds {given.files}, but the model's inputs are {names}.")
        order = names if set(names) == set(given.files) else given.files
        return Model(layer, [given[name] for name in order], is_program=True, argument_names=names)


def _prefix(target: str) -> str:
    """The config may give the prefix, one of the export's files, or a folder that holds one export."""
    prefix = target.removesuffix(".json").removesuffix(".pdiparams")
    if Path(f"{prefix}.json").is_file() or not Path(target).is_dir():
        return prefix
    programs = sorted(Path(target).glob("*.json"))
    # A folder also holds such files as a tokenizer's, which have no weights beside them.
    exports = [path for path in programs if path.with_suffix(".pdiparams").is_file()] or programs
    if len(exports) != 1:
        found = ", ".join(path.stem for path in exports) or "no .json export"
        raise CannotJudge(f"{target} holds {found}. Give the prefix that was passed to paddle.jit.save.")
    return str(exports[0].with_suffix(""))


def _generated(spec: Any, seed: int) -> Array:
    shape = [
        size if size >= 0 else UNKNOWN_SIZE if axis else UNKNOWN_BATCH for axis, size in enumerate(spec.shape)
    ]
    dtype = paddle.base.data_feeder.convert_dtype(spec.dtype).replace("uint16", "bfloat16")
    random = np.random.default_rng(seed)
    # 0 and 1 are valid as any index, label or mask.
    return narrow(random.standard_normal(shape) if precision(dtype) else random.integers(0, 2, shape), dtype)
