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
    # Calling the layer runs a program of its own, so there is nothing to trace.
    is_program: bool = False
    # The places, among its input tensors, of those that are marked as needing no gradient.
    frozen_inputs: frozenset[int] = frozenset()
    # Its own second set of inputs, in the form of the first.
    other_inputs: list[Any] | dict[str, Any] | None = None
    # A deep copy is as good as building it again, and quicker.
    copyable: bool = False
    # It draws other inputs for each rank itself.
    has_own_data: bool = False
    # Those of its positional arguments, where the layer's signature does not give them.
    argument_names: Sequence[str] = ()
    # What its user should know of inputs that were made up. They also explain a run that fails.
    notes: Sequence[str] = ()

    @property
    def input_names(self) -> list[str]:
        """One for each tensor, such as `ids` or `cache.0.key`."""
        given = self.inputs
        if not isinstance(given, dict):
            named = zip(self.argument_names or _parameter_names(self.layer, given), given, strict=True)
            return [path for name, argument in named for path in tensor_paths(name, argument)]
        return [path.removeprefix(".") for path in tensor_paths("", given)]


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


def model_with(layer: Any, inputs: Any, specs: Sequence[Any] = ()) -> Model:
    """From a user's own layer and inputs, with any InputSpecs that describe them."""
    if isinstance(inputs, dict):
        keywords = all(isinstance(key, str) for key in inputs) and _takes(layer, **inputs)
        arguments = [inputs] if _takes(layer, inputs) and not keywords else inputs
    else:
        arguments = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    # Every tensor starts with stop_gradient on, so that is a mark only beside one that has it off.
    marks = [getattr(tensor, "stop_gradient", None) for tensor in tensors_in(arguments)]
    frozen = {place for place, mark in enumerate(marks) if mark and False in marks}
    frozen |= {place for place, spec in enumerate(specs) if spec.stop_gradient}
    return Model(layer, arguments, [list(spec.shape) for spec in specs], frozen_inputs=frozenset(frozen))


def _parameter_names(layer: Any, given: Sequence[Any]) -> list[str]:
    """Those that *args takes are numbered."""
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
    try:
        inspect.signature(getattr(layer, "forward", layer)).bind(*args, **kwargs)
    except (TypeError, ValueError):
        return False
    return True


def load_model(request: Capture) -> Model:
    model: Model = importlib.import_module(f".{request.loader}", __package__).load(request)
    return model
