"""Builds a model and its inputs from each kind of source."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import paddle

from ...core.arrays import Array, narrow, precision
from ...core.errors import CannotJudge
from ...wire.requests import Capture

# The size given to a dimension that a saved model leaves unknown: the batch, and any other.
UNKNOWN_BATCH = 2
UNKNOWN_SIZE = 32


@dataclass
class Model:
    layer: Any
    # The positional arguments as a list, or the keyword arguments as a dict. They may nest.
    inputs: list[Any] | dict[str, Any]
    # The shapes that the source declares for its tensors, where it has unknown dimensions.
    declared: list[list[int]] = field(default_factory=list)
    # Calling the layer runs a program of its own, so there is nothing to trace.
    is_program: bool = False


def import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise CannotJudge(f"{path} does not exist. Paths are relative to the config file.")
    name = f"cinn_diff_model_{len(sys.modules)}"
    spec = importlib.util.spec_from_file_location(name, path)
    if not spec or not spec.loader:
        raise CannotJudge(f"{path} is not a Python file.")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))
    spec.loader.exec_module(module)
    return module


def _from_file(request: Capture) -> Model:
    module = import_file(Path(request.target))
    if hasattr(module, "build"):
        built = module.build(**request.options)
        if not (isinstance(built, tuple | list) and len(built) == 2 and callable(built[0])):
            raise CannotJudge(f"build() in {request.target} must return (layer, inputs).")
        return Model(built[0], as_arguments(built[1]))
    makers = [getattr(module, name, None) for name in ("create_numpy_inputs", "create_tensor_inputs")]
    make_inputs = next(filter(None, makers), None)
    if not hasattr(module, "LayerCase") or not make_inputs:
        raise CannotJudge(
            f"{request.target} must define build(), returning (layer, inputs), "
            "or a LayerCase class with create_numpy_inputs()."
        )
    specs = module.create_inputspec() if hasattr(module, "create_inputspec") else ()
    return Model(module.LayerCase(), as_arguments(make_inputs()), [list(spec.shape) for spec in specs])


def _from_builtin(request: Capture) -> Model:
    from ..models.builtin import build_builtin

    layer, inputs = build_builtin(request.target, request.seed, **request.options)
    return Model(layer, list(inputs))


def _from_saved(request: Capture) -> Model:
    prefix = request.target.removesuffix(".json").removesuffix(".pdiparams")
    if not Path(f"{prefix}.json").is_file():
        raise CannotJudge(
            f"{prefix}.json does not exist. Give the prefix that was passed to paddle.jit.save; "
            "a .pdmodel export must be saved again with Paddle 3."
        )
    layer = paddle.jit.load(prefix)
    specs = layer._input_spec()
    if not request.inputs:
        return Model(
            layer,
            [_generated(spec, request.seed + place) for place, spec in enumerate(specs)],
            is_program=True,
        )
    with np.load(request.inputs) as given:
        names = [spec.name for spec in specs]
        if len(given.files) != len(names):
            raise CannotJudge(f"{request.inputs} holds {given.files}, but the model's inputs are {names}.")
        order = names if set(names) == set(given.files) else given.files
        return Model(layer, [given[name] for name in order], is_program=True)


def _generated(spec: Any, seed: int) -> Array:
    shape = [
        size if size >= 0 else UNKNOWN_SIZE if axis else UNKNOWN_BATCH for axis, size in enumerate(spec.shape)
    ]
    dtype = paddle.base.data_feeder.convert_dtype(spec.dtype).replace("uint16", "bfloat16")
    random = np.random.default_rng(seed)
    # 0 and 1 are valid as any index, label or mask.
    return narrow(random.standard_normal(shape) if precision(dtype) else random.integers(0, 2, shape), dtype)


def _from_graphnet(request: Capture) -> Model:
    from .graphnet import load_sample

    return Model(*load_sample(Path(request.target), request.seed, import_file))


def as_arguments(inputs: Any) -> list[Any] | dict[str, Any]:
    if isinstance(inputs, dict):
        return inputs
    return list(inputs) if isinstance(inputs, list | tuple) else [inputs]


SOURCES: dict[str, Callable[[Capture], Model]] = {
    "file": _from_file,
    "builtin": _from_builtin,
    "saved": _from_saved,
    "graphnet": _from_graphnet,
}
