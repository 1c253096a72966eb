"""Compares one to_static call of a running script with eager mode, and leaves the script unchanged.

The script's model cannot be built again. So the two sides use it alternately, each with its own snapshot of
the model's state.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import paddle
from paddle.jit.dy2static.program_translator import SymbolicStaticFunction

from ...core.checks import Check, not_applicable
from ...core.compare.difference import Difference
from ...wire.capture_files import Call
from ...wire.capture_request import Capture
from ..eager.caller import Arguments, Caller
from ..eager.inputs import Inputs
from ..eager.live_check import EagerCheck, NoEagerModel
from ..eager.live_model import LiveModel
from ..eager.snapshot import Snapshot
from ..replay.recorder import intercept_runs
from ..sources.model import Model
from ..tensors import to_array
from .eager_findings import checks_of, locate


@dataclass(frozen=True)
class CallOutcome:
    has_evidence: bool = False
    difference: Difference | None = None
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class ScriptCall:
    """One to_static call of a script. Create it just before the call, so that it saves the starting state."""

    def __init__(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.function = function
        self.arguments: Arguments = (list(args), dict(kwargs))
        self.is_full_graph = not isinstance(function, SymbolicStaticFunction)
        self._given = [leaf for leaf in paddle.utils.flatten(self.arguments) if self._is_input(leaf)]
        marks = [getattr(tensor, "stop_gradient", True) for tensor in self._given]
        self._inputs = Inputs.like(self._given, [np.array(to_array(tensor)) for tensor in self._given], marks)
        self._before = self._snapshot(None)
        self._states: WeakKeyDictionary[Caller, Snapshot] = WeakKeyDictionary()
        self._current: Caller | None = None
        # The leaves that the script's own call returned, and the places at which eager mode has a number.
        self._returned: list[Any] = []
        self._number_places: set[int] = set()

    def note_result(self, returned: Any) -> None:
        """Keep what the script's own call returned, for `with_numbers_as_tensors`."""
        self._returned = paddle.utils.flatten(returned)

    def with_numbers_as_tensors(self, returned: Any) -> Any:
        """Return a trial's result with a constant tensor wherever to_static turns a number into a tensor.

        `Tensor.item()` gives a Python number in eager mode, and a tensor in a full graph.
        """
        leaves = paddle.utils.flatten(returned)
        if len(leaves) != len(self._returned):
            return returned
        for place, (leaf, own) in enumerate(zip(leaves, self._returned, strict=True)):
            if isinstance(leaf, int | float) and isinstance(own, paddle.Tensor) and not own.shape:
                self._number_places.add(place)
                leaves[place] = paddle.full([], leaf, own.dtype)
            elif isinstance(leaf, paddle.Tensor) and place in self._number_places:
                leaves[place] = leaf.detach()
        return paddle.utils.pack_sequence_as(returned, leaves) if self._number_places else returned

    def compare(self, request: Capture, calls: int, recorded: Sequence[Call]) -> CallOutcome:
        """Make the call again on both sides. This comes after the script's own call has returned."""
        with self._put_back_afterwards(), intercept_runs(None):
            check = EagerCheck(request, lambda: _BorrowedCaller(self), self._inputs, calls=calls)
            try:
                check.start()
            except NoEagerModel as problem:
                note = (
                    f"{self.function.__name__}: {problem}, so that call was not checked against eager mode."
                )
                return CallOutcome(checks=[not_applicable("eager", "no_eager_model")], notes=[note])
            check.finish_first()
            found = check.compare(LiveModel(request, check.fresh(), self._inputs, is_static=True))
            if found and found.call == 1 and self.is_full_graph:
                changes = check.fresh().changed_types()
                causes = [f"to_static passes the argument {change}." for change in changes[:1]]
                found = replace(found, causes=causes)
            if found := locate(check, found, recorded):
                return CallOutcome(True, found)
            return CallOutcome(check.has_evidence, None, checks_of(check, recorded), check.notes)

    def rewind(self) -> Arguments:
        """Put the model back as it was before the call, and return the call's arguments."""
        self._before.restore()
        return self.fill(self._inputs.made().arguments)

    def fill(self, tensors: Sequence[Any]) -> Arguments:
        """Return the call's arguments with their input tensors replaced by `tensors`."""
        given = iter(tensors)
        filled: Arguments = paddle.utils.map_structure(
            lambda leaf: next(given) if self._is_input(leaf) else leaf, self.arguments
        )
        return filled

    def hand_to(self, caller: Caller) -> None:
        """Give the model the state in which the side `caller` last left it."""
        if caller is self._current:
            return
        if self._current is not None:
            self._states[self._current] = self._snapshot(self._before)
        self._current = caller
        if caller in self._states:
            self._states.pop(caller).restore()
        else:
            self._before.restore_for_trial()

    def _is_input(self, leaf: Any) -> bool:
        """Return whether to_static treats this argument as a tensor. SOT does not convert NumPy arrays."""
        return isinstance(leaf, paddle.Tensor) or (self.is_full_graph and isinstance(leaf, np.ndarray))

    def _snapshot(self, earlier: Snapshot | None) -> Snapshot:
        """Save the state that the function and its arguments reach, except the input tensors."""
        # Each trial gets copies of the inputs. A weight that is passed as an input is the model's as well.
        inputs = [given for given in self._given if not getattr(given, "persistable", False)]
        return Snapshot([self.function, self.arguments], inputs, earlier)

    @contextmanager
    def _put_back_afterwards(self) -> Iterator[None]:
        """Restore the script's state and SOT's cache when the block ends."""
        after = self._snapshot(self._before)
        compiled = Snapshot([] if self.is_full_graph else [_sot_cache()])
        try:
            yield
        finally:
            self._current = None
            self._states.clear()
            # The script's call may have dropped an object that the trials then changed.
            self._before.restore()
            compiled.restore()
            after.restore()


class _BorrowedCaller(Caller):
    is_borrowed = True

    def __init__(self, call: ScriptCall) -> None:
        super().__init__(Model(call.function, []), call.arguments)
        self._call = call
        self.resume()

    @property
    def owner(self) -> Any:
        layer = self.model.class_instance
        return self.model if layer is None else layer

    def resume(self) -> None:
        """Give the shared model the state in which this side last left the model."""
        self._call.hand_to(self)

    def seed(self, seed: int) -> None:
        """Do not seed the generators.

        With the script's own generators, a constant that the model draws once is equal on both sides.
        """

    def fill(self, tensors: list[Any]) -> Arguments:
        return self._call.fill(tensors)

    def flatten(self, returned: Any) -> list[Any]:
        tensors: list[Any] = super().flatten(self._call.with_numbers_as_tensors(returned))
        return tensors


def _sot_cache() -> dict[str, Any]:
    """Return SOT's cache of compiled code and its counters, which determine the script's later graphs."""
    from paddle.jit.sot.opcode_translator.executor.executor_cache import OpcodeExecutorCache

    state: dict[str, Any] = vars(OpcodeExecutorCache())
    return state
