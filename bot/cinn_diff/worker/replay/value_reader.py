"""Reads values from inside a captured program, such as what its collectives give this rank."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import paddle
from paddle.base.framework import flag_guard

from ...core.graphs.subgraphs import live_subgraph
from ...wire.tensors import Stored
from ..pir.clone_ops import emit_received
from ..pir.programs import Body, load_program


class ValueReader:
    """Runs a graph with its real collectives and random ops, and returns some of its intermediate values."""

    def __init__(self, folder: Path, values: Sequence[int]) -> None:
        self.source = source = load_program(folder)
        self.subgraph = replace(live_subgraph(source.graph, training=False), outputs=tuple(values))
        specs = [
            paddle.static.InputSpec(value.shape, value.dtype, f"x{place}", stop_gradient=True)
            for place, value in enumerate(source.graph.values[fed] for fed in self.subgraph.inputs)
        ]
        body = Body(partial(emit_received, source, self.subgraph))
        self.layer = paddle.jit.to_static(body, backend=None, full_graph=True)
        self.program = self.layer.forward.get_concrete_program(specs, is_train=False)[1]
        self.program.training = False

    def read(self, feeds: Mapping[int, Stored]) -> dict[int, Any]:
        """Run on copies of the inputs and weights. With collectives, the other ranks must do the same."""
        generators = paddle.get_rng_state()
        # In program order, so that random ops draw as they do eagerly.
        with flag_guard("FLAGS_new_executor_sequential_run", True):
            results = self.program([[paddle.to_tensor(feeds[fed].read()) for fed in self.subgraph.inputs]])
        paddle.set_rng_state(generators)
        return dict(zip(self.subgraph.outputs, paddle.utils.flatten(results), strict=True))
