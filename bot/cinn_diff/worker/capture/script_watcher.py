"""Follows a script's to_static calls: records their programs, compares them with eager mode, and halts it."""

from __future__ import annotations

import functools
import os
import time
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn
from unittest.mock import patch

import paddle
from paddle.distributed.communication.group import Group
from paddle.jit.dy2static.program_translator import ASTStaticFunction, SymbolicStaticFunction

from ...core.checks import Check, not_applicable, unresolved
from ...core.search.eager_difference import CALLS
from ...wire.capture_files import Call
from ...wire.capture_request import Capture
from ...wire.script_protocol import (
    CALLING,
    COMPARING,
    FINISHED,
    HALTED,
    STEPS_MADE,
    ScriptRequest,
    give_up,
    process_folder,
    ranks,
)
from ..arguments import returned_tensors
from ..exceptions import summarise
from ..pir.describe_program import model_file
from ..pir.tracing import tracing
from ..replay.recorder import ProgramRun, intercept_runs
from ..training.backward_watch import watch_backward
from ..training.compiled_runs import PLAIN_TRACING
from ..training.training_watch import TrainingWatch
from .eager_findings import ONLY_NANS
from .script_call import CallOutcome, ScriptCall
from .script_clock import ScriptClock
from .script_recorder import ScriptRecorder, callers

# For each calling line, this many different argument signatures are compared, in addition to the calls that
# are chosen by their number.
MAX_SIGNATURES = 8
# The runner kills a halted script at once. This limit is for when the runner itself has died.
HALT_SECONDS = 3600
NOTHING_YET = not_applicable("eager", "nothing_to_check")
NOT_COMPARED = unresolved(
    "eager",
    "None of the script's to_static calls returned, so none was compared with eager mode. See its log.",
)


