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
    "The gradients that the model takes itself could be traced only as the candidate decomposes them, "
    "so those rules were not checked against plain kernels."
)
# After its steps, a script runs on for this share of timeout.capture, so that its evaluation is seen.
LOOK_AHEAD_SHARE = 1 / 30
MIN_LOOK_AHEAD = 2.0
# A slow script's loss curve ends after this share of timeout.capture.
TRAINING_SHARE = 1 / 2


def training_folder(capture_folder: Path) -> Path:
    """Return where a script's capture leaves its loss curve, which is that of plain kernels."""
    return capture_folder.with_name(f"{capture_folder.name}-training")


def capture_script(task: Task, pool: WorkerPool, folder: Path, notes: list[str]) -> Failure | None:
    seconds = task.model.timeout.capture
    order = replace(script_request(task, folder), look_ahead=max(MIN_LOOK_AHEAD, LOOK_AHEAD_SHARE * seconds))
    if steps := task.training_steps:
        out = str(training_folder(folder))
        order = replace(
            order, training=TrainingRequest(out, steps, (steps - 1,), None, TRAINING_SHARE * seconds)
        )
    end = run_script(task, pool, order, task.capturing)
    if end.failure:
        return end.failure
    if missing := what_is_missing(task, folder, pool, "script"):
        return Failure("config", missing, end.log)
    if end.was_stopped:
        notes.append(
            f"The script was stopped {order.look_ahead:.3g} s after the steps that were followed. "
            "To reach later graphs, shorten its training through `args`, or raise timeout.capture."
        )
        add_check(folder, not_applicable("later_graphs", "switched_off"))
    if calls := [call for call in read_calls(folder) if call.decomposed_gradients]:
        plain = pool.new_folder()
        again = replace(order, out=str(plain), decompose_gradients=False, compare=False, training=None)
        refused = run_script(task, pool, again, task.capturing).failure
        if not (_take_references(calls, read_calls(plain)) or is_checked_eagerly(folder)):
            notes.append(ONLY_DECOMPOSED)
            add_check(folder, _without_plain_gradients(refused))
        shutil.rmtree(plain, ignore_errors=True)
    return None


def is_checked_eagerly(folder: Path) -> bool:
    """Whether each process was compared with eager mode, with no part of that left out."""
    processes = read_facts(folder)
    left_out = (check for facts in processes for check in facts.checks if check.name.startswith("eager"))
    return all(facts.checked_eagerly for facts in processes) and not any(left_out)


def _without_plain_gradients(failure: Failure | None) -> Check:
    """Give the outcome for inner gradients that no run on plain kernels could check."""
    if failure and failure.kind == "crash":
        # Plain kernels lack the higher derivatives of many ops, so nothing gives a reference.
        return not_applicable("inner_gradients", "no_right_value")
    cause = failure.message if failure else "Its second run had other data. Seed what it draws or loads."
    return unresolved("inner_gradients", f"{ONLY_DECOMPOSED} {cause}")


def _take_references(calls: Sequence[Call], plain: Sequence[Call]) -> int:
    """Both sides of a replay share gradients that were decomposed while tracing. A plain run checks those."""
    taken = 0
    for call in calls:
        twin = next((other for other in plain if other.order == call.order and _same_data(call, other)), None)
        if twin and len(twin.reference) == len(call.reference) > 0:
            copies = (append_tensor(call.folder / TENSORS, at.read()) for at in twin.reference.values())
            write_call(replace(call, reference=dict(zip(call.reference, copies, strict=True))))
            taken += 1
    return taken


def _same_data(first: Call, second: Call) -> bool:
    one, other = (sorted(at.read().tobytes() for at in call.feeds.values()) for call in (first, second))
    return one == other


def what_is_missing(task: Task, folder: Path, pool: WorkerPool, noun: str) -> str | None:
    """Say why the capture of a script or a test that ended well is no basis for a verdict, if it is not."""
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
