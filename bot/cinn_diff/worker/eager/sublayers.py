"""Finds the sublayer in which to_static starts to differ from eager mode, by trying each alone."""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import paddle

from ..arguments import tensors_in, with_tensors
from ..sources.model import Model
from ..tensors import to_array
from .caller import Arguments, Caller
from .inputs import Inputs
from .live_check import EagerCheck
from .live_model import LiveModel


def differing_layer(check: EagerCheck) -> str:
    """Return the path from the model down to its first sublayer that differs on its own."""
    owner = check.fresh().owner
    return "/".join([getattr(owner, "__name__", type(owner).__name__), *_first_to_differ(check)])


def idle_sublayers(check: EagerCheck) -> set[str]:
    """Return the sublayers that the model has but does not call, such as a head for another task."""
    caller = check.fresh()
    called = _sublayer_calls(check, caller)
    return {
        name
        for name, sublayer in _sublayers(caller).items()
        if name not in called and type(sublayer).forward is not paddle.nn.Layer.forward
    }


def _first_to_differ(check: EagerCheck) -> list[str]:
    """Return the nested sublayers, outermost first, that each differ from eager mode alone."""
    calls = _sublayer_calls(check, check.fresh())
    sublayers = _sublayers(check.fresh())
    for name, given in calls.items():
        # A sublayer that cannot run on its own is skipped, since it proves nothing.
        with suppress(Exception):
            if given and check.on_any_rank(_differs(inner := _check_of(check, sublayers[name], given))):
                return [f"{name} ({type(sublayers[name]).__name__})", *_first_to_differ(inner)]
    return []


def _check_of(outer: EagerCheck, sublayer: Any, arguments: Arguments) -> EagerCheck:
    """Return a check that compares copies of the sublayer with eager mode on these arguments."""
    given = tensors_in(arguments)
    arrays = [to_array(tensor) for tensor in given]
    inputs = Inputs.apart(arrays, [getattr(tensor, "stop_gradient", True) for tensor in given])
    return EagerCheck(outer.request, lambda: Caller(Model(copy.deepcopy(sublayer), []), arguments), inputs)


def _differs(check: EagerCheck) -> bool:
    """Run the check, and return whether the results differ. A crash does not count."""
    check.start()
    check.finish_first()
    found = check.compare(check.under_to_static(check.fresh()))
    return bool(found and not found.message)


def _sublayer_calls(check: EagerCheck, caller: Caller) -> dict[str, Arguments | None]:
    """Return the called sublayers in order. The outermost ones have the arguments of their first call."""
    calls: dict[str, Arguments | None] = {}
    inside: list[str] = []

    def watched(name: str, forward: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a sublayer's forward so that its first call is recorded in `calls`."""

        def call(*args: Any, **kwargs: Any) -> Any:
            if name not in calls:
                calls[name] = None if inside else _copied((list(args), kwargs))
            inside.append(name)
            try:
                return forward(*args, **kwargs)
            finally:
                inside.pop()

        return call

    for name, sublayer in _sublayers(caller).items():
        sublayer.forward = watched(name, sublayer.forward)
    LiveModel(check.request, caller, check.inputs, state={}).forward()
    return calls


def _sublayers(caller: Caller) -> dict[str, Any]:
    """Return all the model's sublayers by name. A plain function has none."""
    caller.resume()
    return dict(caller.owner.named_sublayers()) if isinstance(caller.owner, paddle.nn.Layer) else {}


def _copied(arguments: Arguments) -> Arguments:
    """Return the arguments with a new copy of each Paddle tensor."""
    copies = (
        paddle.to_tensor(to_array(given), stop_gradient=given.stop_gradient)
        if isinstance(given, paddle.Tensor)
        else given
        for given in tensors_in(arguments)
    )
    copied: Arguments = with_tensors(arguments, copies)
    return copied
