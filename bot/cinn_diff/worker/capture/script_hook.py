"""Runs inside a user's script: records its to_static calls, and halts it after the first steps."""

from __future__ import annotations

import functools
import gc
import inspect
import os
import sys
import time
import traceback
from collections import Counter
from pathlib import Path
from typing import Any, NoReturn

import paddle

from ...core.graphs.graph import Graph
from ...wire.capture_files import Call, ModelFacts, write_call, write_facts
from ...wire.script_protocol import FINISHED, PROBLEM, WANTS_GPUS, ScriptOrder
from .. import device
from ..exceptions import summarise

# With an optimizer, its steps are what counts. This bounds a script that makes one and never steps it.
MOST_CALLS_A_STEP = 100
# The runner ends a halted script at once; this is for when the runner itself has gone.
HALT_SECONDS = 3600


def install() -> None:
    order = ScriptOrder.from_environment()
    try:
        # Not on a GPU before the script says which: a launcher and its ranks choose their own.
        device.prepare("cpu") if order.device == "cpu" else device.require_supported()
    except Exception as problem:
        _give_up(order, problem)
    from paddle.jit.dy2static.pir_partial_program import PartialProgramLayer

    from ..containment import seed_everything
    from ..pir.tracing import tracing

    device.keep_temporary_files_together()
    # A script that seeds nothing would otherwise give each Paddle build other weights.
    seed_everything(order.seed + _rank())
    watcher = Watcher(order)
    tracing().decompose_gradients = order.decompose_gradients
    tracing().on_fallback = watcher.on_fallback
    tracing().watch_sot()
    PartialProgramLayer.HOOKED_RUN_IMPL = watcher.on_run
    watcher.watch_optimizers()
    if order.gpus:
        _launch_on_the_given_gpus(order)


def _launch_on_the_given_gpus(order: ScriptOrder) -> None:
    """`launch --gpus 0,1` names GPUs of its author's machine. Here it means any two that are free."""
    from paddle.distributed.launch.context.device import Device

    def select(_device: Any, devices: str = "") -> list[str]:
        count = len(devices.split(",")) if devices else order.gpus
        if count > order.gpus:
            (_folder(order) / WANTS_GPUS).write_text(str(count))
            os._exit(1)
        return [str(place) for place in range(count)]

    Device.get_selected_devices = select


