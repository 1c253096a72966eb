"""The `file` source: a build() function, or a PaddleLT LayerCase."""

from __future__ import annotations

from pathlib import Path

from ...core.errors import CannotJudge
from ...wire.capture_request import Capture
from .model import Model, import_file, model_with


def load(request: Capture) -> Model:
    """Import a model file, and return the model from its build() or its LayerCase."""
    module = import_file(Path(request.target))
    if hasattr(module, "build"):
        built = module.build(**request.options)
        if not (isinstance(built, tuple | list) and len(built) == 2 and callable(built[0])):
            raise CannotJudge(f"build() in {request.target} must return (layer, inputs).")
        return model_with(*built)
    makers = [getattr(module, name, None) for name in ("create_numpy_inputs", "create_tensor_inputs")]
    make_inputs = next(filter(None, makers), None)
    if not hasattr(module, "LayerCase") or not make_inputs:
        raise CannotJudge(
            f"{request.target} must define build(), returning (layer, inputs), a LayerCase class with "
            "create_numpy_inputs(), or unittest cases. For a script that calls to_static, use `script:`."
        )
    specs = module.create_inputspec() if hasattr(module, "create_inputspec") else ()
    return model_with(module.LayerCase(), make_inputs(), specs)
