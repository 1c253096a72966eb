"""Chooses which of a script's program runs to record, and records them with the facts on its model."""

from __future__ import annotations

import functools
import gc
import inspect
import os
import sys
import traceback
from collections import Counter
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import paddle
from paddle.jit.dy2static.program_translator import StaticFunction, SymbolicStaticFunction

from ...core.graphs.graph import Graph
from ...wire.capture_files import Call, ModelFacts, write_call, write_facts
from ...wire.script_protocol import ScriptRequest, process_folder, rank, ranks
from ..pir.tracing import tracing
from ..replay.recorder import Recorder
from .script_clock import ScriptClock

# After its steps, a script may trace a new program on every call. This many of those are recorded.
MAX_LATE_PROGRAMS = 50


class ScriptRecorder:
    def __init__(self, request: ScriptRequest, clock: ScriptClock) -> None:
        self.request = request
        self.clock = clock
        self.facts = ModelFacts()
        self.compiled: list[tuple[Graph, Call]] = []
        # How many inner gradients had been decomposed at the last recorded program, and the ids of the
        # programs that hold such gradients.
        self.decomposed = 0
        self._with_decomposed_gradients: set[int] = set()
        self._calls_at: Counter[Hashable] = Counter()
        self._recorded_of: Counter[Hashable] = Counter()
        # The hash of each program's op names. The program is kept too, so that Python does not reuse its id.
        self._op_names: dict[int, tuple[Any, int]] = {}
        self._kinds: set[Hashable] = set()
        # Programs with new ops, and programs that differ only in their sizes, each have their own limit.
        self._late_programs: Counter[bool] = Counter()

    @functools.cached_property
    def recorder(self) -> Recorder:
        # The recorder is created late, so that a rank forked from this process gets its own folder.
        own_rank = rank() if ranks() > 1 else None
        return Recorder(
            process_folder(self.request), Path(self.request.root), self.request.exported, own_rank
        )

    def wants(self, partial: Any, weights: list[Any], is_training: bool) -> bool:
        """Count a run, and return whether to record it.

        `is_training` is true while the loss curve is recorded.
        """
        # SOT shares one program between layers of the same shape, so only the weights distinguish them.
        how = (tuple(weight.name for weight in weights), bool(partial.training and paddle.is_grad_enabled()))
        site = (callers(), how)
        self._calls_at[site] += 1
        self.clock.count_call(self._calls_at[site])
        if not self.request.captures:
            return False
        is_new_program = id(partial) not in self._op_names
        kind = (self._op_names_of(partial), how)
        is_new_kind = kind not in self._kinds
        self._kinds.add(kind)
        if self.clock.has_made_its_steps and self._calls_at[site] > self.request.steps:
            if not (is_new_kind or (is_new_program and is_training)):
                return False
            self._late_programs[is_new_kind] += 1
            return self._late_programs[is_new_kind] <= MAX_LATE_PROGRAMS
        self._recorded_of[id(partial), how] += 1
        return self._recorded_of[id(partial), how] <= self.request.steps

    def begin(self, partial: Any, inputs: list[Any], weights: list[Any]) -> Call:
        """Save the inputs and weights of a run that is about to start, and return its call."""
        call = self.recorder.begin(partial, inputs, self.request.seed + self.recorder.calls)
        if call.compiled and tracing().decomposed > self.decomposed:
            self.decomposed = tracing().decomposed
            self._with_decomposed_gradients.add(id(partial))
        call.decomposed_gradients = id(partial) in self._with_decomposed_gradients
        if call.compiled and self.request.second_set:
            self.recorder.add_second_set(call, partial)
        self._note_weights(call, partial, [tensor.name for tensor in (*inputs, *weights)])
        return call

    def finish(self, call: Call, partial: Any) -> None:
        """Write the call to disk, noting whether an earlier program should have been reused."""
        if call.compiled:
            graph = self.recorder.graph(partial)
            call.recompiled = any(_should_serve(*earlier, graph, call) for earlier in self.compiled)
            self.compiled.append((graph, call))
        write_call(call)

    def add_fallback(self, reason: str) -> None:
        """Record a reason why a part of the model ran eagerly, unless the reason is known."""
        if reason not in (known := self.facts.fallbacks or []):
            self.facts.fallbacks = [*known, reason]
            self.write_facts()

    def write_facts(self) -> None:
        write_facts(process_folder(self.request), self.facts)

    def _op_names_of(self, partial: Any) -> int:
        """Return a hash of the names of the program's ops."""
        if id(partial) not in self._op_names:
            ops = partial.origin_runnable_program.program.global_block().ops
            self._op_names[id(partial)] = (partial, hash(tuple(op.name() for op in ops)))
        return self._op_names[id(partial)][1]

    def _note_weights(self, call: Call, partial: Any, names: list[str]) -> None:
        """Update the facts with the model's weights, and with those that reached a program."""
        known = set(self.facts.weights)
        trained = (weight.name for weight in partial._params if not weight.stop_gradient)
        if not self.compiled or (call.compiled and not known.issuperset(trained)):
            self.facts.weights = sorted(known | self._model_weights())
        self.facts.reached = sorted({*self.facts.reached, *names}.intersection(self.facts.weights))
        self.write_facts()

    def _model_weights(self) -> set[str]:
        """Return the weights of the layers under to_static or, if there are none, of the optimizers."""
        layers = (held for held in gc.get_objects() if issubclass(type(held), paddle.nn.Layer))
        static = [
            layer for layer in layers if isinstance(inspect.getattr_static(layer, "forward"), StaticFunction)
        ]
        trained = paddle.utils.flatten(
            [list(getattr(optimizer, "_parameter_list", None) or ()) for optimizer in self.clock.optimizers]
        )
        wrapped = [weight for layer in static for weight in layer.parameters()]
        # Inside a layer that is traced as a full graph, a weight that reached no graph was not used at all.
        if not wrapped or any(isinstance(layer.forward, SymbolicStaticFunction) for layer in static):
            self.facts.fallbacks = self.facts.fallbacks or []
        return {weight.name for weight in wrapped or trained if isinstance(weight, paddle.Tensor)}


def callers() -> tuple[tuple[str, int], ...]:
    """Return the script's stack frames. Those of Paddle and cinn-diff are left out, as they vary by call."""
    machinery = (os.path.dirname(paddle.__file__), os.path.dirname(__file__), "<frozen")
    frames = traceback.walk_stack(sys._getframe())
    places = ((frame.f_code.co_filename, line) for frame, line in frames)
    return tuple(place for place in places if not place[0].startswith(machinery))


def _should_serve(old: Graph, old_call: Call, new: Graph, new_call: Call) -> bool:
    """Return whether an earlier program came from the same code and weights, and accepts the new shapes."""

    def origin(graph: Graph, call: Call) -> object:
        """Return the source lines, weight names and mode that a program came from."""
        return (
            {op.source for op in graph.ops},
            {value.name for value in graph.values if value.parameter},
            call.training,
        )

    def accepts(declared: list[int], shape: tuple[int, ...]) -> bool:
        """Return whether a shape fits a declared shape, in which -1 stands for any size."""
        return len(declared) == len(shape) and all(
            wanted in (-1, size) for wanted, size in zip(declared, shape, strict=True)
        )

    given = [stored.shape for stored in new_call.inputs(new)]
    wanted = [
        old.values[value].shape
        for value in old_call.feeds
        if not (old.values[value].parameter or value in old.received)
    ]
    same = origin(old, old_call) == origin(new, new_call)
    return same and all(any(accepts(declared, shape) for shape in given) for declared in wanted)
