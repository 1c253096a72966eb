"""A *model* is a layer with its inputs. Each source's module has a load() that returns one."""

from __future__ import annotations

import importlib.util
import sys
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from ...core.errors import CannotJudge
from ...wire.requests import Capture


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


def as_arguments(inputs: Any) -> list[Any] | dict[str, Any]:
    if isinstance(inputs, dict):
        return inputs
    return list(inputs) if isinstance(inputs, list | tuple) else [inputs]


def load_model(request: Capture) -> Model:
    model: Model = importlib.import_module(f".{request.loader}", __package__).load(request)
    return model
