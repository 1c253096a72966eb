"""Records what each collective of a graph gives this rank, so that a replay needs no other."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import paddle
from paddle.base.framework import flag_guard

from ...core.graphs.cut import live_piece
from ...wire.tensors import Stored
from ..pir.clone_ops import emit_received
from ..pir.programs import Body, load_program


class Collectives:
    """The graph with its collectives live, and their results as its outputs."""

    def __init__(self, folder: Path) -> None:
        self.source = source = load_program(folder)
        self.piece = replace(live_piece(source.graph, training=False), outputs=tuple(source.graph.received))
        specs = [
            paddle.static.InputSpec(value.shape, value.dtype, f"x{place}", stop_gradient=True)
            for place, value in enumerate(source.graph.values[it] for it in self.piece.inputs)
        ]
        body = Body(partial(emit_received, source, self.piece))
        self.layer = paddle.jit.to_static(body, backend=None, full_graph=True)
        self.program = self.layer.forward.get_concrete_program(specs, is_train=False)[1]
        self.program.training = False

    def received(self, feeds: Mapping[int, Stored]) -> dict[int, Any]:
        """Runs on copies of the inputs and weights, while the other ranks do the same."""
        generators = paddle.get_rng_state()
        # In program order, so that random ops draw as they do eagerly.
        with flag_guard("FLAGS_new_executor_sequential_run", True):
            results = self.program([[paddle.to_tensor(feeds[it].read()) for it in self.piece.inputs]])
        paddle.set_rng_state(generators)
        return dict(zip(self.piece.outputs, paddle.utils.flatten(results), strict=True))
