"""Compares a live model under to_static with one of its own in eager mode, over several calls.

to_static is part of the compiler, and both sides of a row share it. Eager mode has no ops to slice, so a
difference is located by trying sublayers on the inputs that they get.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import paddle

from ...core.arrays import Array
from ...core.judge.agreement import agreement_of, comparisons_of
from ...core.judge.noise import NoiseSource
from ...core.judge.runs import Jitter
from ...core.results import Mismatch
from ...core.search.eager_difference import CALLS, Difference, crashed
from ...wire.capture_request import Capture
from ..arguments import tensors_in, with_tensors
from ..exceptions import as_failure
from ..pir.describe_program import raising_line
from ..pir.tracing import under_sot
from ..sources.model import Model
from ..tensors import to_array
from .inputs import Inputs
from .live_model import Arguments, Caller, LiveModel, Ran
from .ranks import any_rank

# State that comes from the first call's data shows only on other data.
CALL_ON_OTHER_DATA = 2


class NotComparable(Exception):
    """Eager mode gives nothing to compare with. The message says why."""


@dataclass
class EagerCheck:
    """For one model on one set of inputs. Eager mode runs first, and on a model that nothing has traced."""

    request: Capture
    fresh: Callable[[], Caller]
    inputs: Inputs
    # Surrounds each call under to_static, which may end the process.
    watch: Callable[[int], AbstractContextManager[object]] = lambda call: nullcontext()
    # As in LiveModel.backward.
    keys: Sequence[int] | None = None
    # False when its program is known to have no random op.
    may_draw: bool = True

    def __post_init__(self) -> None:
        self.notes: list[str] = []
        self._other_data = self.request.second_set
        self._differentiates = True
        self.eager = self._new_eager()
        self.first: Ran | None = None

    def start(self) -> None:
        """The first eager call, up to its outputs."""
        with self._eagerly():
            self.first = self.eager.forward()

    def finish_first(self) -> Ran:
        """Its backward is apart, since a traced program must say what the keys are."""
        assert self.first
        try:
            with self._eagerly():
                return self.eager.backward(self.first, self.keys)
        except NotComparable as problem:
            self._differentiates = False
            self.notes.append(
                f"Its backward cannot run eagerly ({type(problem.__cause__).__name__}), "
                "so to_static's gradients were not checked against eager mode."
            )
            return self.first

    def compare(self, static: LiveModel) -> Difference | None:
        """Comes after `finish_first`."""
        assert self.first
        expected, self.first = self.first, None
        for number in range(1, CALLS + 1):
            try:
                expected = expected if number == 1 else self._next_eager_call()
            except NotComparable as problem:
                self.notes.append(f"{problem} on call {number}, so only the calls before it were compared.")
                return None
            found = self._compare_call(static, expected, number)
            if self._on_any_rank(found is not None):
                state = self.eager.changed_attributes() if number > 1 else []
                return found and replace(found, call=number, attributes=state)
        return None

    def explain(self, static: LiveModel) -> Difference | None:
        """As `compare`, with the sublayer in which it starts."""
        found = self.compare(static)
        if (found and found.message) or not self._on_any_rank(found is not None):
            return found
        caller = self.fresh()
        path = "/".join([type(caller.model).__name__, *self._first_to_differ(caller)])
        return found and replace(found, layer=path)

    def under_to_static(self, caller: Caller) -> LiveModel:
        """For a model that nothing has traced yet."""
        static = LiveModel(self.request, caller, self.inputs, caller)
        if self.request.full_graph:
            caller.model = paddle.jit.to_static(caller.model, backend=None, full_graph=True)
        else:
            caller.model = under_sot(caller.model)
        return static.in_data_parallel()

    def idle_sublayers(self) -> set[str]:
        """Those that could be called and are not, such as a head for another task."""
        called = self._sublayer_calls(caller := self.fresh())
        return {
            name
            for name, it in _sublayers(caller).items()
            if name not in called and type(it).forward is not paddle.nn.Layer.forward
        }

    def _new_eager(self) -> LiveModel:
        return LiveModel(self.request, self.fresh(), self.inputs).in_data_parallel()

    def _call(self, model: LiveModel) -> Ran:
        ran = model.forward(self._other_data and model.calls + 1 == CALL_ON_OTHER_DATA)
        return model.backward(ran, self.keys) if self._differentiates else ran

    def _next_eager_call(self) -> Ran:
        try:
            with self._eagerly():
                return self._call(self.eager)
        except NotComparable:
            if not (self._other_data and self.eager.calls == CALL_ON_OTHER_DATA):
                raise
        # Made-up data may be outside what the model takes.
        self._other_data, self.eager = False, self._new_eager()
        with self._eagerly():
            return [self._call(self.eager) for _ in range(CALL_ON_OTHER_DATA)][-1]

    @contextmanager
    def _eagerly(self) -> Iterator[None]:
        try:
            yield
        except Exception as problem:
            if not self._may_go_on_after(problem):
                raise
            raise NotComparable(f"It cannot run eagerly ({type(problem).__name__})") from problem

    def _may_go_on_after(self, problem: Exception) -> bool:
        """Not after the machine's own trouble, nor when other ranks may be waiting in a collective."""
        return self.request.world_size == 1 and as_failure(problem).blames_pipeline

    def _on_any_rank(self, holds: bool) -> bool:
        return any_rank(holds) if self.request.world_size > 1 else holds

    def _compare_call(self, static: LiveModel, eager: Ran, number: int) -> Difference | None:
        try:
            with self.watch(number):
                ran = self._call(static)
        except Exception as problem:
            if not self._may_go_on_after(problem):
                raise
            return raised(problem, self.request)
        # A buffer that forward makes is, under to_static, a part of the program.
        shared = eager.state.keys() & ran.state.keys()
        expected, actual = (_tensors(it, shared) for it in (eager, ran))
        gradients = {*eager.named_gradients, *ran.named_gradients}
        rules = replace(self.request.rules, by_element=False)
        found = comparisons_of(expected, actual, gradients, rules)
        if not self._on_any_rank(any(it.mismatch for it in found)):
            return None

        # Some ops draw from a generator that no seed reaches.
        again = _tensors(self._rerun(number, None), shared) if self.may_draw else expected
        varies = any(it.mismatch for it in comparisons_of(expected, again, gradients, rules))
        if self._on_any_rank(ran.next_draw != eager.next_draw or varies):
            raise NotComparable("Its random ops draw other numbers in eager mode")
        mismatches = self._beyond_noise(found, expected, actual, gradients, number)
        for mismatch in mismatches[:1]:
            error = next(it.max_abs_error for it in found if it.tensor == mismatch.tensor)
            return Difference(mismatch, error, mismatch.tensor in gradients)
        return None

    def _beyond_noise(
        self,
        found: list[Any],
        expected: dict[str, Array],
        actual: dict[str, Array],
        gradients: set[str],
        number: int,
    ) -> list[Mismatch]:
        def rerun(jitter: Jitter | None) -> dict[str, Array]:
            self._on_any_rank(True)
            return self._rerun(number, jitter).tensors

        # Eager mode shows no ops, so any gradient may be a long sum.
        rules = replace(self.request.rules, by_element=False)
        source = NoiseSource(rerun, gradients, gradients, rules.coarse, inputs=self.inputs.storages.values)
        agreement = agreement_of(found, expected, actual, gradients, lambda: source, rules)
        # Another rank may need more reruns.
        while self._on_any_rank(False):
            self._rerun(number, None)
        return agreement.mismatches

    def _rerun(self, calls: int, jitter: Jitter | None) -> Ran:
        model = self._new_eager()
        if jitter:
            model.jitter(jitter)
        for _ in range(calls - 1):
            self._call(model)
        return self._call(model)

    def _first_to_differ(self, caller: Caller) -> list[str]:
        """The path from a layer that differs down to its first sublayer that does so on its own."""
        sublayers = _sublayers(caller)
        for name, given in self._sublayer_calls(self.fresh()).items():
            # A sublayer that cannot run out of its context is no evidence either way.
            with suppress(Exception):
                if given and self._on_any_rank(
                    (check := self._of_sublayer(sublayers[name], given))._differs()
                ):
                    return [
                        f"{name} ({type(sublayers[name]).__name__})",
                        *check._first_to_differ(check.fresh()),
                    ]
        return []

    def _of_sublayer(self, sublayer: Any, arguments: Arguments) -> EagerCheck:
        given = tensors_in(arguments)
        arrays = [to_array(it) for it in given]
        inputs = Inputs.apart(arrays, [getattr(it, "stop_gradient", True) for it in given])
        return EagerCheck(self.request, lambda: Caller(Model(copy.deepcopy(sublayer), []), arguments), inputs)

    def _differs(self) -> bool:
        self.start()
        self.finish_first()
        found = self.compare(self.under_to_static(self.fresh()))
        return bool(found and not found.message)

    def _sublayer_calls(self, caller: Caller) -> dict[str, Arguments | None]:
        """In order. The outermost ones come with what they were first given."""
        calls: dict[str, Arguments | None] = {}
        inside: list[str] = []

        def watched(name: str, forward: Callable[..., Any]) -> Callable[..., Any]:
            def call(*args: Any, **kwargs: Any) -> Any:
                if name not in calls:
                    calls[name] = None if inside else _copied((list(args), kwargs))
                inside.append(name)
                try:
                    return forward(*args, **kwargs)
                finally:
                    inside.pop()

            return call

        for name, sublayer in _sublayers(caller).items():
            sublayer.forward = watched(name, sublayer.forward)
        LiveModel(self.request, caller, self.inputs, state={}).forward()
        return calls


def raised(problem: Exception, request: Capture) -> Difference:
    """For an exception under to_static, where eager mode ran."""
    return crashed(as_failure(problem).message, raising_line(problem, Path(request.root)))


def _tensors(ran: Ran, state: set[str]) -> dict[str, Array]:
    return {name: it for name, it in ran.tensors.items() if name in state or name not in ran.state}


def _sublayers(caller: Caller) -> dict[str, Any]:
    return dict(caller.model.named_sublayers()) if isinstance(caller.model, paddle.nn.Layer) else {}


def _copied(arguments: Arguments) -> Arguments:
    copies = (
        paddle.to_tensor(to_array(it), stop_gradient=it.stop_gradient)
        if isinstance(it, paddle.Tensor)
        else it
        for it in tensors_in(arguments)
    )
    copied: Arguments = with_tensors(arguments, copies)
    return copied
