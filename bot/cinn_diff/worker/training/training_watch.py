"""Follows one process while it trains. A *step* is all that leads up to one step of an optimizer."""

from __future__ import annotations

import functools
from collections import Counter
from pathlib import Path
from typing import Any

from paddle.base.framework import flag_guard

from ...core.training import TrainingStep
from ...wire.capture_files import write_call
from ...wire.script_protocol import process_name, rank, ranks
from ...wire.training_files import TRAINED_ON, TrainingRequest, append_step
from ..replay.recorder import ProgramRun, Recorder
from .backward_watch import gradient_summaries
from .compiled_runs import CompiledRuns

# A recurrent cell runs many times in a step. This many of its runs are recorded.
RECORDED_RUNS_OF_A_PROGRAM = 2
# After this many runs of one program with no step, the training is taken to be over.
MAX_RUNS_IN_A_STEP = 1000


class TrainingWatch:
    def __init__(self, request: TrainingRequest, root: Path, seed: int) -> None:
        self.request = request
        self.step = 0
        self._root = root
        self._seed = seed
        self._is_over = False
        self._has_run_program = False
        # These describe the step that is being made.
        self._pending: TrainingStep | None = None
        self._weights: dict[int, Any] = {}
        self._runs: Counter[int] = Counter()

    @property
    def is_following(self) -> bool:
        """Return whether the process is training and has more steps to make."""
        has_trained = self.step > 0 or self._pending is not None
        return has_trained and not self._is_over

    @functools.cached_property
    def recorder(self) -> Recorder:
        # The recorder is created late, so that a rank forked from this process gets its own folder.
        folder = Path(self.request.out, process_name())
        return Recorder(folder, self._root, exported=False, rank=rank() if ranks() > 1 else None)

    @functools.cached_property
    def _compiled(self) -> CompiledRuns | None:
        """Return the object that runs programs under the compiler, or None for plain kernels."""
        return CompiledRuns(self.recorder, self.request.pipeline) if self.request.pipeline else None

    def execute(self, run: ProgramRun) -> Any:
        """Make a run of a program, and return its outputs."""
        if self._is_over:
            return run.execute()
        self._has_run_program = True
        tensors = (*run.weights, *(given for given in run.inputs if given.persistable))
        self._weights |= {id(weight): weight for weight in tensors if not weight.stop_gradient}
        self._runs[id(run.partial)] += 1
        runs = self._runs[id(run.partial)]
        self._is_over = runs > MAX_RUNS_IN_A_STEP and self.is_following
        if self.step in self.request.recorded_steps and runs <= RECORDED_RUNS_OF_A_PROGRAM:
            call = self.recorder.begin(run.partial, run.inputs, self._seed)
            call.step = self.step
            write_call(call)
        if self._compiled:
            return self._compiled.execute(run)
        # Random ops then draw in the order in which they do for a compiler.
        with flag_guard("FLAGS_new_executor_sequential_run", True):
            return run.execute()

    def note_backward(self, loss: float, factor: float) -> None:
        """Add a loss to the step. The steps of an eager warm-up do not count."""
        if self._is_over and self.step:
            (self.recorder.out / TRAINED_ON).touch()
        elif self._has_run_program and not self._is_over:
            earlier = self._pending.loss if self._pending else 0.0
            gradients = gradient_summaries(list(self._weights.values()), factor)
            self._pending = TrainingStep(earlier + loss, gradients)

    def end_step(self) -> None:
        """End the step, unless it has had no backward pass, as when two optimizers step in turn."""
        if self._pending is None:
            return
        append_step(self.recorder.out, self._pending)
        self.step += 1
        self._pending = None
        self._weights.clear()
        self._runs.clear()
        self._is_over = self.step >= self.request.steps
