"""The runner's handle on one worker process. It enforces deadlines, and restarts the worker if it dies."""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import cast

from ...core.compare.runs import OUT_OF_MEMORY, PROCESS_ENDED, Failure
from ...wire.address_space import address_space_left
from ...wire.requests import PICKLE_PROTOCOL, Answer, Request
from .child_process import Child, describe_exit
from .crash_log import NO_TOOLKIT, compile_error, describe_crash
from .memory_watch import resident_bytes
from .worker_log import Log

BOOT = Path(__file__).resolve().parents[2] / "worker" / "boot.py"
START_SECONDS = 300.0
# For each stage: the key of its deadline, and its description in messages.
_STAGES = {
    "capture": ("capture", "building and tracing the model"),
    "compile": ("compile", "compiling"),
    "first run": ("run", "running"),
    "run": ("run", "running"),
    "second run": ("run", "making its second run"),
}
# With less address space than this, a new thread may get no stack or heap.
STARVED_BYTES = 128 << 20


@dataclass(frozen=True)
class Deadlines:
    """Seconds for each stage of a request."""

    capture: float = 600.0
    compile: float = 600.0
    run: float = 120.0

    def set_up(self, build_seconds: float) -> float:
        """Return the extra seconds for a build's first run, in which Paddle sets up its executor.

        The set-up counts as compiling. Its time grows with the square of a program's length, while the build
        time grows linearly: 3,000 decomposed ops take 0.7 s to build and 17 s to set up. The result allows
        several times that.
        """
        return min(20 * build_seconds + 200 * build_seconds**2, self.compile)


class WorkerClient:
    def __init__(self, python: str, device: str, env: Mapping[str, str], folder: Path) -> None:
        self._command = (python, str(BOOT))
        self._device = device
        self._env = env
        self._folder = folder
        self._child: Child | None = None
        self._ready = False
        self._bytes_at_start = 0

    @property
    def grown_bytes(self) -> int:
        """Return how much memory the worker has taken since it imported Paddle."""
        return resident_bytes(self._child.pid) - self._bytes_at_start if self._child and self._ready else 0

    def start(self) -> None:
        """Start the worker without waiting for it, so that several workers can import Paddle in parallel."""
        if self._child and (self._child.exit_status is None or not self._ready):
            return
        self.close()
        their_requests, our_requests = os.pipe()
        our_answers, their_answers = os.pipe()
        self._requests = Connection(our_requests, readable=False)
        self._answers = Connection(our_answers, writable=False)
        theirs = (their_requests, their_answers)
        try:
            self._child = Child(
                [*self._command, *map(str, theirs), self._device], self._env, self._folder, theirs
            )
        finally:
            for descriptor in theirs:
                os.close(descriptor)

    def ask(self, request: Request[Answer], deadlines: Deadlines, log: Log) -> Answer | Failure:
        """Send a request, starting the worker if needed, and return its answer or a Failure."""
        self.start()
        if not self._ready:
            started = self._await(Deadlines(compile=START_SECONDS), log)
            if isinstance(started, Failure):
                self.close()
                if started.kind in ("machine", "memory"):
                    return started
                message = f"Paddle could not be imported by {self._command[0]}. See the log for the cause."
                return Failure("machine", message, started.log)
            assert self._child
            self._ready = True
            self._bytes_at_start = resident_bytes(self._child.pid)
        with contextlib.suppress(BrokenPipeError):
            self._requests.send_bytes(pickle.dumps(request, PICKLE_PROTOCOL))
        return cast("Answer | Failure", self._await(deadlines, log))

    def kill(self) -> None:
        """Kill the worker from any thread. The thread that waits for its answer then cleans up."""
        if child := self._child:
            child.kill()

    def close(self) -> None:
        """End the worker's process. The next request starts a new process."""
        if self._child:
            self._child.end()
            self._requests.close()
            self._answers.close()
        self._child = None
        self._ready = False

    def _await(self, deadlines: Deadlines, log: Log) -> object:
        """Wait for the worker's answer, with a new deadline for each stage. Return it or a Failure."""
        child = self._child
        assert child
        since = log.size
        stage = "compile"
        entered = time.monotonic()
        deadline = entered + deadlines.compile
        while child.wait_to_read(self._answers.fileno(), deadline, log):
            try:
                answer = pickle.loads(self._answers.recv_bytes())
            except (EOFError, OSError):
                child.wait(deadline, log)
                break
            if not isinstance(answer, str):
                child.drain(log)
                return _with_cause(answer, log, since) if isinstance(answer, Failure) else answer
            set_up = deadlines.set_up(time.monotonic() - entered) if answer == "first run" else 0.0
            stage = answer
            entered = time.monotonic()
            deadline = entered + getattr(deadlines, _STAGES[stage][0]) + set_up
        if (status := child.exit_status) is not None:
            child.drain(log)
            self.close()
            if excess := child.memory_excess:
                return Failure("memory", f"While {_STAGES[stage][1]}, the process {excess}", log.end(since))
            return _with_cause(_death(status, stage, log, since), log, since)
        starved = address_space_left(child.pid) < STARVED_BYTES
        self.close()
        key, doing = _STAGES[stage]
        message = f"No result after {getattr(deadlines, key):g} s of {doing} (timeout.{key})."
        if starved:
            return Failure("memory", f"{message} It is out of memory; raise `ulimit -v`.", log.end(since))
        return Failure("timeout", message, log.end(since))


def _with_cause(failure: Failure, log: Log, since: int) -> Failure:
    """Return the failure with its log, and with CINN's compile error as the message if the log has one.

    CINN only logs why a kernel did not compile. Then it raises a fixed text or, with several threads, aborts.
    """
    failure = replace(failure, message=log.secrets.mask(failure.message), log=log.end(since))
    cause = compile_error(log.text(since))
    if not cause or failure.kind not in ("crash", "memory"):
        return failure
    failure = replace(failure, message=f"CINN: {cause}")
    if OUT_OF_MEMORY.search(cause):
        return replace(failure, kind="memory")
    return replace(failure, kind="machine") if NO_TOOLKIT.search(cause) else failure


def _death(status: int, stage: str, log: Log, since: int) -> Failure:
    """Return the Failure for a worker that exited during this stage."""
    message = f"{PROCESS_ENDED} {describe_exit(status)} while {_STAGES[stage][1]}."
    # An allocation that fails in a thread of the executor aborts the process, and OpenBLAS just exits.
    if status == -signal.SIGKILL or OUT_OF_MEMORY.search(log.end(since)):
        return Failure("memory", f"{message} The machine may have run out of memory or threads.")
    # A compiler does not send these signals to itself.
    outside = -status in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGXFSZ)
    if outside:
        return Failure("machine", message)
    return Failure("crash", " ".join([message, *describe_crash(log.text(since))]))
