"""Runs a user's script on plain kernels until its to_static programs have been captured."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...core.checks import Check, not_applicable, unresolved
from ...core.compare.runs import Failure
from ...core.search.eager_difference import without_training_graph
from ...wire.capture_files import FACTS, TENSORS, Call, read_calls, read_facts, write_call, write_facts
from ...wire.script_protocol import COMPARING, HALTED, any_process_has
from ...wire.tensors import append_tensor
from ...wire.training_files import TrainingRequest
from ..planning.tasks import Task
from ..processes.worker_pool import WorkerPool
from .script_process import run_script, script_request

MAX_REASONS = 3
ONLY_DECOMPOSED = (
    "The model computes gradients inside forward. They could be traced only with the candidate's "
    "decomposition rules, so those rules were not checked against plain kernels."
)
# After its steps, a script continues for this share of timeout.capture, so that its evaluation is captured.
LOOK_AHEAD_SHARE = 1 / 30
MIN_LOOK_AHEAD = 2.0


def training_folder(capture_folder: Path) -> Path:
    """Return the folder to which a script's capture writes its loss curve on plain kernels."""
    return capture_folder.with_name(f"{capture_folder.name}-training")


def capture_script(task: Task, pool: WorkerPool, folder: Path, notes: list[str]) -> Failure | None:
    """Run the task's script to capture its programs into `folder`, and return any failure."""
    seconds = task.model.timeout.capture
    request = replace(
        script_request(task, folder), look_ahead=max(MIN_LOOK_AHEAD, LOOK_AHEAD_SHARE * seconds)
    )
    if steps := task.training_steps:
        out = str(training_folder(folder))
        request = replace(request, training=TrainingRequest(out, steps, (steps - 1,)))
    end = run_script(task, pool, request, task.capturing)
    if end.failure:
        return end.failure
    if missing := what_is_missing(task, folder, pool, "script"):
        return Failure("config", missing, end.log)
    if end.was_stopped:
        notes.append(
            f"The script was stopped {request.look_ahead:.3g} s after its last checked step. "
            "To reach later graphs, shorten its training through `args`, or raise timeout.capture."
        )
        add_check(folder, not_applicable("later_graphs", "switched_off"))
    if calls := [call for call in read_calls(folder) if call.decomposed_gradients]:
        plain = pool.new_folder()
        again = replace(request, out=str(plain), decompose_gradients=False, compare=False, training=None)
        refused = run_script(task, pool, again, task.capturing).failure
        if not (_take_references(calls, read_calls(plain)) or is_checked_eagerly(folder)):
            notes.append(ONLY_DECOMPOSED)
            add_check(folder, _without_plain_gradients(refused))
        shutil.rmtree(plain, ignore_errors=True)
    return None


def is_checked_eagerly(folder: Path) -> bool:
    """Return whether every process was fully compared with eager mode."""
    processes = read_facts(folder)
    left_out = (check for facts in processes for check in facts.checks if check.name.startswith("eager"))
    return all(facts.checked_eagerly for facts in processes) and not any(left_out)


def _without_plain_gradients(failure: Failure | None) -> Check:
    """Return the check for gradients that the model computes itself, when no plain run could verify them."""
    if failure and failure.kind == "crash":
        # Plain kernels lack the higher derivatives of many ops, so nothing gives a reference.
        return not_applicable("inner_gradients", "no_right_value")
    other_data = "The script's second run had different data. Seed its random generators and data loaders."
    cause = failure.message if failure else other_data
    return unresolved("inner_gradients", f"{ONLY_DECOMPOSED} {cause}")


def _take_references(calls: Sequence[Call], plain: Sequence[Call]) -> int:
    """Copy the outputs of a plain run into `calls` as their references, and return how many calls got them.

    Both sides of a replay share the gradients that were decomposed during tracing. Only a plain run can check
    those gradients.
    """
    taken = 0
    for call in calls:
        plain_call = next(
            (other for other in plain if other.order == call.order and _same_data(call, other)), None
        )
        if plain_call and len(plain_call.reference) == len(call.reference) > 0:
            copies = (append_tensor(call.folder / TENSORS, at.read()) for at in plain_call.reference.values())
            write_call(replace(call, reference=dict(zip(call.reference, copies, strict=True))))
            taken += 1
    return taken


def _same_data(first: Call, second: Call) -> bool:
    """Return whether two calls have the same input and weight bytes, in any order."""
    first_data, second_data = (
        sorted(stored.read().tobytes() for stored in call.feeds.values()) for call in (first, second)
    )
    return first_data == second_data


def what_is_missing(task: Task, folder: Path, pool: WorkerPool, noun: str) -> str | None:
    """Return why a script or a test that ran gave no capture that can be checked, or None if it gave one."""
    calls = read_calls(folder)
    processes = read_facts(folder)
    reasons = [pool.log.secrets.mask(reason) for facts in processes for reason in facts.fallbacks or ()]
    if not calls and reasons:
        return f"The {noun} calls to_static, but SOT compiled nothing: {'; '.join(reasons[:MAX_REASONS])}."
    if not calls:
        return f"The {noun} never ran a paddle.jit.to_static function. Switch to_static on in it."
    if any_process_has(folder, COMPARING) and not any_process_has(folder, HALTED):
        return f"The {noun} ended or hung while one of its calls was compared with eager mode. See its log."
    trains = task.model.mode == "train" and any(facts.trains for facts in processes)
    return without_training_graph(reasons) if trains and not any(call.training for call in calls) else None


def add_check(folder: Path, check: Check) -> None:
    """Add a check to the facts of the script's first process."""
    process = min(folder.glob(f"*/{FACTS}")).parent
    (facts,) = read_facts(process)
    write_facts(process, replace(facts, checks=[*facts.checks, check]))
