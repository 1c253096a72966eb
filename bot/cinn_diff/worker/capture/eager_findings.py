"""Turns a finished comparison with eager mode into a located difference, and into checks for the row."""

from __future__ import annotations

import math
import traceback
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...core.checks import Check, not_applicable, unresolved
from ...core.compare.difference import Difference
from ...core.graphs.graph import UNINITIALISED, Graph
from ...core.graphs.made_up_data import output_gradient
from ...core.search.first_wrong_op import (
    GradientMatcher,
    OpResult,
    TensorSample,
    ValueMatcher,
    op_results,
    steady_values,
)
from ...wire.capture_files import Call, read_graph
from ..eager.line_values import values_by_line, values_with_gradients
from ..eager.live_check import EagerCheck
from ..eager.live_model import CallSettings, LiveModel
from ..eager.sublayers import differing_layer
from ..replay.recorder import intercept_runs
from ..replay.value_reader import ValueReader
from ..tensors import to_array
from .gradient_reader import can_read_gradients, read_gradients

# Paddle's time to start a program grows with the square of its ops, and all the values are held at once.
MAX_VALUES = 2000
MAX_ELEMENTS = 1 << 28
ONLY_NANS = (
    "to_static could not be checked against eager mode, whose results hold no finite number. "
    "Give the model inputs and weights that produce numbers."
)


def locate(check: EagerCheck, found: Difference | None, calls: Sequence[Call]) -> Difference | None:
    """Return the difference with its sublayer, op and source line. `calls` hold the first call's programs."""
    if (found and found.message) or not check.on_any_rank(found is not None):
        return found
    try:
        layer = differing_layer(check)
        found = found and replace(found, layer=layer)
        # A later call starts from a state that the recorded programs do not have.
        if found and (found.call == 1 or found.loss is not None) and check.request.world_size == 1:
            found = (_with_backward_op if found.gradient else _with_op)(check, found, calls)
    except Exception:
        # A search that fails must not change the verdict.
        traceback.print_exc()
    return found


def checks_of(check: EagerCheck, calls: Sequence[Call]) -> list[Check]:
    """Return a check for each part of the comparison that could not be made."""
    checks = list(check.checks)
    if check.unsteady.unwritten:
        checks.append(unwritten_check(check, calls))
    if check.unsteady.random:
        checks.append(not_applicable("eager", "no_right_value"))
    if not check.has_evidence and check.has_only_nans:
        checks.append(unresolved("eager", ONLY_NANS))
    elif not (check.has_evidence or checks):
        checks.append(not_applicable("eager", "nothing_to_check"))
    return checks


def unwritten_check(check: EagerCheck, calls: Sequence[Call]) -> Check:
    """Return the check for a result that depends on uninitialised memory.

    This is tolerated only if the model asked for such memory. Otherwise the check is unresolved.
    """
    tensor = next(iter(check.unsteady.unwritten))
    graphs = [read_graph(folder) for folder in dict.fromkeys(call.folder for call in calls)]
    if any(graph.op_names.intersection(UNINITIALISED) for graph in graphs):
        return not_applicable("eager", "no_right_value")
    custom = (op for graph in graphs for op in graph.ops if op.name.startswith("custom_op."))
    suspects = dict.fromkeys(f"{op.name} at {op.source}" if op.source else op.name for op in custom)
    return unresolved(
        "eager",
        f"In eager mode, {tensor} depends on uninitialised memory: {' or '.join(suspects) or 'a kernel'} "
        "leaves part of its result unwritten. Make it write every element.",
    )


def _with_op(check: EagerCheck, found: Difference, calls: Sequence[Call]) -> Difference:
    """Locate a wrong forward result by matching each op's values with those of eager mode."""
    request = check.request
    eager = values_by_line(LiveModel(request, check.fresh(), check.inputs, state={}), Path(request.root))
    static = [result for call in calls for result in _op_results(call)]
    expected, actual = (None if array is None else TensorSample.of(array) for array in check.wrong_pair)
    return ValueMatcher(static, eager, request.rules.tolerances).locate(found, expected, actual)


def _with_backward_op(check: EagerCheck, found: Difference, calls: Sequence[Call]) -> Difference:
    """Locate a wrong gradient. The model must be one program, as only then are its output gradients known."""
    if len(calls) != 1 or not (check.request.full_graph and check.has_all_gradients):
        return found
    (call,) = calls
    graph = read_graph(call.folder)
    if not can_read_gradients(graph):
        return found
    request = check.request
    keys = check.keys or graph.returned
    step = CallSettings() if found.loss is None else CallSettings(starts=(found.loss,))
    model = LiveModel(request, check.fresh(), check.inputs)
    eager = values_with_gradients(model, Path(request.root), step, keys)
    with intercept_runs(None):
        tensors = ValueReader(call.folder, _affordable(graph)).read(call.feeds)
        of_outputs = {
            value: output_gradient(request.seed, value, tensors[value].shape, str(graph.values[value].dtype))
            for value in keys
            if graph.values[value].differentiable
        }
        if found.loss is not None:
            # to_static sends zeros back through the other outputs.
            loss = keys[found.loss]
            of_outputs |= {
                value: np.zeros_like(given) for value, given in of_outputs.items() if value != loss
            }
        wanted = [value for value in (*call.feeds, *tensors) if graph.values[value].differentiable]
        gradients = read_gradients(call, wanted, of_outputs)
    values = {value: TensorSample.of(to_array(tensor)) for value, tensor in tensors.items()}
    samples = {value: TensorSample.of(gradient) for value, gradient in gradients.items()}
    return GradientMatcher(graph, values, samples, eager, request.rules.tolerances).locate(found)


def _op_results(call: Call) -> list[OpResult]:
    """Run the call's program, and return samples of its ops' results, within the size limits."""
    graph = read_graph(call.folder)
    if graph.collectives or not (values := _affordable(graph)):
        return []
    with intercept_runs(None):
        tensors = ValueReader(call.folder, values).read(call.feeds)
    fed = {value: TensorSample.of(stored.read()) for value, stored in call.feeds.items()}
    return op_results(
        graph, fed, {value: TensorSample.of(to_array(tensor)) for value, tensor in tensors.items()}
    )


def _affordable(graph: Graph) -> list[int]:
    """Return as many of the graph's values as can be read within the size limits."""
    chosen = []
    elements = 0
    for value in steady_values(graph)[:MAX_VALUES]:
        elements += math.prod(map(abs, graph.values[value].shape))
        if elements > MAX_ELEMENTS:
            break
        chosen.append(value)
    return chosen
