"""Runs a user's script, unchanged, until its to_static programs have been captured."""

from __future__ import annotations

import os
import shlex
import shutil
import signal
import time
from pathlib import Path

from ..core.runs import Failure
from ..wire.script_protocol import ScriptOrder, all_finished, problems
from .child_process import Child, describe_exit
from .tasks import Task
from .worker_client import BOOT
from .worker_pool import WorkerPool

SITE = BOOT.parent / "site"


def capture_script(task: Task, pool: WorkerPool, folder: Path, notes: list[str]) -> Failure | None:
    script, model = Path(task.target), task.model
    if not script.is_file():
        return Failure("config", f"{script} does not exist. Paths are relative to the config file.")
    order = ScriptOrder(str(folder), str(task.root), model.steps, model.seed, task.setup.device)
    env = pool.environment(task.capturing) | order.as_environment()
    env["PYTHONPATH"] = os.pathsep.join(filter(None, (str(SITE), env.get("PYTHONPATH"))))
    env["PATH"] = os.pathsep.join(
        (str(_shims(pool)), os.path.dirname(pool.python), env.get("PATH", os.defpath))
    )

    since = pool.log.size
    deadline = time.monotonic() + model.timeout.capture
    child = Child([*_interpreter(script, pool.python), str(script), *model.args], env, script.parent)
    try:
        while (
            (status := child.exit_status) is None and not all_finished(folder) and time.monotonic() < deadline
        ):
            child.wait_briefly(pool.log)
        child.drain(pool.log)
    finally:
        child.end()

    log = pool.log.end(since)
    if found := problems(folder):
        return Failure("config", f"One of the script's graphs could not be captured: {found[0]}", log)
    if status:
        return Failure(
            "memory" if status == -signal.SIGKILL else "crash", f"The script {describe_exit(status)}.", log
        )
    if status is None and not all_finished(folder):
        message = f"The script had not made its steps after {model.timeout.capture:g} s (timeout.capture)."
        return Failure("timeout", message, log)
    if not any(folder.rglob("call-*.json")):
        return Failure(
            "config", "The script never ran a paddle.jit.to_static function. Switch to_static on in it.", log
        )
    if status is None:
        notes.append(f"The script was stopped after {model.steps} steps; later graphs were not seen.")
    return None


def _shims(pool: WorkerPool) -> Path:
    """Makes `python` in a wrapper script the interpreter under test, whatever that one is called."""
    folder = pool.new_folder()
    for name in ("python", "python3"):
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.quote(pool.python)} "$@"\n')
        (folder / name).chmod(0o755)
    return folder


def _interpreter(script: Path, python: str) -> list[str]:
    if script.suffix == ".py":
        return [python]
    with script.open("rb") as file:
        first = file.readline(256).decode(errors="replace")
    return first[2:].strip().split(maxsplit=1) if first.startswith("#!") else [shutil.which("bash") or "sh"]
