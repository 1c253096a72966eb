"""Carries a PyLayer's backward to another process.

A program holds only the number of the Python function, and serialising also drops the op that saves tensors
for the backward. So the backward is traced into a small program of its own. Each clone of the op then gets
back both the function and the saving op.
"""

from __future__ import annotations

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import paddle
from paddle.autograd.backward_utils import ValueDict
from paddle.base.libpaddle import pir
from paddle.static.nn.static_pylayer import PyLayerBackwardFunction

from ...core.graphs.graph import Backward
from .programs import WITH_OPERANDS_AND_REGIONS, Body, all_ops, from_text, nested_ops, results_of, to_text
from .tracing import tracing

PYLAYER = "pd_op.pylayer"
SAVE = "cf.tuple_push"


def backwards_of(op: Any, inputs: Sequence[Any]) -> list[Backward | None]:
    """Return the traced backward of each PyLayer in the op.

    `inputs` are the outer values that the op reads.
    """
    found: list[Backward | None] = []
    for layer in _pylayers(op):
        try:
            found.append(_traced(layer, [*inputs, *results_of(nested_ops(op))]))
        except Exception:
            # Only a replay that needs this backward fails, as to_static would.
            traceback.print_exc()
            found.append(None)
    return found


def attach(clone: Any, inputs: Sequence[Any], backwards: Sequence[Backward | None]) -> None:
    """Give each PyLayer in a cloned op its traced backward and its saving ops."""
    reachable = [*inputs, *results_of(nested_ops(clone))]
    for layer, backward in zip(_pylayers(clone), backwards, strict=False):
        block = _block(layer)
        for place, saved in backward["saves"] if backward else ():
            pir.build_pipe_for_pylayer(block, [reachable[at] for at in saved])
            if place < len(block.ops) - 2:
                block.ops[-2].move_before(block.ops[place])
        function = PyLayerBackwardFunction(partial(_emit, backward) if backward else _refuse, lambda *_: None)
        layer.as_pylayer_op().register_backward_function(function)


def _refuse(*_gradients: Any) -> None:
    """Raise an error in place of a backward that could not be traced."""
    raise RuntimeError(
        "A PyLayer's backward could not be traced on its own. It may read no tensors but its gradients and "
        "those of ctx.save_for_backward."
    )


def _pylayers(op: Any) -> list[Any]:
    """Return the PyLayer ops among this op and the ops nested inside."""
    return [candidate for candidate in (op, *nested_ops(op)) if candidate.name() == PYLAYER]


def _block(layer: Any) -> Any:
    """Return the block that holds a PyLayer op's forward."""
    return next(iter(layer.blocks()))


def _traced(layer: Any, reachable: list[Any]) -> Backward:
    """Trace a PyLayer's backward into a program of its own."""
    function = tracing().backward_functions[layer.attrs()["backward_function_id"]]
    pushes = {at: op.operands_source()[1:] for at, op in enumerate(_block(layer).ops) if op.name() == SAVE}
    saved = list(pushes.values())[-1] if pushes else []
    specs = [
        paddle.static.InputSpec(tensor.shape, tensor.dtype, f"x{at}", stop_gradient=True)
        for at, tensor in enumerate((*saved, *layer.results()))
    ]
    made: list[Any] = []

    def body(fed: list[Any]) -> None:
        """Call the backward on the saved tensors and gradients, and keep its inputs and results."""
        with _saved_tensors(function, fed[: len(saved)]):
            made[:] = fed, function(*fed[len(saved) :])

    traced = paddle.jit.to_static(Body(body), backend=None, full_graph=True)
    # Paddle traces a backward with AMP off.
    with paddle.amp.auto_cast(enable=False):
        program = traced.forward.get_concrete_program(specs, is_train=False)[0].main_program
    own = _places(results_of(all_ops(program)))
    (fed, gradients) = made
    for op in all_ops(program):
        if op.name() == "builtin.parameter" or any(
            operand.initialized() and operand not in own and operand.get_defining_op()
            for operand in op.operands_source()
        ):
            raise ValueError(f"{op.name()} in a PyLayer's backward reads a tensor from outside.")
    outer = _places(reachable)
    return Backward(
        program=to_text(program.clone()),
        saves=[(at, [outer[pushed] for pushed in values]) for at, values in pushes.items()],
        inputs=[own[tensor] for tensor in fed],
        outputs=[None if gradient is None else own[gradient] for gradient in gradients],
        ops=sorted({op.name() for op in all_ops(program)}),
    )


def _places(values: Sequence[Any]) -> Any:
    """Return a mapping from each PIR value to its index in `values`."""
    places = ValueDict()
    for place, value in enumerate(values):
        places[value] = place
    return places


@contextmanager
def _saved_tensors(function: Any, values: list[Any]) -> Iterator[None]:
    """Make `ctx.saved_tensor()` return `values`.

    Paddle would look for them in a PyLayer op's backward block.
    """
    if not values:
        yield
        return
    context = function._func.args[0]
    given = iter(values)
    saved = paddle.utils.map_structure(
        lambda leaf: next(given) if isinstance(leaf, paddle.pir.Value) else leaf, context.saved_vars_structure
    )
    context.saved_tensor = paddle.jit.not_to_static(lambda: saved)
    try:
        yield
    finally:
        del context.saved_tensor


def _emit(backward: Backward, *gradients: Any) -> list[Any]:
    """Clone a traced backward, and return its gradients.

    Paddle calls this inside the backward block, which starts by popping the saved tensors.
    """
    program = from_text(backward["program"])
    mapping = pir.IrMapping()
    values = results_of(all_ops(program))
    pops = [op for op in pir.get_current_insertion_point().block().ops if op.name() == "cf.tuple_pop"]
    for place, given in zip(backward["inputs"], (*results_of(pops[-1:]), *gradients), strict=True):
        mapping.add(values[place], given)
    for op in program.global_block().ops:
        if op.name() not in ("pd_op.data", "builtin.shadow_output"):
            op.clone(mapping, WITH_OPERANDS_AND_REGIONS)
    return [None if place is None else mapping.look_up(values[place]) for place in backward["outputs"]]
