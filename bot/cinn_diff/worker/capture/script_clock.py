"""Counts a script's steps, and decides when it has continued for long enough after them."""

from __future__ import annotations

import functools
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import paddle

# With an optimizer, the optimizer's steps are counted. This limit stops a script that never steps it.
MAX_CALLS_A_STEP = 100


class ScriptClock:
    def __init__(
        self, steps: int, look_ahead: float, is_training: Callable[[], bool], on_finished: Callable[[], None]
    ) -> None:
        """Set up the clock.

        `on_finished` is called once, when the steps are made and `is_training` returns false. The script then
        has `look_ahead` more seconds.
        """
        self.has_made_its_steps = False
        self.optimizers: list[Any] = []
        # Inside a to_static call SOT would trace `on_step`, so the steps are only listed here.
        self.deferred: list[Any] | None = None
        self._steps = steps
        self._look_ahead = look_ahead
        self._is_training = is_training
        self._on_finished = on_finished
        self._steps_of: Counter[int] = Counter()
        self._is_stepping = False
        self._finished_at = 0.0
        self._deadline: float | None = None

    @property
    def is_over(self) -> bool:
        """Return whether the script has used up the extra time that follows its steps."""
        return self._deadline is not None and time.monotonic() >= self._deadline

    def count_call(self, calls_of_its_line: int) -> None:
        """Mark the steps as made once a line has made more calls than the steps allow."""
        if calls_of_its_line > self._steps * (MAX_CALLS_A_STEP if self.optimizers else 1):
            self._finish()

    def count_step(self, optimizer: Any) -> None:
        """Count an optimizer's step, and mark the steps as made once there are enough."""
        self._steps_of[id(optimizer)] += 1
        if self._steps_of[id(optimizer)] >= self._steps:
            self._finish()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the clock during the block, so that tracing and comparing do not use up the script's time."""
        start = time.monotonic()
        try:
            yield
        finally:
            if self._deadline is not None:
                self._deadline += time.monotonic() - max(start, self._finished_at)

    @contextmanager
    def watching_optimizers(self, on_step: Callable[[Any], None]) -> Iterator[None]:
        """List each new optimizer, and report each step to `on_step`, during the block."""
        base = paddle.optimizer.Optimizer
        initialise = base.__init__

        @functools.wraps(initialise)
        def initialise_and_watch(optimizer: Any, *args: Any, **kwargs: Any) -> None:
            initialise(optimizer, *args, **kwargs)
            self.optimizers.append(optimizer)

        with ExitStack() as patches:
            patches.enter_context(patch.object(base, "__init__", initialise_and_watch))
            for kind in (base, *_subclasses(base)):
                for name in {"step", "minimize"}.intersection(vars(kind)):
                    patches.enter_context(patch.object(kind, name, self._watched(vars(kind)[name], on_step)))
            yield

    def _finish(self) -> None:
        """Mark the steps as made, and start the extra time unless the script is still training."""
        self.has_made_its_steps = True
        if self._deadline is None and not self._is_training():
            self._finished_at = time.monotonic()
            self._deadline = self._finished_at + self._look_ahead
            self._on_finished()

    def _watched(self, step: Any, on_step: Callable[[Any], None]) -> Any:
        """Wrap an optimizer's method so that each step is reported once, now or later."""

        @functools.wraps(step)
        def watched(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            # One of these methods may call another, or its parent's.
            if self._is_stepping:
                return step(optimizer, *args, **kwargs)
            self._is_stepping = True
            try:
                result = step(optimizer, *args, **kwargs)
            finally:
                self._is_stepping = False
            if self.deferred is None:
                on_step(optimizer)
            else:
                self.deferred.append(optimizer)
            return result

        return watched


def _subclasses(kind: Any) -> set[Any]:
    """Return the direct and indirect subclasses of a class."""
    return {below for child in kind.__subclasses__() for below in (child, *_subclasses(child))}
