"""check_layer: one call for a user's own tests."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core.errors import CannotJudge
from ..core.results import Mode, ModelResult
from ..runner.processes.temporary_folders import temporary_folder
from ..runner.stages.capture import capture_request
from ..runner.suites.single_model import check_single, find_python, single_task


def check_layer(
    layer: Callable[..., Any],
    inputs: Any,
    *,
    baseline: str = "static",
    candidate: str = "cinn",
    mode: Mode = "eval",
    passes: Sequence[str] = (),
    rtol: float | None = None,
    atol: float | None = None,
    out: str | os.PathLike[str] | None = None,
) -> ModelResult:
    """Compare a layer under two pipelines, and return its row if it is within tolerance.

    Raise AssertionError with the first failing op if the layer is out of tolerance, and CannotJudge if there
    is no verdict. `inputs` is a list or a dict of arguments. `out` is a folder for the report and the
    reproducer. A copy of the layer is traced in this process, and the compilers run in child processes.
    """
    __tracebackhide__ = True
    from ..worker.capture.model_capture import capture_here

    name = type(layer).__name__
    keys = {"name": name, "file": name, "baseline": baseline, "candidate": candidate, "mode": mode}
    task = single_task(
        "check_layer", {**keys, "passes": list(passes), "tolerance": {"rtol": rtol, "atol": atol}}, Path.cwd()
    )
    with temporary_folder() as scratch:
        captured = scratch / "capture"
        capture_here(capture_request(task, captured), layer, inputs)
        folder = Path(out).absolute() if out else scratch / "out"
        row = check_single(replace(task, captured=captured), find_python(None), folder)
    if row.verdict == "error":
        raise CannotJudge(row.message)
    if row.verdict == "fail":
        raise AssertionError(_explain(row, folder if out else None))
    return row


def _explain(row: ModelResult, out: Path | None) -> str:
    detail = row.message or f"max abs error {row.max_abs_error}"
    lines = [f"{row.name}, {row.baseline} against {row.candidate}: {row.status}, {detail}"]
    for fault in row.faults:
        lines.append(
            f"{fault.op} ({fault.phase}) at {fault.source}, in the subgraph {', '.join(fault.slice)}"
        )
        if out and fault.repro:
            lines.append(f"Reproduce it: python {out / fault.repro}")
    return "\n".join(lines)
