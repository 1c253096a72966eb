"""The `frontend` pipeline: Paddle's own route to CINN, up to where it would group ops into kernels.

Decomposition, auto layout, auto recompute, CSE and symbolic shape inference are in every wheel. What they
leave runs on plain kernels.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import Any
from unittest.mock import patch

from paddle.base.framework import flag_guard
from paddle.base.libpaddle import pir

from ...core.errors import CannotJudge, NoReference
from ...core.pipelines import STAGE_FLAGS
from ..exceptions import as_failure, summarise
from .build import BuildRequest, Cotangent, Feed
from .shape_check import Outcome, ShapeCheck, infer_shapes
from .to_static import PrimBuild, StaticBuild


class ShapeCheckedBuild(StaticBuild):
    """Checks the inferred shapes before the program is compiled, and again before it runs at other sizes."""

    has_symbolic_shapes = True

    def __init__(self, request: BuildRequest) -> None:
        self._request = request
        self._shapes: ShapeCheck | None = None
        self._outcome = Outcome()
        super().__init__(request)

    def traced(self) -> None:
        """Add the hook that checks the inferred shapes before the program is compiled."""
        # Timing measures what users run, so it has no shape check.
        if not self._request.workload.pipeline.as_users_run_it:
            self.partial.add_hooker(_LastHook(self))

    def check_first(self, program: Any) -> None:
        """Infer the program's shapes, and check them on the workload's own inputs."""
        workload = self._request.workload
        self._shapes = ShapeCheck(program)
        self._check(lambda place: workload.feeds[workload.subgraph.inputs[place]].read())

    def load(self, feed: Feed, cotangent: Cotangent) -> None:
        self._check(feed)
        self.compile_stats = replace(self.compile_stats, notes=self._outcome.notes)
        super().load(feed, cotangent)

    def _check(self, feed: Feed) -> None:
        """Check the inferred shapes on these inputs, if checking is on, and keep the outcome."""
        if self._shapes:
            self._outcome = self._shapes.check({name: feed(at) for at, name in enumerate(self.input_names)})


class _LastHook:
    """A hook that gets the whole program once it is decomposed and differentiated."""

    def __init__(self, build: ShapeCheckedBuild) -> None:
        self._build = build

    def before_append_backward(self, program: Any, results: Any) -> tuple[Any, Any]:
        return program, results

    def after_append_backward(
        self, program: Any, inputs: Any, results: Any, gradients: Any, forward_end: int, backward_start: int
    ) -> tuple[Any, int, Any]:
        self._build.check_first(program)
        return program, forward_end, results

    def after_infer(self, runnable: Any) -> None:
        self._build.check_first(runnable.program)


class FrontendBuild(ShapeCheckedBuild, PrimBuild):
    backend = "CINN"

    def code(self) -> str:
        return super().code() + (self._shapes.listing() if self._shapes else "")

    def step(self) -> None:
        super().step()
        # Raise only after the step, so that a program that cannot run at all is reported as a crash.
        if problem := self._outcome.stopped_by:
            if not as_failure(problem).blames_pipeline:
                raise problem
            raise NoReference(f"Plain kernels failed in the check of inferred shapes: {summarise(problem)}")
        if self._outcome.is_blind:
            raise CannotJudge(f"frontend could check no shape. {' '.join(self._outcome.notes)}")

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """Make to_static take its CINN route during the block, but stop after shape inference."""
        off = [STAGE_FLAGS[stage] for stage in self._request.workload.pipeline.without]
        recompute = STAGE_FLAGS["auto-recompute"]
        changes: list[AbstractContextManager[Any]] = [
            patch("paddle.jit.api.infer_use_cinn_backend", lambda *_: True),
            patch("paddle.base.framework.flag_guard", _guard_but_cinns),
            # These three need a build with CINN. `apply_cinn_pass` starts with shape inference, which is
            # kept.
            patch.object(pir, "reduce_as_sum_pass", lambda *_: None),
            patch.object(pir, "bind_symbolic_constraints", lambda *_: None, create=True),
            patch.object(pir, "apply_cinn_pass", lambda program, *_: infer_shapes(program)),
            # Paddle reads this flag from the environment, and its default under CINN is on.
            patch.dict(os.environ, {recompute: "0" if recompute in off else os.environ.get(recompute, "1")}),
            *(flag_guard(flag, False) for flag in off if flag != recompute),
        ]
        with ExitStack() as stack:
            for change in changes:
                stack.enter_context(change)
            yield


def _guard_but_cinns(name: str, value: Any) -> AbstractContextManager[Any]:
    """Return Paddle's flag guard, except for FLAGS_use_cinn, which a wheel without CINN does not have."""
    return nullcontext() if name == "FLAGS_use_cinn" else flag_guard(name, value)
