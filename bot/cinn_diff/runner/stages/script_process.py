"""Runs a user's script unchanged, with cinn-diff's hooks inside it, and stops it once it is captured."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...core.compare.runs import Failure
from ...core.pipelines import Pipeline
from ...wire.script_protocol import (
    CALLING,
    COMPARING,
    HALTED,
    STEPS_MADE,
    ScriptRequest,
    all_finished,
    any_process_has,
    problems,
    wanted_gpus,
)
from ..planning.tasks import Task
from ..processes.child_process import Child, describe_exit
from ..processes.devices import claim_more_gpus, pinned_by_index, visible_gpus
from ..processes.worker_client import BOOT
from ..processes.worker_pool import WorkerPool

SITE = BOOT.parent / "site"
MAX_EXCEPTION_LENGTH = 400


@dataclass(frozen=True)
class ScriptEnd:
    failure: Failure | None = None
    # Whether the script was still running when the runner stopped it.
    was_stopped: bool = False
    log: str = ""


def script_request(task: Task, folder: Path) -> ScriptRequest:
    """Return the settings for the hook that captures the task's script into `folder`."""
    model = task.model
    return ScriptRequest(
        str(folder),
        str(task.root),
        model.steps,
        model.seed,
        task.setup.device,
        model.second_set,
        exported=any(kind.exports for kind in model.pipeline_kinds),
        decompose_gradients=task.candidate.kind.decomposes,
        rules=task.rules,
        may_train=task.may_train,
    )


def run_script(task: Task, pool: WorkerPool, request: ScriptRequest, pipeline: Pipeline) -> ScriptEnd:
    """Run the script on the job's GPU. If it asks a launcher for more GPUs, run it again on that many."""
    folder = Path(request.out)
    end = _run_once(task, pool, request, pipeline, [pool.gpu] if pool.gpu else [])
    if not (pool.gpu and (count := wanted_gpus(folder))):
        return end
    if count > len(present := visible_gpus()):
        message = f"The script asks for {count} GPUs, and this runner has {len(present)}. Ask for fewer."
        return ScriptEnd(Failure("config", message))
    for stale in folder.iterdir():
        shutil.rmtree(stale)
    # Another job may use this GPU during the wait.
    pool.close()
    with claim_more_gpus(pool.gpu, count) as gpus:
        return _run_once(task, pool, request, pipeline, gpus)


def _run_once(
    task: Task, pool: WorkerPool, request: ScriptRequest, pipeline: Pipeline, gpus: Sequence[str]
) -> ScriptEnd:
    """Run the script on these GPUs until it ends, is captured or times out. Return how it ended."""
    model = task.model
    folder = Path(request.out)
    script = Path(task.target)
    if not task.source.is_path:
        command = [pool.python, "-m", task.target]
        cwd = task.root
    elif script.is_file():
        command = [*_interpreter(script, pool), str(script)]
        cwd = script.parent
    else:
        return ScriptEnd(
            Failure("config", f"{script} does not exist. Paths are relative to the config file.")
        )
    if model.cwd and not (cwd := task.root / os.path.expanduser(model.cwd)).is_dir():
        return ScriptEnd(
            Failure("config", f"cwd: {cwd} is not a folder. Paths are relative to the config file.")
        )
    env = pool.environment(pipeline) | replace(request, gpus=len(gpus)).as_environment()
    env |= pinned_by_index(gpus) if gpus else {}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, (str(SITE), env.get("PYTHONPATH"))))
    env["PATH"] = os.pathsep.join(
        (str(_shims(pool)), os.path.dirname(pool.python), env.get("PATH", os.defpath))
    )

    since = pool.log.size
    seconds = model.timeout.capture + (model.timeout.compile if pipeline.kind.compiles else 0)
    progress = _Progress(request, seconds)
    later_steps = request.training.steps if request.training else 0
    child = Child([*command, *model.args], env, cwd)
    try:
        status = child.wait(time.monotonic() + seconds * (1 + later_steps), pool.log, progress.is_done)
    finally:
        child.end()

    log = pool.log.end(since)
    failure = None
    if excess := child.memory_excess:
        failure = Failure("memory", f"The script {model.source[1]} {excess}", log)
    elif found := problems(folder):
        problem = pool.log.secrets.mask(found[0])
        failure = Failure("config", f"One of the script's graphs could not be captured: {problem}", log)
    elif status:
        message = f"The script {model.source[1]} {describe_exit(status)}.{_exception(log, task.root)}"
        failure = Failure("memory" if status == -signal.SIGKILL else "crash", message, log)
    elif status is None and not all_finished(folder):
        failure = Failure("timeout", _why_unfinished(request, seconds), log)
    return ScriptEnd(failure, status is None, log)


