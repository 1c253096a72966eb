"""Compares a live model under to_static with a separate copy in eager mode, over several calls.

This is needed because to_static is part of the compiler, and both sides of a row share it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import paddle

from ...core.arrays import Array, all_finite
from ...core.checks import Check, not_applicable
from ...core.compare.agreement import Agreement, agreement_of, comparisons_of
from ...core.compare.noise import NoiseSource
from ...core.compare.runs import Perturbation
from ...core.compare.unsteady import Unsteady
from ...core.faults.error_size import sizes_of
from ...core.search.eager_difference import CALLS, Difference, crashed
from ...wire.capture_request import Capture
from ..device import fresh_memory_holding
from ..exceptions import as_failure
from ..pir.custom_ops import loaded_libraries
from ..pir.describe_program import raising_line
from ..pir.tracing import forget_failed_traces, under_sot
from .caller import Caller
from .inputs import Inputs
from .live_model import IN_MODEL, CallSettings, LiveModel, Ran
from .ranks import any_rank

# State that comes from the first call's data shows only on other data.
CALL_ON_OTHER_DATA = 2
# How many outputs get a backward of their own.
MAX_LOSSES = 8
# A tensor that is the same under this many other seeds does not depend on the draws.
OTHER_SEEDS = 8
# As floats, these bytes are NaN, a very large number and a very negative one.
FILLS = (0xFF, 0x7F, 0xFE)


class NoEagerModel(Exception):
    """The model raised an exception in eager mode. The message names that exception."""


@dataclass
class EagerCheck:
    """Compares one model with eager mode on one input set. Eager mode runs first, on an untraced model."""

    request: Capture
    fresh: Callable[[], Caller]
    inputs: Inputs
    # A context manager around each call under to_static, since that call may kill the process.
    watch: Callable[[int], AbstractContextManager[object]] = lambda call: nullcontext()
    # The keys of the outputs, as in `LiveModel.backward`.
    keys: Sequence[int] | None = None
    # False if the model's program is known to have no random op.
    may_draw: bool = True
    calls: int = CALLS

    def __post_init__(self) -> None:
        self.notes: list[str] = []
        # The parts of the comparison that eager mode could not run.
        self.checks: list[Check] = []
        self.unsteady = Unsteady(replace(self.request.rules, by_element=False))
        # Whether some result held a number, and whether some non-empty result held no number at all.
        self.has_evidence = False
        self.has_only_nans = False
        self.has_gradients = False
        # The tensor that differs, as eager mode gave it and as to_static gave it.
        self.wrong_pair: tuple[Array | None, Array | None] = (None, None)
        numbers = range(1, self.calls + 1)
        self._steps = [
            CallSettings(self.request.second_set and number == CALL_ON_OTHER_DATA) for number in numbers
        ]
        self.eager = self._new_eager()
        self.first: Ran | None = None

    @property
    def has_all_gradients(self) -> bool:
        """Return whether the first call runs backward from all of its outputs."""
        return self._steps[0].starts is None

    def start(self) -> None:
        """Make the first eager call, up to its outputs."""
        with self._eagerly():
            self.first = self.eager.forward()

    def finish_first(self) -> Ran:
        """Run the backward of the first call. This is a separate step, because `keys` comes from tracing."""
        assert self.first
        try:
            with self._eagerly():
                self.eager.backward(self.first, self.keys)
        except NoEagerModel as problem:
            self.first = self._first_without_refused_outputs(self.first, problem)
        self.has_gradients = bool(self.first.gradients)
        if self.calls > 1:
            self._steps += [CallSettings(starts=(place,)) for place in self._losses(self.first)]
        return self.first

    def compare(self, static: LiveModel) -> Difference | None:
        """Make the calls on both sides, and return the first difference. Call `finish_first` before this."""
        expected = self.first
        self.first = None
        for number, step in enumerate(self._steps, 1):
            try:
                expected = expected if expected and number == 1 else self._eager_call(number)
            except NoEagerModel as problem:
                self.notes.append(f"{problem} on call {number}, so only the calls before it were compared.")
                self.checks.append(not_applicable("later_calls", "no_eager_model"))
                return None
            found = self._compare_call(static, expected, number)
            if self.on_any_rank(found is not None):
                state = self.eager.changed_attributes() if 1 < number <= self.calls else []
                loss = step.starts[0] if step.starts and number > self.calls else None
                return found and replace(found, call=number, attributes=state, loss=loss)
        return None

    def under_to_static(self, caller: Caller) -> LiveModel:
        """Return the model under to_static. The model must not have been traced yet."""
        forget_failed_traces()
        static = LiveModel(self.request, caller, self.inputs, is_static=True)
        if self.request.full_graph:
            caller.model = paddle.jit.to_static(caller.model, backend=None, full_graph=True)
        else:
            caller.model = under_sot(caller.model)
        return static.in_data_parallel()

    def on_any_rank(self, holds: bool) -> bool:
        """Return whether `holds` is true on any rank. Every rank must make this call."""
        return any_rank(holds) if self.request.world_size > 1 else holds

    def _new_eager(self) -> LiveModel:
        """Return a new model for the eager side."""
        return LiveModel(self.request, self.fresh(), self.inputs).in_data_parallel()

    def _call(self, model: LiveModel, step: CallSettings | None = None) -> Ran:
        """Run the model's next call, forward and backward, and return the results."""
        return model.backward(model.forward(step or self._steps[model.calls]), self.keys)

    def _first_without_refused_outputs(self, first: Ran, problem: NoEagerModel) -> Ran:
        """Make the first call again, with backward only from the outputs for which eager mode can run it."""
        starts: tuple[int, ...] = ()
        for place in first.differentiable if len(first.differentiable) > 1 else ():
            try:
                with self._eagerly():
                    self._call(self._new_eager(), CallSettings(starts=(*starts, place)))
                starts += (place,)
            except NoEagerModel:
                continue
        refused = ", ".join(f"output {place}" for place in first.differentiable if place not in starts)
        self.notes.append(
            f"Its backward cannot run eagerly ({type(problem.__cause__).__name__}) from {refused}, "
            "so those gradients were not checked against eager mode."
        )
        self.checks.append(not_applicable("eager_gradients", "no_eager_model"))
        self._steps = [replace(step, starts=starts) for step in self._steps]
        self.eager = self._new_eager()
        return self._call(self.eager)

    def _losses(self, first: Ran) -> list[int]:
        """Return the outputs that get their own backward pass, since a user may train on only one."""
        starts = self._steps[0].starts
        places = first.differentiable if starts is None else list(starts)
        if not self.request.training or len(places) < 2:
            return []
        losses = [place for place in places if first.outputs[place].size == 1]
        # A NaN that one output sends back hides what every other output sends to the same weights.
        if self.on_any_rank(not all(map(all_finite, (first.gradients or {}).values()))):
            losses += [place for place in places if place not in losses]
        return losses[:MAX_LOSSES]

    def _eager_call(self, number: int) -> Ran:
        """Make the eager call with this number, on the model's own data if generated data fails."""
        try:
            with self._eagerly():
                return self._call(self.eager)
        except NoEagerModel:
            if not self._steps[number - 1].other_data:
                raise
        # The generated data may be invalid for the model, so repeat the call on the model's own data.
        self._steps[number - 1] = replace(self._steps[number - 1], other_data=False)
        self.eager = self._new_eager()
        with self._eagerly():
            return self._calls_up_to(number, self.eager)

    def _calls_up_to(self, number: int, model: LiveModel) -> Ran:
        """Call the model `number` times, and return the last call's results."""
        for _ in range(number - 1):
            self._call(model)
        return self._call(model)

    @contextmanager
    def _eagerly(self) -> Iterator[None]:
        """Turn an exception that the model raises in the block into NoEagerModel."""
        try:
            yield
        except Exception as problem:
            if not self._may_go_on_after(problem):
                raise
            raise NoEagerModel(f"It cannot run eagerly ({type(problem).__name__})") from problem

    def _may_go_on_after(self, problem: Exception) -> bool:
        """Return whether to continue: only if the model itself raised, and no other rank can be waiting."""
        is_own = IN_MODEL in vars(problem)
        return is_own and self.request.world_size == 1 and as_failure(problem).blames_pipeline

    def _compare_call(self, static: LiveModel, eager: Ran, number: int) -> Difference | None:
        """Make one call under to_static, and return how it differs from the eager call, or None."""
        try:
            with self.watch(number):
                ran = self._call(static)
        except Exception as problem:
            if not self._may_go_on_after(problem):
                raise
            return raised(problem, self.request)
        # What a custom op leaves unwritten may hold the same bytes on both sides by chance.
        if number == 1 and loaded_libraries():
            self._find_unsteady(eager, number)
        agreement = self._agreement(eager, ran, number)
        # Draws that no seed reaches move a result on each rerun, which must not count as noise.
        if self.on_any_rank(bool(agreement.mismatches or (self.may_draw and agreement.rounding))):
            self._find_unsteady(eager, number)
            if self.may_draw and self.on_any_rank(ran.next_draw != eager.next_draw):
                self._find_random(eager, number, {found.tensor for found in agreement.mismatches})
            if self.on_any_rank(bool(self.unsteady.random or self.unsteady.unwritten)):
                agreement = self._agreement(eager, ran, number)
        self._note_evidence(eager, agreement)
        if not agreement.mismatches:
            return None
        mismatch = agreement.mismatches[0]
        name = mismatch.tensor
        self.wrong_pair = (eager.tensors.get(name), ran.tensors.get(name))
        if name not in eager.tensors or name not in ran.tensors:
            side = "eager mode" if name in eager.tensors else "to_static"
            mismatch = replace(mismatch, detail=f"only {side} gives one")
        error = next(found.max_abs_error for found in agreement.comparisons if found.tensor == name)
        kinds = {found.tensor: _kind_of(found.tensor, eager, ran) for found in agreement.mismatches}
        sizes = sizes_of(kinds, eager.tensors, ran.tensors, self.request.rules.tolerances)
        return Difference(mismatch, error, kinds[name] == "gradient", sizes=sizes)

    def _note_evidence(self, eager: Ran, agreement: Agreement) -> None:
        """Note whether the compared results held real numbers, or only NaNs."""
        results = eager.named_outputs | eager.named_gradients | eager.stored
        for found in agreement.comparisons:
            if found.tensor in results and not self.unsteady.covers(found.tensor):
                self.has_evidence |= found.informative
                self.has_only_nans |= not found.informative and results[found.tensor].size > 0

    def _agreement(self, eager: Ran, static: Ran, number: int) -> Agreement:
        """Compare the results of a call on both sides, allowing for noise."""
        # Under to_static, a buffer that forward creates is a part of the program and not of the state.
        skipped = (eager.state.keys() ^ static.state.keys()) | (static.stored.keys() - eager.stored.keys())

        def compared(ran: Ran) -> dict[str, Array]:
            """Return the results that both sides should agree on, by name."""
            return self.unsteady.removed_from(
                {name: array for name, array in ran.tensors.items() if name not in skipped}
            )

        def rerun(perturbation: Perturbation | None) -> dict[str, Array]:
            """Repeat the eager calls on every rank, perturbed if asked, and return the results."""
            self.on_any_rank(True)
            return compared(self._rerun(number, perturbation))

        expected = compared(eager)
        actual = compared(static)
        rules = self.unsteady.rules
        gradients = {*eager.named_gradients, *static.named_gradients}
        # Eager mode shows no ops, so any gradient may be a long sum.
        source = NoiseSource(rerun, gradients, gradients, rules.coarse, inputs=self.inputs.storages.values)
        comparisons = comparisons_of(expected, actual, gradients, rules)
        agreement = agreement_of(comparisons, expected, actual, gradients, lambda: source, rules)
        # Another rank may need more reruns.
        while self.on_any_rank(False):
            self._rerun(number)
        return agreement

    def _find_unsteady(self, eager: Ran, number: int) -> None:
        """Find the tensors that differ between eager runs with one seed: random or uninitialised ones."""
        zeroed = self._rerun(number, fill=0).tensors
        if self.may_draw:
            # Some ops draw from a generator that no seed reaches.
            self.unsteady.add_random(zeroed, self._rerun(number, fill=0).tensors)
        again = self._rerun(number, fill=FILLS[0]).tensors
        self.unsteady.add_unwritten(zeroed, again)
        if self.on_any_rank(bool(self.unsteady.unwritten)):
            self.unsteady.add_unwritten(zeroed, eager.tensors)
            for byte in FILLS[1:]:
                self.unsteady.add_unwritten(zeroed, self._rerun(number, fill=byte).tensors)

    def _find_random(self, eager: Ran, number: int, wrong: set[str]) -> None:
        """Find which of the wrong tensors depend on the draws, for two sides that drew differently."""
        for attempt in range(1, OTHER_SEEDS + 1):
            if not self.on_any_rank(not wrong <= self.unsteady.random):
                return
            other = self._rerun(number, seed=self.request.seed + attempt * len(self._steps))
            self.unsteady.add_random(eager.tensors, other.tensors)

    def _rerun(
        self,
        number: int,
        perturbation: Perturbation | None = None,
        fill: int | None = None,
        seed: int | None = None,
    ) -> Ran:
        """Repeat the eager calls up to `number` on a new model, and return the last call's results."""
        model = self._new_eager()
        model.other_seed = seed
        if perturbation:
            model.perturb(perturbation)
        with fresh_memory_holding(fill):
            return self._calls_up_to(number, model)


def _kind_of(tensor: str, eager: Ran, static: Ran) -> str:
    """Return whether the named tensor is a "gradient", an "output" or "updated" state."""
    if tensor in eager.named_gradients | static.named_gradients:
        return "gradient"
    return "output" if tensor in eager.named_outputs | static.named_outputs else "updated"


def raised(problem: Exception, request: Capture) -> Difference:
    """Describe an exception under to_static, where eager mode ran."""
    return crashed(as_failure(problem).message, raising_line(problem, Path(request.root)))
