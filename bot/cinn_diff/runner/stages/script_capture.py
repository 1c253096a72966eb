"""Runs a user's script, unchanged, until its to_static programs have been captured."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import signal
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...core.checks import Check, not_applicable, unresolved
from ...core.judge.runs import Failure
from ...core.search.eager_difference import without_training_graph
from ...wire.capture_files import (
    FACTS,
    TENSORS,
    Call,
    ModelFacts,
    read_calls,
    read_facts,
    write_call,
    write_facts,
)
from ...wire.script_protocol import (
    CALLING,
    COMPARING,
    HALTED,
    ScriptOrder,
    all_finished,
    any_process_has,
    problems,
    wanted_gpus,
)
from ...wire.tensors import append_tensor
from ..planning.tasks import Task
from ..processes.child_process import Child, describe_exit
from ..processes.devices import claim_more_gpus, pinned_by_index, visible_gpus
from ..processes.worker_client import BOOT
from ..processes.worker_pool import WorkerPool

SITE = BOOT.parent / "site"
MAX_EXCEPTION_LENGTH = 400
MAX_REASONS = 3
ONLY_DECOMPOSED = (
    "The gradients that the model takes itself could be traced only as the candidate decomposes them, "
    "so those rules were not checked against plain kernels."
)
# After its steps, a script runs on for this share of timeout.capture, so that its evaluation is seen.
LOOK_AHEAD_SHARE = 1 / 30
MIN_LOOK_AHEAD = 2.0


def capture_script(task: Task, pool: WorkerPool, folder: Path, notes: list[str]) -> Failure | None:
    failure = _run_script(task, pool, folder, notes, task.candidate.kind.decomposes)
    if not failure and (calls := [call for call in read_calls(folder) if call.decomposed_gradients]):
        plain = pool.new_folder()
        refused = _run_script(task, pool, plain, [], decompose_gradients=False)
        has_eager = all(_is_checked_eagerly(facts) for facts in read_facts(folder))
        if not (_take_references(calls, read_calls(plain)) or has_eager):
            notes.append(ONLY_DECOMPOSED)
            _add_check(folder, _without_plain_gradients(refused))
        shutil.rmtree(plain, ignore_errors=True)
    return failure


def _is_checked_eagerly(facts: ModelFacts) -> bool:
    return facts.checked_eagerly and not any(check.name.startswith("eager") for check in facts.checks)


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


def _run_script(
    task: Task, pool: WorkerPool, folder: Path, notes: list[str], decompose_gradients: bool
) -> Failure | None:
    """On the job's GPU at first, and again on more if it asks a launcher for them."""
    own = [pool.gpu] if pool.gpu else []
    first_notes = list(notes)
    failure = _run_once(task, pool, folder, notes, decompose_gradients, own)
    if not (pool.gpu and (count := wanted_gpus(folder))):
        return failure
    if count > len(present := visible_gpus()):
        return Failure(
            "config", f"The script asks for {count} GPUs, and this runner has {len(present)}. Ask for fewer."
        )
    notes[:] = first_notes
    for stale in folder.iterdir():
        shutil.rmtree(stale)
    # Another job may use this GPU during the wait.
    pool.close()
    with claim_more_gpus(pool.gpu, count) as gpus:
        return _run_once(task, pool, folder, notes, decompose_gradients, gpus)


