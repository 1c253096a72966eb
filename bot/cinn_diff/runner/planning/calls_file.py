"""Reads the file of a `calls` model."""

from __future__ import annotations

from pathlib import Path

from ...cases.notation import BadLine, read_calls
from ...cases.plans import CallPlan, Plan
from ...formats.config import ModelConfig

MAX_ELEMENTS = 1_000_000
MAX_BAD_LINES_SHOWN = 5


def traced_plans(model: ModelConfig, path: Path) -> tuple[list[Plan], str | None]:
    """Return a plan for each valid line of a calls file, and a message about any problem."""
    plans: list[Plan] = []
    bad = []
    try:
        with path.open(encoding="utf-8-sig") as lines:
            for number, call in read_calls(lines):
                if isinstance(call, BadLine):
                    bad.append(f"line {number}: {call}")
                else:
                    plans.append(CallPlan(number, call, model.seed, model.max_elements or MAX_ELEMENTS))
    except OSError as problem:
        return [], f"Cannot read {path}: {problem.strerror}. Paths are relative to the config file."
    except UnicodeDecodeError:
        return [], f"{model.calls} is not UTF-8. Save it as UTF-8."
    if bad:
        more = f"; and {len(bad) - MAX_BAD_LINES_SHOWN:,} more" if bad[MAX_BAD_LINES_SHOWN:] else ""
        shown = "; ".join(bad[:MAX_BAD_LINES_SHOWN])
        return plans, f"{model.calls}, {shown}{more}. Fix or remove these lines."
    if not plans:
        return plans, f"{model.calls} holds no call. Write one call on each line, as docs/sweep.md shows."
    return plans, None