class Watcher:
    def __init__(self, order: ScriptOrder) -> None:
        self.order = order
        self.optimizers: list[Any] = []
        self.facts = ModelFacts()
        # How many inner gradients had been decomposed when the last program was recorded, and in which.
        self.decomposed = 0
        self.with_decomposed_gradients: set[int] = set()
        self.stepping = False
        self.steps_of: Counter[int] = Counter()
        self.calls_at: Counter[object] = Counter()
        self.recorded_of: Counter[object] = Counter()
        self.compiled: list[tuple[Graph, Call]] = []

    @functools.cached_property
    def recorder(self) -> Any:
        from .recorder import Recorder

        # Made late, so that a rank forked from this process gets a folder of its own.
        rank = _rank() if int(os.environ.get("PADDLE_TRAINERS_NUM", "1")) > 1 else None
        return Recorder(_folder(self.order), Path(self.order.root), self.order.exported, rank)

    def on_run(self, run: Any, inputs: list[Any], weights: list[Any], attrs: Any) -> Any:
        partial = run.__self__
        site = (_callers(), tuple(weight.name for weight in weights))
        self.calls_at[site] += 1
        if self.calls_at[site] > self.order.steps * (MOST_CALLS_A_STEP if self.optimizers else 1):
            _halt(self.order)
        # SOT shares one program between layers of one shape, so the weights tell them apart.
        key = (id(partial), site[1])
        self.recorded_of[key] += 1
        if self.recorded_of[key] > self.order.steps:
            return run(inputs, weights, attrs)

        try:
            call = self.recorder.begin(partial, inputs, self.order.seed + self.recorder.calls)
            self._note_what_is_new(call, partial, [tensor.name for tensor in (*inputs, *weights)])
        except Exception as problem:
            _give_up(self.order, problem)
        outputs = self.recorder.run_for_reference(call, run, inputs, weights, attrs)
        if call.compiled:
            graph = self.recorder.graph(partial)
            call.recompiled = any(_should_serve(*earlier, graph, call) for earlier in self.compiled)
            self.compiled.append((graph, call))
        write_call(call)
        return outputs

    def on_fallback(self, reason: str) -> None:
        if reason not in (known := self.facts.fallbacks or []):
            self.facts.fallbacks = [*known, reason]
            write_facts(_folder(self.order), self.facts)

    def _note_what_is_new(self, call: Call, partial: Any, names: list[str]) -> None:
        from ..pir.tracing import tracing

        if call.compiled and tracing().decomposed > self.decomposed:
            self.decomposed = tracing().decomposed
            self.with_decomposed_gradients.add(id(partial))
        call.decomposed_gradients = id(partial) in self.with_decomposed_gradients
        if call.compiled and self.order.second_set:
            self.recorder.add_second_set(call, partial)
        known = set(self.facts.weights)
        if not self.compiled or (
            call.compiled and not known.issuperset(w.name for w in partial._params if not w.stop_gradient)
        ):
            self.facts.weights = sorted(known | self._model_weights())
        self.facts.reached = sorted({*self.facts.reached, *names}.intersection(self.facts.weights))
        write_facts(_folder(self.order), self.facts)

    def _model_weights(self) -> set[str]:
        """Those of the layers that were given to to_static or, when only functions were, the optimizers'."""
        from paddle.jit.dy2static.program_translator import StaticFunction, SymbolicStaticFunction

        layers = (it for it in gc.get_objects() if issubclass(type(it), paddle.nn.Layer))
        static = [it for it in layers if isinstance(inspect.getattr_static(it, "forward"), StaticFunction)]
        trained = paddle.utils.flatten(
            [list(getattr(it, "_parameter_list", None) or ()) for it in self.optimizers]
        )
        wrapped = [weight for layer in static for weight in layer.parameters()]
        # Inside a layer that is traced as a full graph, a weight that reached no graph was not used at all.
        if not wrapped or any(isinstance(it.forward, SymbolicStaticFunction) for it in static):
            self.facts.fallbacks = self.facts.fallbacks or []
        weights = wrapped or trained
        return {weight.name for weight in weights if isinstance(weight, paddle.Tensor)}

    def watch_optimizers(self) -> None:
        initialise = paddle.optimizer.Optimizer.__init__

        @functools.wraps(initialise)
        def initialise_and_watch(optimizer: Any, *args: Any, **kwargs: Any) -> None:
            initialise(optimizer, *args, **kwargs)
            self.optimizers.append(optimizer)

        paddle.optimizer.Optimizer.__init__ = initialise_and_watch
        for kind in (paddle.optimizer.Optimizer, *_subclasses(paddle.optimizer.Optimizer)):
            for name in ("step", "minimize"):
                if name in vars(kind):
                    setattr(kind, name, self._counted(vars(kind)[name]))

    def _counted(self, step: Any) -> Any:
        steps = self.steps_of

        @functools.wraps(step)
        def counted(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            # One of these methods may call another, or its parent's.
            if self.stepping:
                return step(optimizer, *args, **kwargs)
            self.stepping = True
            try:
                result = step(optimizer, *args, **kwargs)
            finally:
                self.stepping = False
            # Steps of an eager warm-up do not count.
            steps[id(optimizer)] += bool(self.compiled)
            if steps[id(optimizer)] >= self.order.steps:
                _halt(self.order)
            return result

        return counted


def _subclasses(kind: Any) -> set[Any]:
    return {below for child in kind.__subclasses__() for below in (child, *_subclasses(child))}


def _callers() -> tuple[tuple[str, int], ...]:
    """Where the script made the call. Paddle's own frames differ between a first call and a cached one."""
    frames = traceback.walk_stack(sys._getframe())
    inside = os.path.dirname(paddle.__file__)
    return tuple(
        (f.f_code.co_filename, line) for f, line in frames if not f.f_code.co_filename.startswith(inside)
    )


def _should_serve(old: Graph, old_call: Call, new: Graph, new_call: Call) -> bool:
    """True when an earlier program came from the same code and weights, and accepts the new call's shapes."""

    def origin(graph: Graph, call: Call) -> object:
        return {op.source for op in graph.ops}, {v.name for v in graph.values if v.parameter}, call.training

    def accepts(declared: list[int], shape: tuple[int, ...]) -> bool:
        return len(declared) == len(shape) and all(d in (-1, s) for d, s in zip(declared, shape, strict=True))

    given = [stored.shape for stored in new_call.inputs(new)]
    wanted = [
        old.values[v].shape for v in old_call.feeds if not (old.values[v].parameter or v in old.received)
    ]
    same = origin(old, old_call) == origin(new, new_call)
    return same and all(any(accepts(declared, shape) for shape in given) for declared in wanted)


def _rank() -> int:
    return int(os.environ.get("PADDLE_TRAINER_ID", "0"))


def _folder(order: ScriptOrder) -> Path:
    folder = Path(order.out) / f"rank-{_rank():04}-process-{os.getpid():08}"
    folder.mkdir(exist_ok=True)
    return folder


def _give_up(order: ScriptOrder, problem: Exception) -> NoReturn:
    """Leaves by os._exit, so that the script cannot catch it and carry on without this graph."""
    traceback.print_exception(problem)
    (_folder(order) / PROBLEM).write_text(summarise(problem))
    os._exit(1)


def _halt(order: ScriptOrder) -> NoReturn:
    """Waits rather than exits: a wrapper would go on to its next command, and other ranks may not be done."""
    (_folder(order) / FINISHED).write_text(os.environ.get("PADDLE_LOCAL_SIZE", "1"))
    time.sleep(HALT_SECONDS)
    os._exit(1)
