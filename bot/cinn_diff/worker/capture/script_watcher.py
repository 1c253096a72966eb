"""Follows a script's to_static calls and steps, records its programs, and halts the script."""

from __future__ import annotations

import functools
import os
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn
from unittest.mock import patch

import paddle
from paddle.distributed.communication.group import Group
from paddle.jit.dy2static.program_translator import ASTStaticFunction, SymbolicStaticFunction

from ...core.checks import not_applicable
from ...core.search.eager_difference import CALLS
from ...wire.capture_files import Call
from ...wire.script_protocol import (
    CALLING,
    FINISHED,
    HALTED,
    STEPS_MADE,
    ScriptRequest,
    give_up,
    marked,
    process_folder,
    ranks,
)
from ..arguments import returned_tensors
from ..exceptions import summarise
from ..pir.tracing import tracing
from ..replay.recorder import ProgramRun, intercept_runs
from ..training.backward_watch import watch_backward
from ..training.compiled_runs import PLAIN_TRACING
from ..training.training_watch import TrainingWatch
from .script_call import ScriptCall
from .script_clock import ScriptClock
from .script_comparer import ScriptComparer, trains
from .script_recorder import ScriptRecorder

# The runner kills a halted script at once. This limit is for when the runner itself has died.
HALT_SECONDS = 3600


