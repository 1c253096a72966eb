"""Turns plans into cases that plain Paddle runs, differentiates and traces, or says why it cannot."""

from __future__ import annotations

import math
import pickle
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import paddle
from paddle.autograd.backward_utils import ValueSet

from ...cases.case import BuiltCase, Case, Packaging, Ref, Rejected, Step
from ...cases.plans import CallPlan, Plan, too_large, with_known_sizes
from ...cases.schedule_plans import SchedulePlan
from ...core.arrays import Array
from ...core.names import without_numbers
from ...wire.requests import PICKLE_PROTOCOL, BuildCases, Stage
from ..device import free_memory, multiprocessors, on_gpu
from ..exceptions import summarise
from ..pir import random_ops
from ..pir.call_stacks import without_call_stacks
from .calling import run_case, run_step

# These ops return whatever their memory held before.
UNINITIALISED = ("pd_op.empty", "pd_op.empty_like")
MAX_REASON_LENGTH = 120
CUDA_ERROR = re.compile(r"CUDA (Driver )?error|cudaError", re.IGNORECASE)


def build_cases(request: BuildCases, enter: Callable[[Stage], None]) -> None:
    """Build the cases, and write each one at once, so that the runner sees which case killed the process."""
    with open(request.out, "wb", buffering=0) as records:
        for plan in request.plans:
            enter("capture")
            records.write(pickle.dumps(build_case(plan, request.training), PICKLE_PROTOCOL))


def build_case(plan: Plan, training: bool) -> BuiltCase | Rejected:
    """Return the first form of the plan that runs eagerly and traces, or why no form does."""
    reasons = []
    max_elements = plan.max_elements if isinstance(plan, CallPlan) else None
    try:
        if isinstance(plan, SchedulePlan):
            plan = plan.sized_for(multiprocessors(), free_memory())
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for form in plan.forms(on_gpu()):
                try:
                    return _vetted(form(partial(_evaluate, max_elements)), training)
                except Rejected as reason:
                    reasons.append(reason)
    except Rejected as reason:
        return reason
    # Report the reason of the most typical form: the first form of a call, or the last form of a recipe.
    return reasons[0 if max_elements else -1]


def _evaluate(
    max_elements: int | None, step: Step, array: Callable[[Ref], Array]
) -> tuple[list[Array], Packaging]:
    """Run a step eagerly, and return its results as arrays, with how they were packaged."""
    if max_elements:
        _require_small_results(step, array, max_elements)
    with _rejecting("eager mode"):
        made, packaging = run_step(step, lambda ref: paddle.to_tensor(array(ref)))
        if not all(tensor.is_dense() for tensor in made):
            raise Rejected("its result is not a dense tensor")
        if max_elements and sum(int(tensor.size) for tensor in made) > max_elements:
            raise too_large(max_elements)
        return [tensor.numpy() for tensor in made], packaging


def _require_small_results(step: Step, array: Callable[[Ref], Array], max_elements: int) -> None:
    """Reject a step whose results would be too large.

    The sizes come from tracing, because running a call such as `zeros` would already take the memory.
    """
    sizes: list[int] = []
    with suppress(Exception), _new_program():
        made, _ = run_step(step, lambda ref: _data(f"x{ref.index}", array(ref).shape, array(ref).dtype.name))
        sizes = [abs(math.prod(value.shape)) for value in made]
    if sum(sizes) > max_elements:
        raise too_large(max_elements)


def _vetted(case: Case, training: bool) -> BuiltCase:
    """Run a case eagerly and trace it. Raise Rejected if either fails."""
    with _rejecting("eager mode"):
        leaves = [
            paddle.to_tensor(given.array(), stop_gradient=not training or given.frozen)
            for given in case.inputs
        ]
        outputs = run_case(case, [leaf.clone() for leaf in leaves])
    if training:
        reached = _reached_by_gradients(leaves, outputs)
        inputs = (replace(given, frozen=not live) for given, live in zip(case.inputs, reached, strict=True))
        case = replace(case, inputs=tuple(inputs))
    if any(given.unknown for given in case.inputs):
        with suppress(Rejected):
            return _traced(case)
    return _traced(with_known_sizes(case))


def _reached_by_gradients(leaves: list[Any], outputs: list[Any]) -> list[bool]:
    """Return for each input whether eager mode gives it a gradient. Only those gradients are compared."""
    wanted = [leaf for leaf in leaves if not leaf.stop_gradient]
    live = [y for y in outputs if not y.stop_gradient and (y.is_floating_point() or y.is_complex())]
    with suppress(Rejected), _rejecting("eager mode"):
        found = iter(paddle.grad(live, wanted, allow_unused=True) if live else [None] * len(wanted))
        return [not leaf.stop_gradient and next(found) is not None for leaf in leaves]
    return [False] * len(leaves)


def _traced(case: Case) -> BuiltCase:
    """Trace a case, and return the case with its op names. Raise Rejected if unusable."""
    with _rejecting("tracing"), _new_program() as program:
        fed = [
            _data(f"x{index}", given.declared_shape, given.dtype) for index, given in enumerate(case.inputs)
        ]
        seen = ValueSet(fed)
        kept = []
        # A call may give back its argument, and a program returns each value once.
        for index, value in zip(case.outputs, run_case(case, fed), strict=True):
            if value not in seen:
                seen.add(value)
                kept.append(index)
        ops = program.global_block().ops
        if any(random_ops.is_random(op) or op.name() in UNINITIALISED for op in ops):
            raise Rejected("its result is random or uninitialised")
        if not kept:
            raise Rejected("it returns its argument, so there is nothing to compile")
        return BuiltCase(replace(case, outputs=tuple(kept)), tuple(op.name() for op in ops))


def _data(name: str, shape: Any, dtype: str) -> Any:
    """Declare an input of the current static program."""
    return paddle.static.data(name, list(shape), dtype)


@contextmanager
def _new_program() -> Iterator[Any]:
    """Yield an empty static program, to which the block's Paddle calls add their ops."""
    with paddle.pir_utils.IrGuard(), without_call_stacks():
        program = paddle.static.Program()
        with paddle.static.program_guard(program, paddle.static.Program()):
            yield program


@contextmanager
def _rejecting(what: str) -> Iterator[None]:
    """Turn an exception of the block into Rejected, unless it is a CUDA error."""
    try:
        yield
    except Rejected:
        raise
    except Exception as problem:
        # Every later CUDA call of this process would fail too, so the runner must replace it.
        if CUDA_ERROR.search(str(problem)):
            raise
        # Without its numbers and its place in Paddle's source, one cause reads the same for every case.
        cause = without_numbers(re.split(r" \[Hint| \(at /", summarise(problem))[0])
        rejected = Rejected(f"{what} raised {cause}"[:MAX_REASON_LENGTH])
        rejected.ran_eagerly = what == "tracing"
        raise rejected from problem
