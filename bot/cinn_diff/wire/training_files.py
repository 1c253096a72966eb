"""The request for a training run, and the files to which each of its processes writes its loss curve."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from ..core.pipelines import Pipeline
from ..core.training import TrainingStep

# One line for each step.
CURVE = "curve.jsonl"
# This file exists if the process continued training after the last step of its curve.
TRAINED_ON = "trained-on"


@dataclass(frozen=True)
class TrainingRequest:
    out: str
    steps: int
    # The steps whose programs are recorded, with their weights and inputs.
    recorded_steps: tuple[int, ...] = ()
    # The compiler that runs each program. None leaves the programs to plain kernels.
    pipeline: Pipeline | None = None


def append_step(folder: Path, step: TrainingStep) -> None:
    """Append a training step to the loss curve in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / CURVE).open("a") as file:
        file.write(json.dumps(asdict(step)) + "\n")


def read_curves(root: Path) -> list[list[TrainingStep]]:
    """Return the curve of each process that trained. An unfinished last line is ignored."""
    return [
        [TrainingStep(**json.loads(line)) for line in path.read_text().split("\n")[:-1]]
        for path in sorted(root.rglob(CURVE))
    ]


def has_trained_on(root: Path) -> bool:
    """Return whether any process continued training after the last step of its curve."""
    return any(root.rglob(TRAINED_ON))
