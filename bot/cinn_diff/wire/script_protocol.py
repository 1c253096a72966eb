"""How the runner and the hook inside a user's script talk: by one variable, and by files."""

from __future__ import annotations

import os
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from ..core.compare.agreement import Rules
from .requests import PICKLE_PROTOCOL
from .training_files import TrainingRequest

VARIABLE = "CINN_DIFF_SCRIPT"
# These files are in a process's folder. This one holds the number of ranks that it made its steps among.
FINISHED = "finished"
# It has looked for later graphs for long enough, and waits to be ended.
HALTED = "halted"
# These two exist while it is inside a to_static call that is checked, and while it compares that call.
CALLING = "calling"
COMPARING = "comparing"
PROBLEM = "problem"
# Holds the number of GPUs that a launcher was asked for, when it was given fewer.
WANTS_GPUS = "wants-gpus"


@dataclass(frozen=True)
class ScriptRequest:
    out: str
    root: str
    steps: int
    seed: int
    device: str
    # As in a Capture request.
    second_set: bool
    exported: bool
    decompose_gradients: bool
    # How many GPUs it has been given; 0 when the runner does not share them out.
    gpus: int = 0
    # For how many seconds it runs on after its steps, so that later graphs are seen.
    look_ahead: float = 0.0
    # Whether its calls are compared with eager mode, by which rules, and whether their gradients are too.
    compare: bool = True
    rules: Rules = field(default_factory=Rules)
    may_train: bool = True
    training: TrainingRequest | None = None
    # False for a further run of the script, which only trains.
    captures: bool = True

    def as_environment(self) -> dict[str, str]:
        return {VARIABLE: pickle.dumps(self, PICKLE_PROTOCOL).hex()}

    @classmethod
    def from_environment(cls) -> ScriptRequest:
        order: ScriptRequest = pickle.loads(bytes.fromhex(os.environ[VARIABLE]))
        return order


def rank() -> int:
    return int(os.environ.get("PADDLE_TRAINER_ID", "0"))


def ranks() -> int:
    return int(os.environ.get("PADDLE_TRAINERS_NUM", "1"))


def process_name() -> str:
    return f"rank-{rank():04}-process-{os.getpid():08}"


def process_folder(order: ScriptRequest) -> Path:
    folder = Path(order.out) / process_name()
    folder.mkdir(exist_ok=True)
    return folder


def give_up(order: ScriptRequest, problem: str) -> NoReturn:
    """Leave by os._exit, so that the script cannot catch it and carry on without a graph."""
    (process_folder(order) / PROBLEM).write_text(problem)
    os._exit(1)


def any_process_has(out: Path, marker: str) -> bool:
    return any(out.glob(f"*/{marker}"))


def all_finished(out: Path) -> bool:
    """True once every rank has made its steps."""
    counts = [int(text) for path in out.glob(f"*/{FINISHED}") if (text := path.read_text())]
    return bool(counts) and len(counts) >= max(counts)


def problems(out: Path) -> list[str]:
    return [path.read_text() for path in sorted(out.glob(f"*/{PROBLEM}"))]


def wanted_gpus(out: Path) -> int:
    return max((int(path.read_text() or 0) for path in out.glob(f"*/{WANTS_GPUS}")), default=0)
