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