class ScriptWatcher:
    def __init__(self, request: ScriptRequest) -> None:
        self.request = request
        self.training = (
            TrainingWatch(request.training, Path(request.root), request.seed) if request.training else None
        )
        self.clock = ScriptClock(request.steps, request.look_ahead, self._is_training, self._mark_finished)
        self.records = ScriptRecorder(request, self.clock)
        self.records.facts.checks = [NOTHING_YET]
        self._performs = {kind: kind._perform_call for kind in (ASTStaticFunction, SymbolicStaticFunction)}
        self._calls_at: Counter[Hashable] = Counter()
        self._signatures: dict[Hashable, set[str]] = defaultdict(set)
        # By layer: its first training call, or None once it has run in eval mode.
        self._only_trained: dict[int, ScriptCall | None] = {}
        self._is_in_call = False
        self._is_in_trial = False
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
            number = self._number_if_compared(function, args, kwargs) if self.request.captures else None
            if not number:
                return function._perform_call(*args, **kwargs)
            with self.clock.paused(), self._marked(CALLING):
                call = self._guarded(function, lambda: ScriptCall(function, args, kwargs))
                with self._noting_collectives():
                    returned = function._perform_call(*args, **kwargs)
                self.records.facts.trains |= _trains(function) and _has_gradient(returned)
                if not self._programs_run:
                    self._on_fallback(f"it ran {self._name(function)} eagerly")
                elif call:
                    call.note_result(returned)
                    self._note_mode(call)
                    self._compare(call, CALLS if number == 1 else 1)
                return returned

    def _number_if_compared(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> int | None:
        """Count a call, and return its number among the calls of its line if it should be compared.

        The first calls are compared, then those whose number is a power of two, and those with new arguments.
        """
        site = (callers(), function._dygraph_function, id(function.class_instance), _trains(function))
        self._calls_at[site] += 1
        number = self._calls_at[site]
        signatures = self._signatures[site]
        is_new = False
        if len(signatures) < MAX_SIGNATURES:
            signature = _signature([list(args), kwargs])
            is_new = signature not in signatures
            signatures.add(signature)
        return number if is_new or number <= self.request.steps or number.bit_count() == 1 else None

    def _on_run(self, run: ProgramRun) -> Any:
        """Run a program for the script and return its outputs. Record the run if wanted."""
        partial = run.partial
        if not self._is_in_call:
            self._halt_if_over()
            # A program that was loaded from an export has no Python to run.
            self.add_checks([not_applicable("eager", "no_eager_model")])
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
        if NOTHING_YET in self.records.facts.checks:
            self.add_checks([NOT_COMPARED])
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
        if self.request.captures and self.clock.has_made_its_steps:
            (process_folder(self.request) / STEPS_MADE).touch()

    def _on_backward(self, loss: float, factor: float) -> None:
        """Add the loss of the script's own backward pass to the loss curve."""
        if self.training and not self._is_in_trial:
            self.training.note_backward(loss, factor)
            # A script with no optimizer updates its weights itself.
            if not self.clock.optimizers:
                self.training.end_step()

    def _is_training(self) -> bool:
        """Return whether the loss curve still needs more steps."""
        if not self.training:
            return False
        # A run that captures nothing repeats a training, so its first step comes however long that takes.
        is_due = not self.request.captures and not self.training.step
        return is_due or self.training.is_following

    def _on_fallback(self, reason: str) -> None:
        """Record why code ran eagerly, unless a comparison with eager mode is in progress."""
        if not self._is_in_trial:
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

    def _compare(self, call: ScriptCall, calls: int) -> None:
        """Compare a call with eager mode `calls` times, unless a difference is already known."""
        facts = self.records.facts
        if facts.differences or not self.request.compare:
            return
        request = self._capture_request(call)
        self._is_in_trial = True
        # The steps that a trial makes are not the script's.
        self.clock.deferred = []
        try:
            with self._marked(COMPARING):
                outcome = self._guarded(call.function, lambda: call.compare(request, calls, self._recorded))
                self._keep(outcome or CallOutcome(), call.function)
        finally:
            self._is_in_trial = False
            self.records.decomposed = tracing().decomposed

    def _capture_request(self, call: ScriptCall) -> Capture:
        """Return the settings for comparing this call with eager mode."""
        request = self.request
        tracer = paddle.base.framework._dygraph_tracer()
        is_mixed = tracer._amp_level != paddle.base.core.AmpLevel.O0
        return Capture(
            loader="",
            target="",
            out=request.out,
            root=request.root,
            training=request.may_train and _trains(call.function),
            seed=request.seed,
            full_graph=call.is_full_graph,
            second_set=request.second_set,
            # Ranks that communicate must all make the same trials. Other ranks may make different calls.
            world_size=ranks() if self._communicates else 1,
            rules=request.rules.in_half(tracer._amp_dtype) if is_mixed else request.rules,
        )

    def _guarded(self, function: Any, action: Callable[[], Any]) -> Any:
        """Return the result of `action`.

        If it raises, record an unresolved check and hide it from the script.
        """
        try:
            return action()
        except Exception as problem:
            traceback.print_exception(problem)
            reason = f"{self._name(function)} could not be compared with eager mode: {summarise(problem)}"
            self.add_checks([unresolved("eager", reason)])
            return None

    def _keep(self, outcome: CallOutcome, function: Any) -> None:
        """Add the outcome of a comparison to the model's facts, and write them to disk."""
        facts = self.records.facts
        facts.checked_eagerly |= outcome.has_evidence
        facts.checks = [check for check in facts.checks if check != NOT_COMPARED]
        if found := outcome.difference:
            facts.differences = [replace(found, function=self._name(function))]
        facts.notes += [note for note in outcome.notes if note not in facts.notes]
        self.add_checks(outcome.checks)
        if facts.checked_eagerly:
            # A call that gave only NaNs matched eager mode, and other calls gave real numbers to compare.
            facts.checks = [check for check in facts.checks if check.reason != ONLY_NANS]
        self.records.write_facts()

    def add_checks(self, checks: Sequence[Check]) -> None:
        """Add new checks to the model's facts, in place of the initial "nothing to check"."""
        facts = self.records.facts
        if new := [check for check in checks if check not in facts.checks]:
            facts.checks = [*(check for check in facts.checks if check != NOTHING_YET), *new]
            self.records.write_facts()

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

    @contextmanager
    def _marked(self, name: str) -> Iterator[None]:
        """Keep a marker file of this name in the process's folder during the block."""
        marker = process_folder(self.request) / name
        marker.touch()
        try:
            yield
        finally:
            marker.unlink(missing_ok=True)

    def _name(self, function: Any) -> str:
        """Return a to_static function's name, with its file and line if they are known."""
        code = getattr(function._dygraph_function, "__code__", None)
        name = str(getattr(function._dygraph_function, "__qualname__", function._dygraph_function))
        file = code and model_file(code.co_filename, Path(self.request.root).resolve())
        return f"{name} ({file}:{code.co_firstlineno})" if code and file else name


def _trains(function: Any) -> bool:
    """Return whether a to_static function is in training mode with gradients enabled."""
    return bool(function._is_train_mode() and paddle.is_grad_enabled())


def _has_gradient(returned: Any) -> bool:
    """Return whether backward can start from any returned tensor."""
    return any(not tensor.stop_gradient for _, tensor in returned_tensors(returned))


def _signature(arguments: Any) -> str:
    """Return a description of the arguments by which to_static chooses its program."""

    def described(leaf: Any) -> object:
        """Return a tensor's shape, dtype and stop_gradient, a plain value, or else the type."""
        if isinstance(leaf, paddle.Tensor):
            return leaf.shape, leaf.dtype, leaf.stop_gradient
        return leaf if isinstance(leaf, int | float | str) else type(leaf)

    return repr([described(leaf) for leaf in paddle.utils.flatten(arguments)])


def _halt(request: ScriptRequest) -> NoReturn:
    """Wait to be killed.

    After an exit, a wrapper would run its next command, and other ranks might be cut off.
    """
    (process_folder(request) / HALTED).touch()
    time.sleep(HALT_SECONDS)
    os._exit(1)
