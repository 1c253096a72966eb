"""Writes a fault's calls as a short block of Python that compiles them, compares the sides and asserts.

The run that finds the fault tests the block. The publisher writes the same block again from results.json.
"""

from __future__ import annotations

import re

from ..core.code.printing import C_OPS, TO_NUMPY, call_text, is_runnable
from ..core.pipelines import PIPELINES
from ..core.results import Code
from .rendering import bundled_folder, render
from .safe_text import MAX_BLOCK

BLOCK_FILE = "pasted.py"
MAX_LINES = 30
# The line that starts with this text runs the baseline. Every later line belongs to the candidate.
BASELINE_LINE = "expected = "


def pasted_block(code: Code | None) -> str:
    """Return the block, or "" if it was not tested, is too long, or holds anything but Paddle calls."""
    assertion = code.assertion if code else None
    if not (code and assertion and is_runnable(code, assertion)):
        return ""
    templates = [f"test/{name}.py.j2" for name in (assertion.baseline, assertion.candidate)]
    if not all((bundled_folder() / template).exists() for template in templates):
        return ""
    values = {
        "assertion": assertion,
        "templates": templates,
        "kinds": [PIPELINES[assertion.baseline], PIPELINES[assertion.candidate]],
        "inputs": [given for given in code.inputs if not given.name.startswith("self.")],
        "weights": [given for given in code.inputs if given.name.startswith("self.")],
        "calls": [call_text(call) for call in code.calls],
        "uses_c_ops": any(call.module == C_OPS for call in code.calls),
        "outputs": code.outputs,
        "to_numpy": TO_NUMPY[assertion.as_float32 and not assertion.form_only],
    }
    lines = render("test/block.py.j2", values).strip().splitlines()
    if len(lines) > MAX_LINES:
        lines = [line for line in lines if line]
    block = "\n".join(lines) + "\n"
    return block if len(lines) <= MAX_LINES and len(block) <= MAX_BLOCK else ""


def shows_fault(block: str, exit_status: int | None, output: str, crashes: bool) -> bool:
    """Return whether a run of the block failed on the candidate's side, in the same way as the fault."""
    if not exit_status:
        return False
    if exit_status < 0:
        return crashes
    lines = block.splitlines()
    baseline_end = next(number for number, line in enumerate(lines, 1) if line.startswith(BASELINE_LINE))
    raised_at = re.search(rf'{re.escape(BLOCK_FILE)}", line (\d+), in <module>', output)
    if not raised_at or int(raised_at[1]) <= baseline_end:
        return False
    return crashes != (int(raised_at[1]) == len(lines))