def _run_once(
    task: Task,
    pool: WorkerPool,
    folder: Path,
    notes: list[str],
    decompose_gradients: bool,
    gpus: Sequence[str],
) -> Failure | None:
    model = task.model
    script = Path(task.target)
    if not task.source.is_path:
        command = [pool.python, "-m", task.target]
        cwd = task.root
    elif script.is_file():
        command = [*_interpreter(script, pool), str(script)]
        cwd = script.parent
    else:
        return Failure("config", f"{script} does not exist. Paths are relative to the config file.")
    if model.cwd and not (cwd := task.root / os.path.expanduser(model.cwd)).is_dir():
        return Failure("config", f"cwd: {cwd} is not a folder. Paths are relative to the config file.")
    exported = any(kind.exports for kind in model.pipeline_kinds)
    order = ScriptOrder(
        str(folder),
        str(task.root),
        model.steps,
        model.seed,
        task.setup.device,
        model.second_set,
        exported,
        decompose_gradients,
        len(gpus),
        look_ahead=max(MIN_LOOK_AHEAD, LOOK_AHEAD_SHARE * model.timeout.capture),
        compare=decompose_gradients == task.candidate.kind.decomposes,
        rules=task.rules,
        may_train=task.may_train,
    )
    env = pool.environment(task.capturing) | order.as_environment() | (pinned_by_index(gpus) if gpus else {})
    env["PYTHONPATH"] = os.pathsep.join(filter(None, (str(SITE), env.get("PYTHONPATH"))))
    env["PATH"] = os.pathsep.join(
        (str(_shims(pool)), os.path.dirname(pool.python), env.get("PATH", os.defpath))
    )

    since = pool.log.size
    deadline = time.monotonic() + model.timeout.capture
    child = Child([*command, *model.args], env, cwd)
    try:
        status = child.wait(deadline, pool.log, until=_Progress(folder, order.look_ahead).is_done)
    finally:
        child.end()

    log = pool.log.end(since)
    if excess := child.memory_excess:
        return Failure("memory", f"The script {model.source[1]} {excess}", log)
    if found := problems(folder):
        problem = pool.log.secrets.mask(found[0])
        return Failure("config", f"One of the script's graphs could not be captured: {problem}", log)
    if status:
        return Failure(
            "memory" if status == -signal.SIGKILL else "crash",
            f"The script {model.source[1]} {describe_exit(status)}.{_exception(log, task.root)}",
            log,
        )
    if status is None and not all_finished(folder):
        message = f"The script had not made its steps after {model.timeout.capture:g} s (timeout.capture)."
        return Failure("timeout", message, log)
    if missing := _what_is_missing(task, folder, pool):
        return Failure("config", missing, log)
    if status is None:
        notes.append(
            f"The script was stopped {order.look_ahead:.3g} s after its first {model.steps} steps. "
            "To reach later graphs, shorten its training through `args`, or raise timeout.capture."
        )
        _add_check(folder, not_applicable("later_graphs", "switched_off"))
    return None


class _Progress:
    """Reads the files that a script's processes write, to know when it may be ended."""

    def __init__(self, folder: Path, look_ahead: float) -> None:
        self._folder = folder
        self._look_ahead = look_ahead
        self._last_busy = time.monotonic()

    def is_done(self) -> bool:
        folder = self._folder
        if wanted_gpus(folder):
            return True
        is_finished = all_finished(folder) and not any_process_has(folder, COMPARING)
        if is_finished and any_process_has(folder, HALTED):
            return True
        if not is_finished or any_process_has(folder, CALLING):
            self._last_busy = time.monotonic()
        # A script that no longer calls Paddle cannot halt itself.
        return time.monotonic() - self._last_busy > 2 * self._look_ahead


def _what_is_missing(task: Task, folder: Path, pool: WorkerPool) -> str | None:
    """Say why the capture of a script that ended well is no basis for a verdict, if it is not."""
    calls = read_calls(folder)
    processes = read_facts(folder)
    reasons = [pool.log.secrets.mask(reason) for facts in processes for reason in facts.fallbacks or ()]
    if not calls and reasons:
        return f"The script calls to_static, but SOT compiled nothing: {'; '.join(reasons[:MAX_REASONS])}."
    if not calls:
        return "The script never ran a paddle.jit.to_static function. Switch to_static on in it."
    if any_process_has(folder, COMPARING) and not any_process_has(folder, HALTED):
        return "The script ended or hung while one of its calls was compared with eager mode. See its log."
    trains = task.model.mode == "train" and any(facts.trains for facts in processes)
    return without_training_graph(reasons) if trains and not any(call.training for call in calls) else None


def _add_check(folder: Path, check: Check) -> None:
    """Add a check to the facts of the script's first process."""
    process = min(folder.glob(f"*/{FACTS}")).parent
    (facts,) = read_facts(process)
    write_facts(process, replace(facts, checks=[*facts.checks, check]))


def _exception(log: str, root: Path) -> str:
    """The last exception in a log, with the line that raised it."""
    found = list(re.finditer(r"(?m)^\s*([\w.]*(Error|Exception)\b.*)", log))
    if not found:
        return ""
    frames = re.findall(r'File "(.+)", line (\d+)', log[: found[-1].start()])
    own = [
        f"{file.removeprefix(f'{root}/')}:{line}: "
        for file, line in frames
        if "/paddle/" not in file and not file.startswith("<")
    ]
    return f" {''.join(own[-1:])}{found[-1][1][:MAX_EXCEPTION_LENGTH]}"


def _shims(pool: WorkerPool) -> Path:
    """Makes `python` in a wrapper script the interpreter under test, whatever that one is called."""
    folder = pool.new_folder()
    for name in ("python", "python3"):
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.quote(pool.python)} "$@"\n')
        (folder / name).chmod(0o755)
    return folder


def _interpreter(script: Path, pool: WorkerPool) -> list[str]:
    if script.suffix == ".py":
        return [pool.python]
    pool.note_unknown_read("a shell script")
    with script.open("rb") as file:
        first = file.readline(256).decode(errors="replace")
    return first[2:].strip().split(maxsplit=1) if first.startswith("#!") else [shutil.which("bash") or "sh"]
