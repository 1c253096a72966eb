"""A *plan* says which case to build, in a few numbers or one line of a file.

Building needs eager mode, so the runner handles only plans, and a worker turns each into a case. A plan
always gives the same case. A plan offers its case in several forms, the most demanding first, and the worker
takes the first that plain Paddle can run: a device may lack a half-precision kernel, and some functions need
their sizes known.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..core.arrays import precision, widen
from ..core.errors import CannotJudge
from .case import Case, Dtype, Input, NoSuchFunction, Rejected, Step, replace_leaves
from .corners import CornerDraw
from .draw import Draw, Evaluate, Form, Traits, Unfit
from .generator import new_generator
from .notation import TracedCall, parse_call
from .pass_patterns import PatternPlan
from .plain import PlainDraw
from .recipes import RECIPES
from .schedule_plans import SchedulePlan
from .values import ANY, ORDINARY, PROBABILITY, Domain, Fill, Style

STYLES: tuple[Style, ...] = (
    *ORDINARY * 6,
    *("ties", "ties", "zeros", "zeros", "large", "large", "negative", "tiny", "nan", "inf"),
)
# A recipe may meet a shape that it cannot use, such as an empty axis to index.
REDRAWS = 8
NO_VALID_CALL = "its recipe found no valid call"


@dataclass(frozen=True)
class SweepPlan:
    """One op alone."""

    op: str
    seed: int
    index: int
    # Some sizes are always unknown to the compiler, and not only when the draw says so.
    unknown_sizes: bool = False

    @property
    def label(self) -> str:
        return f"{self.op} {self.seed}/{self.index}{'/unknown' * self.unknown_sizes}"

    def forms(self, on_gpu: bool) -> Iterator[Form]:
        # A CPU has few half-precision kernels, and where a program lacks one, Paddle ends the process.
        if on_gpu:
            yield partial(self._draw, half_precision=True)
        yield partial(self._draw, half_precision=False)

    def _draw(self, evaluate: Evaluate, half_precision: bool) -> Case:
        for redraw in range(REDRAWS):
            d = Draw(evaluate, f"{self.op}/{self.seed}/{redraw}", self.index, balanced=True)
            d.traits = Traits(d.pick(*STYLES), d.one_in(16), d.one_in(3), d.flag(), half_precision)
            d.traits = replace(d.traits, dynamic=True) if self.unknown_sizes else d.traits
            try:
                RECIPES[self.op].make(d)
            except Unfit:
                continue
            return d.finish()
        raise Rejected(NO_VALID_CALL)


@dataclass(frozen=True)
class CornerPlan(SweepPlan):
    """One op alone, at the limits of what its kernel accepts."""

    @property
    def label(self) -> str:
        return f"{self.op} {self.seed}/{self.index}/corner"

    def _draw(self, evaluate: Evaluate, half_precision: bool) -> Case:
        series = (f"{self.op}/corner/{self.seed}/{redraw}" for redraw in range(REDRAWS))
        draws = (CornerDraw(evaluate, self.op, name, self.index, half_precision) for name in series)
        return _first_informative_case(self.op, draws)


@dataclass(frozen=True)
class PlainPlan(SweepPlan):
    """One op alone, on ordinary numbers of one dtype."""

    index: int = 0
    dtype: str = "float32"

    @property
    def label(self) -> str:
        return f"{self.op} {self.seed}/{self.dtype}"

    def _draw(self, evaluate: Evaluate, half_precision: bool) -> Case:
        series = (f"{self.label}/{redraw}" for redraw in range(REDRAWS))
        draws = (PlainDraw(evaluate, self.op, name, self.dtype, half_precision) for name in series)
        return _first_informative_case(self.op, draws)


def _first_informative_case(op: str, draws: Iterable[Draw]) -> Case:
    """Return the first case whose results show something, or else the last that is valid."""
    reason = Rejected(NO_VALID_CALL)
    case = None
    for d in draws:
        try:
            RECIPES[op].make(d)
        except Unfit:
            continue
        except Rejected as refusal:
            # A kernel may accept a rank or a value with only some of its attributes.
            reason = refusal
            continue
        case = d.finish()
        if _shows_something(d):
            break
    if case is None:
        raise reason
    return case


def _shows_something(d: Draw) -> bool:
    """Return whether the last call gives a finite number other than zero."""
    results = d.results[-d.steps[-1].results :]
    numbers = (widen(result.arrays[0]) for result in results)
    return any((np.isfinite(array) & (array != 0)).any() for array in numbers)


@dataclass(frozen=True)
class FusionPlan:
    """A few ops that some pass rewrites together."""

    name: str
    seed: int
    index: int

    @property
    def label(self) -> str:
        return f"{self.name} {self.seed}/{self.index}"

    def forms(self, on_gpu: bool) -> Iterator[Form]:
        yield self._draw

    def _draw(self, evaluate: Evaluate) -> Case:
        for redraw in range(REDRAWS):
            with suppress(Unfit, Rejected):
                d = Draw(evaluate, f"{self.name}/{self.seed}/{redraw}", self.index, balanced=True)
                return new_generator(d).fusion(self.name)
        raise Rejected("its recipes found no valid calls")


@dataclass(frozen=True)
class GraphPlan:
    """A generated graph, which holds the op `centre` if one is named."""

    seed: int
    index: int
    centre: str | None = None

    @property
    def label(self) -> str:
        return f"graph {self.seed}/{self.index}" + (f"/{self.centre}" if self.centre else "")

    @classmethod
    def labelled(cls, label: str) -> GraphPlan:
        found = re.fullmatch(r"(?:graph )?(\d{1,10})/(\d{1,10})(?:/(\w+))?", label.strip())
        if not found or (found[3] and found[3] not in RECIPES):
            raise CannotJudge(
                f"{label[:60]!r} is not a graph's label. Copy a label from a report, such as 'graph 0/17'."
            )
        return cls(int(found[1]), int(found[2]), found[3])

    def forms(self, on_gpu: bool) -> Iterator[Form]:
        yield self._draw

    def _draw(self, evaluate: Evaluate) -> Case:
        d = Draw(evaluate, f"graph/{self.seed}/{self.centre}", self.index, balanced=False)
        return new_generator(d).graph(RECIPES[self.centre] if self.centre else None)


@dataclass(frozen=True)
class CallPlan:
    """A traced call. The notation gives no values, so the usual domains are tried until one gives no NaN."""

    line: int
    text: str
    seed: int
    max_elements: int

    @cached_property
    def label(self) -> str:
        """Return a label that depends only on the call, and not on its line in the file."""
        call = parse_call(self.text)
        return f"{call.step.api[:80]} {call.digest[:10]}"

    def forms(self, on_gpu: bool) -> Iterator[Form]:
        """Yield ways to draw the call's input values, to be tried in order until Paddle accepts one."""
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


