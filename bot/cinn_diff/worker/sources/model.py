"""A *model* is a layer with its inputs. Each source's module has a load() that returns one."""

from __future__ import annotations

import importlib.util
import inspect
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from ...core.errors import CannotJudge
from ...wire.capture_request import Capture
from ..arguments import tensor_paths, tensors_in


@dataclass
class Model:
    layer: Any
    # The positional arguments as a list, or the keyword arguments as a dict. They may nest.
    inputs: list[Any] | dict[str, Any]
    # The shapes that the source declares for its tensors, where it has unknown dimensions.
    declared: list[list[int]] = field(default_factory=list)
    # Whether calling the layer runs a ready program, so that there is nothing to trace.
    is_program: bool = False
    # The indexes of the input tensors that are marked as needing no gradient.
    frozen_inputs: frozenset[int] = frozenset()
    # The model's own second input set, in the same form as `inputs`.
    other_inputs: list[Any] | dict[str, Any] | None = None
    # Whether a deep copy is as good as building the model again. Copying is quicker.
    copyable: bool = False
    # Whether the source itself draws different inputs for each rank.
    has_own_data: bool = False
    # The names of the positional arguments, if the layer's signature does not give them.
    argument_names: Sequence[str] = ()
    # Notes for the user about inputs that were generated. They also explain a run that fails.
    notes: Sequence[str] = ()

    @property
    def input_names(self) -> list[str]:
        """Return a name for each input tensor, such as `ids` or `cache.0.key`."""
        given = self.inputs
        if not isinstance(given, dict):
            named = zip(self.argument_names or _parameter_names(self.layer, given), given, strict=True)
            return [path for name, argument in named for path in tensor_paths(name, argument)]
        return [path.removeprefix(".") for path in tensor_paths("", given)]


def import_file(path: Path) -> ModuleType:
    """Import a Python file under a new module name, with its folder added to sys.path."""
    if not path.is_file():
        raise CannotJudge(f"{path} does not exist. Paths are relative to the config file.")
    name = f"cinn_diff_model_{len(sys.modules)}"
    spec = importlib.util.spec_from_file_location(name, path)
    if not spec or not spec.loader:
        raise CannotJudge(f"{path} is not a Python file. Name a file that ends in .py.")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))
    spec.loader.exec_module(module)
    return module


def model_with(layer: Any, inputs: Any, specs: Sequence[Any] = ()) -> Model:
    """Return a Model made from a user's layer and inputs, with any InputSpecs that describe the inputs."""
    if isinstance(inputs, dict):
        keywords = all(isinstance(key, str) for key in inputs) and _takes(layer, **inputs)
        arguments = [inputs] if _takes(layer, inputs) and not keywords else inputs
    else:
        arguments = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    # stop_gradient is on by default, so it marks a frozen input only if another input has it off.
    marks = [getattr(tensor, "stop_gradient", None) for tensor in tensors_in(arguments)]
    frozen = {place for place, mark in enumerate(marks) if mark and False in marks}
    frozen |= {place for place, spec in enumerate(specs) if spec.stop_gradient}
    return Model(layer, arguments, [list(spec.shape) for spec in specs], frozen_inputs=frozenset(frozen))


def _parameter_names(layer: Any, given: Sequence[Any]) -> list[str]:
    """Return the parameter name of each given argument. Arguments that go to *args are numbered."""
    try:
        parameters = inspect.signature(getattr(layer, "forward", layer)).parameters.values()
    except (TypeError, ValueError):
        return [f"args.{place}" for place in range(len(given))]
    plain = [
        parameter.name
        for parameter in parameters
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    ]
    rest = next(
        (parameter.name for parameter in parameters if parameter.kind is parameter.VAR_POSITIONAL), "args"
    )
    return [*plain, *(f"{rest}.{place}" for place in range(len(given)))][: len(given)]


def _takes(layer: Any, /, *args: Any, **kwargs: Any) -> bool:
    """Return whether the layer's signature accepts these arguments."""
    try:
        inspect.signature(getattr(layer, "forward", layer)).bind(*args, **kwargs)
    except (TypeError, ValueError):
        return False
    return True


def load_model(request: Capture) -> Model:
    """Load the model with the source module that `request.loader` names."""
    model: Model = importlib.import_module(f".{request.loader}", __package__).load(request)
    return model
