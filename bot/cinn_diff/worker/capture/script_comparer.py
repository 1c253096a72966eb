"""Chooses which of a script's to_static calls to compare with eager mode, and records what they show."""

from __future__ import annotations

import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import paddle

from ...core.checks import Check, not_applicable, unresolved
from ...wire.capture_files import Call
from ...wire.capture_request import Capture
from ...wire.script_protocol import COMPARING, ScriptRequest, marked, ranks
from ..exceptions import summarise
from ..pir.describe_program import model_file
from ..pir.tracing import tracing
from .eager_findings import ONLY_NANS
from .script_call import CallOutcome, ScriptCall
from .script_clock import ScriptClock
from .script_recorder import ScriptRecorder, callers

# For each calling line, this many different argument signatures are compared, in addition to the calls that
# are chosen by their number.
MAX_SIGNATURES = 8
NOTHING_YET = not_applicable("eager", "nothing_to_check")
NOT_COMPARED = unresolved(
    "eager",
    "None of the script's to_static calls returned, so none was compared with eager mode. See its log.",
)


class ScriptComparer:
    def __init__(self, request: ScriptRequest, records: ScriptRecorder, clock: ScriptClock) -> None:
        self.request = request
        self.records = records
        self.clock = clock
        self.is_comparing = False
        self._calls_at: Counter[Hashable] = Counter()
        self._signatures: dict[Hashable, set[str]] = defaultdict(set)
        records.facts.checks = [NOTHING_YET]

    def number_if_compared(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> int | None:
        """Count a call, and return its number among the calls of its line if it should be compared.

        The first calls are compared, then those whose number is a power of two, and those with new arguments.
        """
        if not self.request.captures:
            return None
        site = (callers(), function._dygraph_function, id(function.class_instance), trains(function))
        self._calls_at[site] += 1
        number = self._calls_at[site]
        signatures = self._signatures[site]
        is_new = False
        if len(signatures) < MAX_SIGNATURES:
            signature = _signature([list(args), kwargs])
            is_new = signature not in signatures
            signatures.add(signature)
        return number if is_new or number <= self.request.steps or number.bit_count() == 1 else None

    def compare(self, call: ScriptCall, calls: int, recorded: Sequence[Call], communicates: bool) -> None:
        """Compare a call with eager mode `calls` times, unless a difference is already known."""
        facts = self.records.facts
        if facts.differences or not self.request.compare:
            return
        request = self._capture_request(call, communicates)
        self.is_comparing = True
        # The steps that a trial makes are not the script's.
        self.clock.deferred = []
        try:
            with marked(self.request, COMPARING):
                outcome = self.guarded(call.function, lambda: call.compare(request, calls, recorded))
                self._keep(outcome or CallOutcome(), call.function)
        finally:
            self.is_comparing = False
            self.records.decomposed = tracing().decomposed

    def _capture_request(self, call: ScriptCall, communicates: bool) -> Capture:
        """Return the settings for comparing this call with eager mode."""
        request = self.request
        tracer = paddle.base.framework._dygraph_tracer()
        is_mixed = tracer._amp_level != paddle.base.core.AmpLevel.O0
        return Capture(
            loader="",
            target="",
            out=request.out,
            root=request.root,
            training=request.may_train and trains(call.function),
            seed=request.seed,
            full_graph=call.is_full_graph,
            second_set=request.second_set,
            # Ranks that communicate must all make the same trials. Other ranks may make different calls.
            world_size=ranks() if communicates else 1,
            rules=request.rules.in_half(tracer._amp_dtype) if is_mixed else request.rules,
        )

    def guarded(self, function: Any, action: Callable[[], Any]) -> Any:
        """Return the result of `action`.

        If it raises, record an unresolved check and hide it from the script.
        """
        try:
            return action()
        except Exception as problem:
            traceback.print_exception(problem)
            reason = f"{self.name(function)} could not be compared with eager mode: {summarise(problem)}"
            self.add_checks([unresolved("eager", reason)])
            return None

    def _keep(self, outcome: CallOutcome, function: Any) -> None:
        """Add the outcome of a comparison to the model's facts, and write them to disk."""
        facts = self.records.facts
        facts.checked_eagerly |= outcome.has_evidence
        facts.checks = [check for check in facts.checks if check != NOT_COMPARED]
        if found := outcome.difference:
            facts.differences = [replace(found, function=self.name(function))]
        facts.notes += [note for note in outcome.notes if note not in facts.notes]
        self.add_checks(outcome.checks)
        if facts.checked_eagerly:
            # A call that gave only NaNs matched eager mode, and other calls gave real numbers to compare.
            facts.checks = [check for check in facts.checks if check.reason != ONLY_NANS]
        self.records.write_facts()

    def require_comparison(self) -> None:
        """Leave the eager check unresolved until a call is compared, now that a program is recorded."""
        if NOTHING_YET in self.records.facts.checks:
            self.add_checks([NOT_COMPARED])

    def add_checks(self, checks: Sequence[Check]) -> None:
        """Add new checks to the model's facts, in place of the initial "nothing to check"."""
        facts = self.records.facts
        if new := [check for check in checks if check not in facts.checks]:
            facts.checks = [*(check for check in facts.checks if check != NOTHING_YET), *new]
            self.records.write_facts()

    def name(self, function: Any) -> str:
        """Return a to_static function's name, with its file and line if they are known."""
        code = getattr(function._dygraph_function, "__code__", None)
        name = str(getattr(function._dygraph_function, "__qualname__", function._dygraph_function))
        file = code and model_file(code.co_filename, Path(self.request.root).resolve())
        return f"{name} ({file}:{code.co_firstlineno})" if code and file else name


def trains(function: Any) -> bool:
    """Return whether a to_static function is in training mode with gradients enabled."""
    return bool(function._is_train_mode() and paddle.is_grad_enabled())


def _signature(arguments: Any) -> str:
    """Return a description of the arguments by which to_static chooses its program."""

    def described(leaf: Any) -> object:
        """Return a tensor's shape, dtype and stop_gradient, a plain value, or else the type."""
        if isinstance(leaf, paddle.Tensor):
            return leaf.shape, leaf.dtype, leaf.stop_gradient
        return leaf if isinstance(leaf, int | float | str) else type(leaf)

    return repr([described(leaf) for leaf in paddle.utils.flatten(arguments)])