@dataclass(frozen=True)
class HalfPlan:
    """Another plan's case, with a half type for its floats."""

    plan: Plan
    dtype: str

    @property
    def label(self) -> str:
        return f"{self.plan.label}/{self.dtype}"

    @property
    def centre(self) -> str | None:
        return self.plan.centre if isinstance(self.plan, GraphPlan) else None

    def forms(self, on_gpu: bool) -> Iterator[Form]:
        for form in self.plan.forms(False):
            yield partial(self._draw, form)

    def _draw(self, form: Form, evaluate: Evaluate) -> Case:
        case = form(evaluate)
        inputs = (replace(given, dtype=self._converted(given.dtype)) for given in case.inputs)
        return replace(case, inputs=tuple(inputs), steps=tuple(map(self._converted_step, case.steps)))

    def _converted_step(self, step: Step) -> Step:
        args, kwargs = replace_leaves((step.args, step.kwargs), self._converted)
        return replace(step, args=args, kwargs=kwargs)

    def _converted(self, argument: Any) -> Any:
        if isinstance(argument, Dtype):
            return Dtype(self._converted(argument.name))
        return self.dtype if isinstance(argument, str) and argument in ("float32", "float64") else argument


Plan = SweepPlan | FusionPlan | PatternPlan | GraphPlan | CallPlan | SchedulePlan | HalfPlan


def in_half(plan: Plan, dtype: str) -> Plan:
    return replace(plan, dtype=dtype) if isinstance(plan, SchedulePlan) else HalfPlan(plan, dtype)


def names_of(plan: Plan) -> tuple[str, ...]:
    """Return a plan's names, label first. `skip` and known failures may name a traced call by its line."""
    return (plan.label, f"line {plan.line}") if isinstance(plan, CallPlan) else (plan.label,)


def too_large(max_elements: int) -> Rejected:
    return Rejected(f"it has more than {max_elements:,} elements (max_elements)")


def with_known_sizes(case: Case) -> Case:
    return replace(case, inputs=tuple(replace(given, unknown=()) for given in case.inputs))