def _why_unfinished(request: ScriptRequest, seconds: float) -> str:
    """Return the message for a script that was stopped before it had made all its steps."""
    if request.training and any_process_has(Path(request.out), STEPS_MADE):
        return (
            f"The script made no step for {seconds:g} s, and its loss curve needs {request.training.steps} "
            "steps. Set loss_curve to the number of steps that the script makes, or raise timeout.capture."
        )
    return (
        f"The script had not made its steps after {seconds:g} s. "
        "Raise timeout.capture, or shorten the script's start-up."
    )


class _Progress:
    """Reads the files that a script's processes write, to know when the script may be stopped."""

    def __init__(self, request: ScriptRequest, timeout: float) -> None:
        """`timeout` limits the time until the checked steps are made, and then the time of each step."""
        self._request = request
        self._folder = Path(request.out)
        self._timeout = timeout
        self._started = time.time()
        self._last_busy = self._started

    def is_done(self) -> bool:
        """Return whether to stop the script: its capture is over, its time is over, or it needs more GPUs."""
        folder = self._folder
        now = time.time()
        if wanted_gpus(folder) or now - (self._last_step() or self._started) > self._timeout:
            return True
        if not all_finished(folder):
            self._last_busy = now
            return False
        if self._is_busy():
            self._last_busy = now
        is_halted = any_process_has(folder, HALTED) and not any_process_has(folder, COMPARING)
        # A script that no longer calls Paddle cannot halt itself.
        return is_halted or now - self._last_busy > 2 * self._request.look_ahead

    def _last_step(self) -> float | None:
        """Return the time of the script's last step, or None until the checked steps are made."""
        markers = self._folder.glob(f"*/{STEPS_MADE}")
        return max((marker.stat().st_mtime for marker in markers), default=None)

    def _is_busy(self) -> bool:
        """Return whether a process is in a checked to_static call, or is comparing that call."""
        return any_process_has(self._folder, CALLING) or any_process_has(self._folder, COMPARING)


def _exception(log: str, root: Path) -> str:
    """Return the last exception in a log with the line that raised it, or an empty string."""
    found = list(re.finditer(r"(?m)^\s*([\w.]*(Error|Exception)\b.*)", log))
    if not found:
        return ""
    frames = re.findall(r'File "(.+)", line (\d+)', log[: found[-1].start()])
    own = [
        f"{file.removeprefix(f'{root}/')}:{line}: "
        for file, line in frames
        if "/paddle/" not in file and not file.startswith(("<", str(BOOT.parent)))
    ]
    return f" {''.join(own[-1:])}{found[-1][1][:MAX_EXCEPTION_LENGTH]}"


def _shims(pool: WorkerPool) -> Path:
    """Return a folder for PATH in which `python` and `python3` start the interpreter under test."""
    folder = pool.new_folder()
    for name in ("python", "python3"):
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.quote(pool.python)} "$@"\n')
        (folder / name).chmod(0o755)
    return folder


def _interpreter(script: Path, pool: WorkerPool) -> list[str]:
    """Return the command that runs a script: Python, the script's `#!` line, or a shell."""
    if script.suffix == ".py":
        return [pool.python]
    pool.note_unknown_read("a shell script")
    with script.open("rb") as file:
        first = file.readline(256).decode(errors="replace")
    return first[2:].strip().split(maxsplit=1) if first.startswith("#!") else [shutil.which("bash") or "sh"]
