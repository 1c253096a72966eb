"""The `saved` source: an export of paddle.jit.save."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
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
USUAL_IMAGE_SIZE = 224


def load(request: Capture) -> Model:
    """Load an export, with inputs from the given .npz file or else generated inputs."""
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
        guessed = any(size < 0 for spec in specs for size in spec.shape)
        shapes = _shapes_that_fit(prefix, specs, request.seed) if guessed else _first_guess(specs)
        listed = ", ".join(f"{name} {shape}" for name, shape in zip(names, shapes, strict=True))
        note = (
            f"The export leaves sizes unknown, so its inputs were generated as {listed}. "
            "For real ones, name a .npz file in `inputs:`."
        )
        inputs = _generated(specs, shapes, request.seed)
        return Model(layer, inputs, is_program=True, argument_names=names, notes=[note] if guessed else [])
    with np.load(request.inputs) as given:
        if len(given.files) != len(names):
            raise CannotJudge(f"{request.inputs} holds {given.files}, but the model's inputs are {names}.")
        order = names if set(names) == set(given.files) else given.files
        return Model(layer, [given[name] for name in order], is_program=True, argument_names=names)


def _prefix(target: str) -> str:
    """Return an export's prefix.

    `target` may be the prefix, one of its files, or a folder with one export.
    """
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


def _shapes_that_fit(prefix: str, specs: Sequence[Any], seed: int) -> list[list[int]]:
    """Return the first guess of input shapes on which the export runs, or the first guess if none runs."""
    # A run may write to the weights, so these runs get a copy of their own.
    layer = paddle.jit.load(prefix)
    layer.eval()
    for shapes in _guesses(specs):
        with suppress(Exception):
            layer(*map(paddle.to_tensor, _generated(specs, shapes, seed)))
            return shapes
    return _first_guess(specs)


def _first_guess(specs: Sequence[Any], unknown: int = UNKNOWN_SIZE) -> list[list[int]]:
    """Return the input shapes, with UNKNOWN_BATCH for an unknown batch and `unknown` elsewhere."""
    return [
        [size if size >= 0 else unknown if axis else UNKNOWN_BATCH for axis, size in enumerate(spec.shape)]
        for spec in specs
    ]


def _guesses(specs: Sequence[Any]) -> Iterator[list[list[int]]]:
    """Yield the sets of input shapes to try for an export with unknown sizes."""
    yield _first_guess(specs)
    # One size may be the sum of two others, as a mask is as long as a cache and the new tokens together.
    for place, spec in enumerate(specs):
        for axis in (axis for axis, size in enumerate(spec.shape) if axis and size < 0):
            shapes = _first_guess(specs)
            shapes[place][axis] *= 2
            yield shapes
    yield _first_guess(specs, USUAL_IMAGE_SIZE)


def _generated(specs: Sequence[Any], shapes: Sequence[list[int]], seed: int) -> list[Array]:
    """Return random inputs with these shapes and with the dtypes of the specs."""
    inputs = []
    for place, (spec, shape) in enumerate(zip(specs, shapes, strict=True)):
        dtype = paddle.base.data_feeder.convert_dtype(spec.dtype).replace("uint16", "bfloat16")
        random = np.random.default_rng(seed + place)
        # 0 and 1 are valid as any index, label or mask.
        numbers = random.standard_normal(shape) if precision(dtype) else random.integers(0, 2, shape)
        inputs.append(narrow(numbers, dtype))
    return inputs
