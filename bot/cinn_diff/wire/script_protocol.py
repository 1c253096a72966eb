"""How the runner and the hook inside a user's script talk: by one variable, and by files."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

VARIABLE = "CINN_DIFF_SCRIPT"
# In a process's folder. The first holds the number of ranks that it runs among.
FINISHED = "finished"
PROBLEM = "problem"
# Holds the number of GPUs that a launcher was asked for, when it was given fewer.
WANTS_GPUS = "wants-gpus"


@dataclass(frozen=True)
class ScriptOrder:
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

    def as_environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(asdict(self))}

    @classmethod
    def from_environment(cls) -> ScriptOrder:
        return cls(**json.loads(os.environ[VARIABLE]))


def all_finished(out: Path) -> bool:
    """True once every rank has made its steps."""
    ranks = [int(text) for path in out.glob(f"*/{FINISHED}") if (text := path.read_text())]
    return bool(ranks) and len(ranks) >= max(ranks)


def problems(out: Path) -> list[str]:
    return [path.read_text() for path in sorted(out.glob(f"*/{PROBLEM}"))]


def wanted_gpus(out: Path) -> int:
    return max((int(path.read_text() or 0) for path in out.glob(f"*/{WANTS_GPUS}")), default=0)
