"""The plan of one line of a `calls` file."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from ..core.arrays import precision, widen
from .case import Case, Input, NoSuchFunction, Rejected
from .draw import Draw, Evaluate, Form
from .notation import TracedCall, parse_call
from .values import ANY, PROBABILITY, Domain, Fill

if TYPE_CHECKING:
    from .plans import Plan


@dataclass(frozen=True)
class CallPlan:
    """A traced call. The notation gives no values, so usual domains are tried until one gives numbers."""

    line: int
    text: str
    seed: int
    max_elements: int

    @cached_property
    def label(self) -> str:
        """By what it calls, wherever in the file that stands."""
        call = parse_call(self.text)
        return f"{call.step.api[:80]} {call.digest[:10]}"

    def forms(self, on_gpu: bool) -> Iterator[Form]:
        call = parse_call(self.text)
        tensors = call.tensors
        # Recipes use the raw bindings of ops, but among those are some that read and write files.
        if call.step.api.startswith("_"):
            raise NoSuchFunction("it is private to Paddle")
        if sum(math.prod(shape) for shape, _ in tensors) > self.max_elements:
            raise too_large(self.max_elements)
        if any(dtype.startswith("float8") for _, dtype in tensors):
            raise Rejected("NumPy has no float8")
        # An integer beside floats is most likely an index, and one among integers may be a divisor.
        last = min([10, *(size for shape, _ in tensors for size in shape or [1])]) - 1
        beside_floats = any(precision(dtype) for _, dtype in tensors)
        integers = Domain(0, max(0, last)) if beside_floats else Domain(1, max(1, last))
        for floats in (ANY, PROBABILITY, Domain(1.05)):
            yield partial(self._draw, call, floats, integers, finite=True)
        for whole in (Domain(1, 1), Domain(0, 0)):
            yield partial(self._draw, call, PROBABILITY, whole, finite=True)
        yield partial(self._draw, call, ANY, integers, finite=False)

    def _draw(
        self, call: TracedCall, floats: Domain, integers: Domain, evaluate: Evaluate, finite: bool
    ) -> Case:
        d = Draw(evaluate, "calls", 0, balanced=False)
        for place, (shape, dtype) in enumerate(call.tensors):
            fill = Fill("normal", floats if precision(dtype) else integers, self.seed * 1000 + place)
            d.add(Input(shape, dtype, fill))
        d.call(call.step.api, *call.step.args, **call.step.kwargs)
        if finite and any(np.isnan(widen(array)).any() for result in d.results for array in result.arrays):
            raise Rejected("its results hold NaN")
        return d.finish()


def names_of(plan: Plan) -> tuple[str, ...]:
    """Its label first. `skip` and known failures may also name a traced call by its line."""
    return (plan.label, f"line {plan.line}") if isinstance(plan, CallPlan) else (plan.label,)


def too_large(max_elements: int) -> Rejected:
    return Rejected(f"it has more than {max_elements:,} elements (max_elements)")