class ScriptWatcher:
    def __init__(self, request: ScriptRequest) -> None:
        self.request = request
        self.training = (
            TrainingWatch(request.training, Path(request.root), request.seed) if request.training else None
        )
        self.clock = ScriptClock(request.steps, request.look_ahead, self._is_training, self._mark_finished)
        self.records = ScriptRecorder(request, self.clock)
        self.comparer = ScriptComparer(request, self.records, self.clock)
        self._performs = {kind: kind._perform_call for kind in (ASTStaticFunction, SymbolicStaticFunction)}
        # By layer: its first training call, or None once it has run in eval mode.
        self._only_trained: dict[int, ScriptCall | None] = {}
        self._is_in_call = False
        self._has_run_program = False
        # These describe the call that is being made.
        self._programs_run = 0
        self._recorded: list[Call] = []
        self._communicates = False
        self._programs_with_collectives: set[int] = set()

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Hook to_static calls, program runs, optimizer steps and backward during the block."""
        tracing().watch_sot()
        with (
            patch.object(tracing(), "decompose_gradients", self.request.decompose_gradients),
            patch.object(tracing(), "on_fallback", self._on_fallback),
            patch.dict(os.environ, PLAIN_TRACING),
            intercept_runs(self._on_run),
            self.clock.watching_optimizers(self._on_step),
            watch_backward(self._on_backward) if self.training else nullcontext(),
        ):
            self._watch_calls()
            try:
                yield
            finally:
                self._stop_watching_calls()

    def _stop_watching_calls(self) -> None:
        for kind, perform in self._performs.items():
            kind._perform_call = perform

    def _watch_calls(self) -> None:
        """Send every to_static call through `_on_call`."""

        def perform_call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
            self._halt_if_over()
            return self._on_call(function, args, kwargs)

        for kind in self._performs:
            kind._perform_call = perform_call

    @contextmanager
    def _inside_call(self) -> Iterator[None]:
        """Remove the hook during a call, since SOT would trace it in nested to_static calls."""
        self._stop_watching_calls()
        self._is_in_call = True
        self._programs_run = 0
        self._recorded = []
        self._communicates = False
        stepped: list[Any] = []
        self.clock.deferred = stepped
        try:
            yield
        finally:
            self.clock.deferred = None
            for optimizer in stepped:
                self._count_step(optimizer)
            self._is_in_call = False
            self._watch_calls()

    def _on_call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Make a to_static call for the script, and compare chosen calls with eager mode."""
        with self._inside_call():
            number = self.comparer.number_if_compared(function, args, kwargs)
            if not number:
                return function._perform_call(*args, **kwargs)
            with self.clock.paused(), marked(self.request, CALLING):
                call = self.comparer.guarded(function, lambda: ScriptCall(function, args, kwargs))
                with self._noting_collectives():
                    returned = function._perform_call(*args, **kwargs)
                self.records.facts.trains |= trains(function) and _has_gradient(returned)
                if not self._programs_run:
                    self._on_fallback(f"it ran {self.comparer.name(function)} eagerly")
                elif call:
                    call.note_result(returned)
                    self._note_mode(call)
                    calls = CALLS if number == 1 else 1
                    self.comparer.compare(call, calls, self._recorded, self._communicates)
                return returned

    def _on_run(self, run: ProgramRun) -> Any:
        """Run a program for the script and return its outputs. Record the run if wanted."""
        partial = run.partial
        if not self._is_in_call:
            self._halt_if_over()
            # A program that was loaded from an export has no Python to run.
            self.comparer.add_checks([not_applicable("eager", "no_eager_model")])
        self._programs_run += 1
        self._communicates |= id(partial) in self._programs_with_collectives
        self._has_run_program = True
        is_recorded = self.records.wants(partial, run.weights, self._is_training())
        if self.training:
            run = replace(run, execute=functools.partial(self.training.execute, run))
        if not is_recorded:
            return run.execute()
        try:
            call = self.records.begin(partial, run.inputs, run.weights)
        except Exception as problem:
            traceback.print_exception(problem)
            self._give_up(summarise(problem))
        call.step = self.training.step if self.training else None
        outputs = self.records.recorder.run_for_reference(call, run)
        self.records.finish(call, partial)
        self._recorded.append(call)
        self.comparer.require_comparison()
        if self.records.recorder.graph(partial).collectives:
            self._programs_with_collectives.add(id(partial))
            self._communicates = True
        return outputs

    def _give_up(self, problem: str) -> NoReturn:
        """Record why the capture failed, and end the process."""
        give_up(self.request, problem)

    def _on_step(self, optimizer: Any) -> None:
        """Count an optimizer's step, and halt the script if its time is over."""
        self._count_step(optimizer)
        self._halt_if_over()

    def _count_step(self, optimizer: Any) -> None:
        if self.training:
            self.training.end_step()
        # The steps of an eager warm-up do not count.
        if self._has_run_program:
            self.clock.count_step(optimizer)
        self._mark_step()

    def _mark_step(self) -> None:
        """Tell the runner that the script is still training, once it has made its checked steps."""
        if self.clock.has_made_its_steps:
            (process_folder(self.request) / STEPS_MADE).touch()

    def _on_backward(self, loss: float, factor: float) -> None:
        """Add the loss of the script's own backward pass to the loss curve."""
        if self.training and not self.comparer.is_comparing:
            self.training.note_backward(loss, factor)
            # A script with no optimizer updates its weights itself.
            if not self.clock.optimizers:
                self.training.end_step()
                self._mark_step()

    def _is_training(self) -> bool:
        """Return whether the loss curve still needs more steps."""
        if not self.training:
            return False
        # A run that captures nothing repeats a training, so its first step comes however long that takes.
        is_due = not self.request.captures and not self.training.step
        return is_due or self.training.is_following

    def _on_fallback(self, reason: str) -> None:
        """Record why code ran eagerly, unless a comparison with eager mode is in progress."""
        if not self.comparer.is_comparing:
            self.records.add_fallback(reason)

    @contextmanager
    def _noting_collectives(self) -> Iterator[None]:
        """Detect the collectives that SOT runs eagerly. Each of them asks its group for the backend."""
        original = Group.process_group

        def noted(group: Any) -> Any:
            """Note that the call communicates with other ranks, and return the group's backend."""
            self._communicates = True
            return original.fget(group)

        if ranks() > 1:
            Group.process_group = property(noted)
        try:
            yield
        finally:
            Group.process_group = original

    def _note_mode(self, call: ScriptCall) -> None:
        """Keep a layer's first training call, until the script calls the layer in eval mode."""
        layer = call.function.class_instance
        if not isinstance(layer, paddle.nn.Layer) or self._communicates:
            return
        if layer.training:
            self._only_trained.setdefault(id(call.function), call)
        else:
            self._only_trained[id(call.function)] = None

    def _halt_if_over(self) -> None:
        """Check the trained layers in eval mode and wait to be killed, if the time is over."""
        if self.clock.is_over:
            self._evaluate_trained_layers()
            _halt(self.request)

    def _evaluate_trained_layers(self) -> None:
        """Call in eval mode each layer that the script only trained, with its first weights and inputs."""
        for call in filter(None, list(self._only_trained.values())):
            # A model may need other inputs in eval mode, so an exception here is not a fault.
            with suppress(Exception), paddle.no_grad():
                args, kwargs = call.rewind()
                call.function.class_instance.eval()
                self._on_call(call.function, args, kwargs)

    def _mark_finished(self) -> None:
        """Write the file that tells the runner that this process has made its steps."""
        (process_folder(self.request) / FINISHED).write_text(os.environ.get("PADDLE_LOCAL_SIZE", "1"))


def _has_gradient(returned: Any) -> bool:
    """Return whether backward can start from any returned tensor."""
    return any(not tensor.stop_gradient for _, tensor in returned_tensors(returned))


def _halt(request: ScriptRequest) -> NoReturn:
    """Wait to be killed.

    After an exit, a wrapper would run its next command, and other ranks might be cut off.
    """
    (process_folder(request) / HALTED).touch()
    time.sleep(HALT_SECONDS)
    os._exit(1)
