"""Trains one side of a row once, in the script's own process or in a worker."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from ...core.compare.runs import Failure
from ...core.pipelines import Pipeline
from ...core.training import Curve
from ...wire.capture_files import Call, read_calls
from ...wire.capture_request import Train
from ...wire.training_files import TrainingRequest, has_trained_on, read_curves
from .capture import CapturedRow, ask_ranks, capture_request
from .script_process import run_script, script_request


@dataclass(frozen=True)
class TrainingRun:
    # One curve for each process that trained.
    curves: Sequence[Curve]
    # The calls of the steps that were recorded.
    calls: Sequence[Call]
    trained_on: bool
    failure: Failure | None = None

    @classmethod
    def read(cls, folder: Path, failure: Failure | None = None) -> TrainingRun:
        """Read the curves and recorded calls that a training run wrote to `folder`."""
        return cls(read_curves(folder), read_calls(folder), has_trained_on(folder), failure)

    @property
    def curve(self) -> Curve:
        """Return the curve of the first rank."""
        return self.curves[0] if self.curves else []


def run_training(
    row: CapturedRow, side: Literal["baseline", "candidate"], steps: int, recorded: Collection[int] = ()
) -> TrainingRun:
    """Train one side of a row. The files of the recorded steps last as long as the row's replays."""
    task = row.task
    pipeline = task.candidate if side == "candidate" else task.setup.baseline
    compiler = pipeline if pipeline.kind.compiles else None
    folder = row.replays[0].runner.new_scratch()
    request = TrainingRequest(str(folder), steps, tuple(recorded), compiler)
    train = _train_model if task.source.loader else _train_script
    return TrainingRun.read(folder, train(row, request, pipeline if compiler else task.capturing))


def _train_script(row: CapturedRow, training: TrainingRequest, pipeline: Pipeline) -> Failure | None:
    """Run the row's script only to train, and return any failure."""
    request = replace(
        script_request(row.task, Path(training.out)), steps=1, training=training, captures=False
    )
    return run_script(row.task, row.pool, request, pipeline).failure


def _train_model(row: CapturedRow, training: TrainingRequest, pipeline: Pipeline) -> Failure | None:
    """Train the row's model in a worker, or on each rank, and return any failure."""
    task = row.task
    setup = task.setup
    settings = task.model.loss_curve
    assert settings
    model = capture_request(task, Path(training.out))
    request = Train(model, row.replays[0].call.row, training, settings.optimizer, settings.learning_rate)
    if model.world_size > 1:
        requests = [replace(request, model=replace(model, rank=rank)) for rank in range(model.world_size)]
        return ask_ranks(task, row.pool, pipeline, requests)
    # The model's own code never runs in the baseline's worker.
    role: Literal["candidate", "capture"] = "candidate" if training.pipeline else "capture"
    answer = row.pool.ask(role, pipeline, setup.device, request, setup.deadlines)
    if answer is True:
        row.pool.worker(role, pipeline, setup.device).close()
    return answer if isinstance(answer, Failure) else None
