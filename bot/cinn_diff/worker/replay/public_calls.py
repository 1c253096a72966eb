"""Replaces calls of `paddle._C_ops` by the public functions that users write.

A function and its arguments are guessed from their names. The guess is traced, and is kept only if it makes
the same op with the same attributes and inputs.
"""

from __future__ import annotations

import inspect
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import paddle

from ...core.code.printing import PUBLIC_MODULES, call_text, is_name
from ...core.graphs.graph import Value
from ...core.results import PaddleCall
from ..pir.describe_program import PROVENANCE

# The ops whose public functions have other names.
FUNCTIONS = {
    "bce_loss": ["binary_cross_entropy"],
    "depthwise_conv2d": ["conv2d"],
    "depthwise_conv2d_transpose": ["conv2d_transpose"],
    "elementwise_pow": ["pow"],
    "kldiv_loss": ["kl_div"],
    "linear_v2": ["linear"],
    "logsigmoid": ["log_sigmoid"],
    "p_norm": ["norm", "vector_norm"],
    "pad3d": ["pad"],
    "pool2d": ["max_pool2d", "avg_pool2d"],
    "sigmoid_cross_entropy_with_logits": ["binary_cross_entropy_with_logits"],
    "tanh_shrink": ["tanhshrink"],
    **{
        f"{kind}_interp": ["interpolate"]
        for kind in ("nearest", "linear", "bilinear", "bicubic", "trilinear")
    },
}
# The op parameters that have other names in the public functions.
PARAMETERS = {
    "alpha": ["negative_slope"],
    "dilations": ["dilation"],
    "interp_method": ["mode"],
    "paddings": ["padding", "pad"],
    "porder": ["p"],
    "scale": ["scale_factor", "weight"],
    "strides": ["stride"],
}
# A public function may refuse the value that its op holds for an argument that was not given.
MAX_REFUSED = 2

Scope = dict[str, Any]


def with_public_functions(calls: Sequence[PaddleCall], inputs: Mapping[str, Value]) -> list[PaddleCall]:
    """Return the calls, with a public function in place of each `_C_ops` call that has an exact equivalent.

    `inputs` describes each tensor that the calls read, by its variable name.
    """
    with paddle.pir_utils.IrGuard(), paddle.static.program_guard(paddle.pir.Program()):
        scope: Scope = {"paddle": paddle, "np": np, "_C_ops": paddle._C_ops, "self": SimpleNamespace()}
        for name, value in inputs.items():
            made = paddle.static.data(name.removeprefix("self."), value.shape, value.dtype)
            if name.startswith("self."):
                setattr(scope["self"], made.name, made)
            else:
                scope[name] = made
        found = []
        for call in calls:
            found.append(_public_call(call, scope) or call)
            exec(call_text(call), scope)
        return found


def _public_call(call: PaddleCall, scope: Scope) -> PaddleCall | None:
    """Return the shortest public call that makes the same op, or None."""
    wanted = _traced(call, scope)

    def is_same(guess: PaddleCall) -> bool:
        """Return whether the guess traces to the same ops as the original call."""
        try:
            return _traced(guess, scope) == wanted
        except Exception:
            # Paddle refuses a wrong guess with exceptions of many kinds.
            return False

    found = next(filter(is_same, _guesses(call)), None)
    if not found:
        return None
    for parameter in found.parameters[len(found.parameters) - found.keywords :]:
        if is_same(shorter := _without(found, [parameter])):
            found = shorter
    return found


def _guesses(call: PaddleCall) -> Iterator[PaddleCall]:
    """Yield the public calls that might make the same op as this `_C_ops` call."""
    name = call.function.rstrip("_")
    named = [result for result in call.results if is_name(result)]
    for public, module in itertools.product([name, *FUNCTIONS.get(name, ())], PUBLIC_MODULES):
        function = getattr(operator.attrgetter(module)(SimpleNamespace(paddle=paddle)), public, None)
        # Only the newest releases offer the functions of `paddle.nn` at the top too.
        if not inspect.isroutine(function) or (module == "paddle" and ".nn." in str(function.__module__)):
            continue
        guess = replace(_bound(call, function), function=public, module=module)
        keywords = guess.parameters[len(guess.parameters) - guess.keywords :]
        for count in range(MAX_REFUSED + 1):
            for refused in itertools.combinations(keywords, count):
                yield replace(_without(guess, refused), results=named)
                if named != call.results:
                    yield _without(guess, refused)


def _bound(call: PaddleCall, function: Callable[..., Any]) -> PaddleCall:
    """Bind the op's arguments to the function's parameters by name, and any other tensors by position."""
    try:
        parameters = list(inspect.signature(function).parameters)
    except ValueError:
        # A function that is written in C++ has the parameters of its op.
        parameters = call.parameters
    given = dict(zip(call.parameters, call.arguments, strict=True))
    sizes = [given[name] for name in ("out_d", "out_h", "out_w") if int(given.get(name, 0)) > 0]
    given |= {"size": f"[{', '.join(sizes)}]"} if sizes else {}
    bound: dict[str, str] = {}
    for name, argument in given.items():
        free = [parameter for parameter in parameters if parameter not in bound]
        choices = [choice for choice in (name, *PARAMETERS.get(name, ())) if choice in free]
        if is_name(argument) or not bound:
            choices += free
        if choices and argument != "None":
            bound[choices[0]] = argument
    by_place = list(itertools.takewhile(lambda name: _is_tensors(bound.get(name, "")), parameters))
    names = [*by_place, *(name for name in parameters if name in bound and name not in by_place)]
    return replace(
        call, parameters=names, arguments=[bound[name] for name in names], keywords=len(names) - len(by_place)
    )


def _is_tensors(argument: str) -> bool:
    """Return whether an argument's text is a variable name or a list of variable names."""
    return is_name(argument) or all(map(is_name, argument.strip("[]").split(", ")))


def _without(call: PaddleCall, keywords: Sequence[str]) -> PaddleCall:
    """Return the call with these keyword arguments removed."""
    kept = [pair for pair in zip(call.parameters, call.arguments, strict=True) if pair[0] not in keywords]
    return replace(
        call,
        parameters=[parameter for parameter, _ in kept],
        arguments=[argument for _, argument in kept],
        keywords=call.keywords - len(keywords),
    )


def _traced(call: PaddleCall, scope: Scope) -> list[object]:
    """Trace a call, and describe the ops that make each of its results."""
    earlier = {op.id() for op in paddle.static.default_main_program().global_block().ops}
    made: Scope = {}
    exec(call_text(replace(call, results=["returned"])), dict(scope), made)
    if len(call.results) > 1 and isinstance(made["returned"], paddle.pir.Value):
        # Python would unpack the tensor into its rows, which never ends if their number is unknown.
        raise TypeError(f"{call.function} returns one tensor, and not several results.")
    exec(f"{', '.join(call.results)} = returned", {}, made)
    return [_describe(made[result], earlier) for result in call.results if is_name(result)]


def _describe(value: Any, earlier: set[int]) -> object:
    """Return a comparable description of the ops that make a value, back to the `earlier` ops."""
    if isinstance(value, list | tuple):
        return [_describe(item, earlier) for item in value]
    if not value.initialized():
        return None
    op = value.get_defining_op()
    if op.id() in earlier:
        return op.id(), value.index()
    attributes = {name: repr(attribute) for name, attribute in op.attrs().items() if name not in PROVENANCE}
    attributes.pop("stop_gradient", None)
    return op.name().rstrip("_"), value.index(), attributes, _describe(op.operands_source(), earlier)
