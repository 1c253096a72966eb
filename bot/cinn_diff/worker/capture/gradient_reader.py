"""Reads the gradient that a captured program's backward gives each value inside it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import paddle

from ...core.arrays import Array
from ...core.graphs.graph import Graph
from ...core.graphs.subgraphs import live_subgraph
from ...wire.capture_files import Call
from ..pir.clone_ops import live_values
from ..pir.programs import Body, load_program
from ..tensors import to_array

# The name of this op marks it as in-place, but it writes nothing.
DETACH = "pd_op.share_data_"


def can_read_gradients(graph: Graph) -> bool:
    """Return whether the backward can be traced into the forward program and still match eager mode."""
    writes = any(op.mutates and op.momentum is None and op.name != DETACH for op in graph.ops)
    has_own_backward = graph.op_names.intersection(("pd_op.while", "pd_op.pylayer"))
    return not (writes or has_own_backward or graph.is_random or graph.collectives)


def read_gradients(call: Call, values: Sequence[int], of_outputs: Mapping[int, Array]) -> dict[int, Array]:
    """Return the gradients of those values that get one, from the given gradients of the outputs."""
    source = load_program(call.folder)
    subgraph = replace(live_subgraph(source.graph, training=True), gradients=())
    reached: list[int] = []

    def forward_and_backward(fed: list[Any]) -> list[Any]:
        """Trace the program and its backward. `fed` holds the inputs, then the output gradients."""
        count = len(subgraph.inputs)
        made = live_values(source, subgraph, fed[:count])
        outputs = [made[value] for value in of_outputs]
        gradients = paddle.static.gradients(outputs, [made[value] for value in values], fed[count:])
        found = {
            value: gradient for value, gradient in zip(values, gradients, strict=True) if gradient is not None
        }
        reached[:] = found
        return [paddle._C_ops.assign(gradient) for gradient in found.values()]

    arrays = [*(call.feeds[value].read() for value in subgraph.inputs), *of_outputs.values()]
    declared = [source.graph.values[value] for value in (*subgraph.inputs, *of_outputs)]
    specs = [
        paddle.static.InputSpec(value.shape, value.dtype, f"x{place}", value.stop_gradient)
        for place, value in enumerate(declared)
    ]
    layer = paddle.jit.to_static(Body(forward_and_backward), backend=None, full_graph=True)
    program = layer.forward.get_concrete_program(specs, is_train=False)[1]
    program.training = False
    results = paddle.utils.flatten(program([[paddle.to_tensor(array) for array in arrays]]))
    return dict(zip(reached, map(to_array, results), strict=True))
