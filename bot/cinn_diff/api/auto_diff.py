"""auto_diff: compares the two runs of an Env, or two tensor dumps."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from ..core.arrays import same_bits
from ..core.compare.tensors import compare_all
from ..core.errors import CannotJudge
from ..core.results import CANDIDATE_WRONG, Fault, ModelResult
from ..dumps.records import Record, diff_dumps
from ..runner.planning.tasks import Task
from ..runner.suites.single_model import check_single, single_task
from ..wire.capture_files import read_calls, read_graph
from ..wire.tensors import StoredTensors
from .env_folders import CAPTURE, REPORT, Manifest, is_ours


def auto_diff(
    base_path: str | os.PathLike[str],
    compare_path: str | os.PathLike[str],
    rtol: float = 1e-6,
    atol: float = 1e-6,
    *,
    baseline: str | None = None,
    candidate: str | None = None,
) -> list[Record]:
    """Return `{"type", "event"}` records. The list is empty only if tensors were compared and agreed.

    Raise CannotJudge if there is nothing to compare. `baseline` and `candidate` override those of the Env.
    """
    base = Path(base_path).absolute()
    other = Path(compare_path).absolute()
    if not is_ours(base) and not is_ours(other):
        return diff_dumps(base, other, rtol, atol)
    base_run = _finished(base, "run_base_model")
    cinn_run = _finished(other, "run_cinn_model")

    keys: dict[str, Any] = {
        **cinn_run.keys,
        "tolerance": {"rtol": rtol, "atol": atol},
        "noise": bool(rtol or atol),
    }
    keys |= {"env": {}, "baseline_env": base_run.keys["env"], "candidate_env": cinn_run.keys["env"]}
    keys |= {side: name for side, name in (("baseline", baseline), ("candidate", candidate)) if name}
    task = single_task("auto_diff", keys, Path(keys["script"]).parent)
    row = check_single(replace(task, captured=other / CAPTURE), cinn_run.python, other / REPORT)
    if row.verdict == "error":
        raise CannotJudge(f"{row.message}\n{row.log_tail or ''}".strip())
    records = list(_differences_between_runs(base / CAPTURE, other / CAPTURE, task))
    if row.status in CANDIDATE_WRONG:
        faults: list[Fault | None] = [*row.faults] or [None]
        records += [_record(row, fault, other / REPORT) for fault in faults]
    return records


def _finished(folder: Path, method: str) -> Manifest:
    if not is_ours(folder) or not (manifest := Manifest.read(folder)).finished:
        raise CannotJudge(f"{folder} holds no finished run. Call {method}() first.")
    return manifest


def _record(row: ModelResult, fault: Fault | None, report: Path) -> Record:
    """Return a fault, or a failing row with no fault, as a record of PaDiff's auto_diff."""
    mismatch = (fault and fault.mismatch) or row.mismatch
    event: dict[str, Any] = {
        "status": row.status,
        "message": row.message,
        "max_abs_error": row.max_abs_error,
        "max_rel_error": row.max_rel_error,
        **{
            key: getattr(fault, key, None)
            for key in ("op", "phase", "slice", "layer", "source", "stage", "deny_ops")
        },
        "pass": fault.guilty_pass if fault else None,
        "repro": str(report / fault.repro) if fault and fault.repro else None,
    }
    return _output_diff(mismatch.tensor if mismatch else "", event)


def _output_diff(tensor: str, event: dict[str, Any]) -> Record:
    """Return a record with PaDiff's type and keys. Paddle 3 has no clusters or CINN names to fill in."""
    names = {
        "cluster_idx": None,
        "cluster_output_diff_paddle_name": tensor,
        "cluster_output_diff_cinn_name": "",
    }
    return {"type": "cluster_output_diff", "event": names | event}


def _differences_between_runs(base: Path, other: Path, task: Task) -> Iterator[Record]:
    """Yield a record if the script itself computed different results in the two runs.

    The replay checks the compiler. This checks what `cinn_env` changed in the script.
    """
    graph = cache(read_graph)
    for first, second in zip(read_calls(base), read_calls(other), strict=False):
        inputs = [call.inputs(graph(call.folder)) for call in (first, second)]
        if len(inputs[0]) != len(inputs[1]) or not all(
            same_bits(a.read(), b.read()) for a, b in zip(*inputs, strict=True)
        ):
            message = "The two runs had different inputs, so both pipelines got those of the second."
            warnings.warn(message, stacklevel=3)
            return
        outputs = [
            StoredTensors({f"output {place}": stored for place, stored in enumerate(call.reference.values())})
            for call in (first, second)
        ]
        for comparison in compare_all(outputs[0], outputs[1], task.rules.tolerances):
            if comparison.mismatch:
                event = {
                    "message": "cinn_env changes what the script computes, before any compiler.",
                    "max_abs_error": comparison.max_abs_error,
                    "max_rel_error": comparison.max_rel_error,
                }
                yield _output_diff(comparison.tensor, event)
                return
