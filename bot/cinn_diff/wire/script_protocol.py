"""The protocol between the runner and the hook inside a user's script: one variable and some files."""

from __future__ import annotations

import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from ..core.compare.agreement import Rules
from .requests import PICKLE_PROTOCOL
from .training_files import TrainingRequest

VARIABLE = "CINN_DIFF_SCRIPT"
# These files are in the folder of a process. FINISHED exists once the process has made its steps, and holds
# the number of ranks.
FINISHED = "finished"
# HALTED exists once the process has looked for later graphs for long enough, and waits to be killed.
HALTED = "halted"
# The process touches this file at each step, once it has made its checked steps.
STEPS_MADE = "steps-made"
# These two exist while the process is in a checked to_static call, and while it compares that call.
CALLING = "calling"
COMPARING = "comparing"
PROBLEM = "problem"
# This file holds the number of GPUs that the script asked its launcher for, if it was given fewer.
WANTS_GPUS = "wants-gpus"


@dataclass(frozen=True)
class ScriptRequest:
    out: str
    root: str
    steps: int
    seed: int
    device: str
    # These three fields mean the same as in a Capture request.
    second_set: bool
    exported: bool
    decompose_gradients: bool
    # How many GPUs the script has been given. It is 0 if the runner does not assign GPUs.
    gpus: int = 0
    # How many seconds the script may continue after its steps, so that later graphs are seen.
    look_ahead: float = 0.0
    # Whether to compare the script's calls with eager mode, by which rules, and whether to compare gradients.
    compare: bool = True
    rules: Rules = field(default_factory=Rules)
    may_train: bool = True
    training: TrainingRequest | None = None
    # False for a further run of the script, which only trains.
    captures: bool = True

    def as_environment(self) -> dict[str, str]:
        """Return the environment variable that carries this request into the script."""
        return {VARIABLE: pickle.dumps(self, PICKLE_PROTOCOL).hex()}

    @classmethod
    def from_environment(cls) -> ScriptRequest:
        request: ScriptRequest = pickle.loads(bytes.fromhex(os.environ[VARIABLE]))
        return request


def rank() -> int:
    """Return this process's rank, which is 0 without a launcher."""
    return int(os.environ.get("PADDLE_TRAINER_ID", "0"))


def ranks() -> int:
    """Return the number of ranks, which is 1 without a launcher."""
    return int(os.environ.get("PADDLE_TRAINERS_NUM", "1"))


def process_name() -> str:
    """Return a folder name made of this process's rank and id, which sorts by rank."""
    return f"rank-{rank():04}-process-{os.getpid():08}"


def process_folder(request: ScriptRequest) -> Path:
    """Create and return the folder to which this process writes its capture."""
    folder = Path(request.out) / process_name()
    folder.mkdir(exist_ok=True)
    return folder


@contextmanager
def marked(request: ScriptRequest, name: str) -> Iterator[None]:
    """Keep a marker file of this name in the process's folder during the block."""
    marker = process_folder(request) / name
    marker.touch()
    try:
        yield
    finally:
        marker.unlink(missing_ok=True)


def give_up(request: ScriptRequest, problem: str) -> NoReturn:
    """Record the problem and end the process.

    This uses os._exit, so that the script cannot catch an exception and continue without a graph.
    """
    (process_folder(request) / PROBLEM).write_text(problem)
    os._exit(1)


def any_process_has(out: Path, marker: str) -> bool:
    """Return whether the folder of any of the script's processes holds this marker file."""
    return any(out.glob(f"*/{marker}"))


def all_finished(out: Path) -> bool:
    """Return whether every rank has made its steps."""
    counts = [int(text) for path in out.glob(f"*/{FINISHED}") if (text := path.read_text())]
    return bool(counts) and len(counts) >= max(counts)


def problems(out: Path) -> list[str]:
    """Return the message of each process that gave up its capture."""
    return [path.read_text() for path in sorted(out.glob(f"*/{PROBLEM}"))]


def wanted_gpus(out: Path) -> int:
    """Return how many GPUs the script asked for if it was given too few, or else 0."""
    return max((int(path.read_text() or 0) for path in out.glob(f"*/{WANTS_GPUS}")), default=0)
