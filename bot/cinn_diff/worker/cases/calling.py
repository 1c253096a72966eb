"""Runs a case's calls on Paddle's tensors, eagerly or into a program."""

from __future__ import annotations

import importlib
import inspect
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import paddle

from ...cases.case import Case, Dtype, NoSuchFunction, Packaging, Ref, Rejected, Step, replace_leaves

# The functions of these modules compute on tensors. Other modules also save files, download or set flags.
NAMESPACES = (
    *("tensor", "linalg", "fft", "signal", "geometric", "compat", "_C_ops"),
    *("nn.functional", "nn.quant", "nn.utils", "incubate", "incubate.nn.functional"),
    *("vision.ops", "audio.functional", "sparse", "sparse.nn.functional"),
)
# The module of the tensor functions that Paddle binds directly from C++.
GENERATED = "paddle.base.dygraph.generated_tensor_methods_patch"
FILE_PARAMETER = re.compile(r"(file|path|dir|url)(_?(name|path))?")
NOT_AN_API = "it is not one of this Paddle's tensor functions"


def run_case(case: Case, inputs: Sequence[Any]) -> list[Any]:
    """Run the case's steps on these input tensors, and return its outputs."""
    results: list[Any] = []

    def operand(ref: Ref) -> Any:
        """Return the input or the earlier result that `ref` refers to."""
        return (inputs if ref.is_input else results)[ref.index]

    for given, tensor in zip(case.inputs, inputs, strict=True):
        if given.frozen:
            tensor.stop_gradient = True
    for step in case.steps:
        made, _ = run_step(step, operand)
        if len(made) != step.results:
            raise Rejected("it returns another number of tensors than it did eagerly")
        results += made
    return [results[index] for index in case.outputs]


def run_step(step: Step, tensor: Callable[[Ref], Any]) -> tuple[list[Any], Packaging]:
    """Call the step's Paddle function, and return its tensors and how they were packaged."""

    def real(leaf: Any) -> Any:
        """Turn a Ref into its tensor and a Dtype into Paddle's dtype. Keep any other value."""
        if isinstance(leaf, Ref):
            return tensor(leaf)
        return getattr(paddle, leaf.name) if isinstance(leaf, Dtype) else leaf

    args, kwargs = replace_leaves((step.args, step.kwargs), real)
    returned = _function(step.api)(*args, **kwargs)
    if _is_tensor(returned):
        return [returned], "bare"
    tensors = [leaf for leaf in paddle.utils.flatten(returned) if _is_tensor(leaf)]
    if not tensors:
        raise Rejected("it returns no tensor")
    is_sequence = isinstance(returned, list | tuple) and all(map(_is_tensor, returned))
    return tensors, "sequence" if is_sequence else "mixed"


def _is_tensor(leaf: Any) -> bool:
    return isinstance(leaf, paddle.Tensor | paddle.pir.Value)


@cache
def _function(api: str) -> Callable[..., Any]:
    """Return the Paddle function with this name. Raise NoSuchFunction unless it is a tensor function."""
    owner, _, name = api.rpartition(".")
    if api == "Tensor.__setitem__":
        return _with_item_set
    if owner == "Tensor" and callable(getattr(paddle.Tensor, name, None)):
        return _method(name)
    function: Callable[..., Any] | None = None
    if not owner or owner in NAMESPACES:
        with suppress(ImportError):
            function = getattr(importlib.import_module(f"paddle.{owner}".rstrip(".")), name, None)
    # A module also holds whatever it imports, so check where the function is defined. An op's binding has no
    # `__module__`, and is accepted.
    homes = ("paddle.",) if owner else (GENERATED, *(f"paddle.{namespace}" for namespace in NAMESPACES))
    home = getattr(function, "__module__", None)
    if function is None or not inspect.isroutine(function) or (home and not home.startswith(homes)):
        raise NoSuchFunction(NOT_AN_API)
    if inspect.isfunction(function) and any(
        map(FILE_PARAMETER.fullmatch, inspect.signature(function).parameters)
    ):
        raise NoSuchFunction(NOT_AN_API)
    return function


def _method(name: str) -> Callable[..., Any]:
    """Return a function that calls the named Tensor method on its first argument."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if not args or not _is_tensor(args[0]):
            raise Rejected("it is a method of Tensor, and its first argument is no tensor")
        return getattr(args[0], name)(*args[1:], **kwargs)

    return call


def _with_item_set(x: Any, index: Any, value: Any) -> Any:
    """Return a copy of `x` after `x[index] = value`.

    A static program needs `paddle.static.setitem` for this.
    """
    copy = x.clone()
    if not paddle.in_dynamic_mode():
        return paddle.static.setitem(copy, index, value)
    copy[index] = value
    return copy
