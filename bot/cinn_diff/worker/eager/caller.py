"""Calls a model with a flat list of tensors, whatever its signature."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import paddle
from paddle.jit.dy2static.function_spec import FunctionSpec

from ..arguments import parameter_names, returned_tensors, with_tensors
from ..containment import seed_everything
from ..sources.model import Model

# The positional arguments and the keyword arguments.
Arguments = tuple[list[Any], dict[str, Any]]


class Caller(paddle.nn.Layer):
    """A model with its arguments. Tracing `forward` gives the program that to_static makes of the model."""

    # True for a model that a running script owns, whose gradients and hooks must be left alone.
    is_borrowed = False

    def __init__(self, model: Model, arguments: Arguments | None = None) -> None:
        super().__init__()
        self.model = model.layer
        given = model.inputs
        self.arguments = arguments or (([], given) if isinstance(given, dict) else (given, {}))
        self.unpacked: list[str] = []

    @property
    def owner(self) -> Any:
        """Return the layer or the function that the user knows as the model."""
        return self.model

    def resume(self) -> None:
        """Prepare the model for use. A model that has its own state needs no preparation."""

    def seed(self, seed: int) -> None:
        seed_everything(seed)

    @paddle.jit.not_to_static
    def fill(self, tensors: list[Any]) -> Arguments:
        """Return the model's arguments with their tensors replaced by `tensors`."""
        filled: Arguments = with_tensors(self.arguments, tensors)
        return filled

    @paddle.jit.not_to_static
    def fill_as_to_static_does(self, tensors: list[Any]) -> Arguments:
        """Fill the arguments, and rebuild their containers as full-graph to_static does for its user."""
        args, kwargs = self.fill(tensors)
        names = parameter_names(self.model)
        positional = [*map(_converted, args[: len(names)]), *args[len(names) :]]
        keywords = {name: _converted(value) if name in names else value for name, value in kwargs.items()}
        return positional, keywords

    def changed_types(self) -> list[str]:
        """Describe each container among the arguments to which full-graph to_static gives another type."""
        args, kwargs = self.arguments
        names = parameter_names(self.model)
        named = dict(zip(names, args, strict=False)) | {
            name: kwargs[name] for name in names if name in kwargs
        }
        changes = [
            change for name, value in named.items() for change in _changes(name, value, _converted(value))
        ]
        # Few models treat a plain tuple differently from a list, so the other types are the likelier cause.
        changes.sort(key=lambda change: change[1] is tuple)
        return [f"{path}, a {old.__name__}, as a {new.__name__}" for path, old, new in changes]

    @paddle.jit.not_to_static
    def flatten(self, returned: Any) -> list[Any]:
        """Return the tensors in a result as a list, and note those that were inside objects."""
        found = list(returned_tensors(returned))
        self.unpacked[:] = [f"output {place} is {path}" for place, (path, _) in enumerate(found) if path]
        return [tensor for _, tensor in found]

    def forward(self, tensors):  # type: ignore[no-untyped-def]  # to_static recompiles this from its source
        args, kwargs = self.fill_as_to_static_does(tensors)
        return self.flatten(self.model(*args, **kwargs))


def _converted(argument: Any) -> Any:
    """Pass an argument through Paddle's own conversion, so that a fix in Paddle shows here too."""
    if not isinstance(argument, list | tuple | dict):
        return argument
    return FunctionSpec(lambda argument: None).args_to_input_spec((argument,), {})[0][0]


def _changes(path: str, old: Any, new: Any) -> Iterator[tuple[str, type, type]]:
    """Yield the path, old type and new type of each container whose type differs in `new`."""
    if not isinstance(old, list | tuple | dict):
        return
    if type(old) is not type(new):
        yield path, type(old), type(new)
    for key in old if isinstance(old, dict) else range(len(old)):
        yield from _changes(f"{path}.{key}", old[key], new[key])
