"""Runs a child process under a keeper, so that neither it nor its descendants outlive the runner."""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...core.errors import CannotJudge
from . import keeper
from .memory_watch import GIGABYTE, MEMORY_VARIABLE, describe_excess
from .stopping import POLL_SECONDS, raise_if_stopped
from .worker_log import Log

READ_SIZE = 1 << 20
FATAL_SIGNALS = {signal.SIGILL, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGSEGV}
# Paddle's crash handler gets at least this many seconds to print the stack.
DYING_SECONDS = 1.5
# A process that hangs in a driver, or that another user owns, cannot be killed. The run continues after
# waiting this long.
ENDING_SECONDS = 60


class Child:
    def __init__(
        self, command: Sequence[str], env: Mapping[str, str], cwd: Path, pass_fds: Sequence[int] = ()
    ) -> None:
        self._env = env
        self._memory_limit = _memory_limit()
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._keeper = subprocess.Popen(
                [sys.executable, "-BS", keeper.__file__, str(theirs.fileno())],
                pass_fds=(theirs.fileno(), *pass_fds),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        assert self._keeper.stdout
        self._output = self._keeper.stdout
        self._output_open = True
        os.set_blocking(self._output.fileno(), False)
        self._next_look = time.monotonic() + DYING_SECONDS
        self._dying_of: int | None = None
        self._events: dict[str, Any] = {}
        self._unread = b""
        popen = {"args": list(command), "env": dict(env), "cwd": str(cwd), "pass_fds": list(pass_fds)}
        self._socket.sendall(
            json.dumps({"popen": popen, "memory_limit": self._memory_limit}).encode() + b"\n"
        )
        while not self._events:
            self._receive()
        if "pid" not in self._events:
            self.end()
            raise OSError(*self._events.get("error", [f"{command[0]} could not be started."]))

    @property
    def pid(self) -> int:
        return int(self._events["pid"])

    @property
    def exit_status(self) -> int | None:
        """Return the exit status: None while the child runs, or minus the signal's number after a signal."""
        if "status" not in self._events:
            with contextlib.suppress(BlockingIOError):
                self._receive(socket.MSG_DONTWAIT)
        return self._events.get("status")

    @property
    def memory_excess(self) -> str | None:
        """Return the end of a sentence about the child if it was stopped for using too much memory."""
        held = self._events.get("memory")
        return describe_excess(held, self._memory_limit) if held else None

    def wait(self, deadline: float, log: Log, until: Callable[[], object] = lambda: False) -> int | None:
        """Wait for the child, and return its exit status, or None if it still runs.

        The wait ends when the child exits, `until` returns true, or `time.monotonic` passes the deadline.
        Meanwhile the child's output is copied into the log.
        """
        while (status := self.exit_status) is None and not until() and time.monotonic() < deadline:
            self._wait_briefly(log)
        self.drain(log)
        return status

    def wait_to_read(self, descriptor: int, deadline: float, log: Log) -> bool:
        """Wait until the descriptor has data, the child exits or time is up. Return whether there is data."""
        while time.monotonic() < deadline:
            has_exited = self.exit_status is not None
            if self._wait_briefly(log, descriptor):
                return True
            if has_exited:
                break
        return False

    def drain(self, log: Log) -> None:
        """Copy what the child has printed so far into the log."""
        log.secrets.add_evident(self._env)
        with contextlib.suppress(BlockingIOError):
            data = os.read(self._output.fileno(), READ_SIZE)
            self._output_open = bool(data)
            log.add(data)

    def kill(self) -> None:
        """Start to kill the child and its descendants, without waiting. Any thread may call this."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def end(self) -> None:
        """Kill the child and its descendants, and wait until they are gone."""
        self.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._keeper.wait(ENDING_SECONDS)
        self._events.setdefault("status", -signal.SIGKILL)
        self._socket.close()
        self._output.close()

    def _receive(self, flags: int = 0) -> None:
        """Read from the keeper's socket once, and store the events that have arrived."""
        data = b""
        with contextlib.suppress(ConnectionError):
            data = self._socket.recv(READ_SIZE, flags)
        if not data:
            # The keeper has ended, and the child with it.
            self._events.setdefault("status", -signal.SIGKILL)
        *lines, self._unread = (self._unread + data).split(b"\n")
        for line in lines:
            self._events = json.loads(line) | self._events

    def _wait_briefly(self, log: Log, also: int | None = None) -> bool:
        """Wait a moment and copy output to the log. Return whether descriptor `also` is ready."""
        raise_if_stopped()
        poll = select.poll()
        for descriptor in (self._output.fileno() if self._output_open else None, self._socket.fileno(), also):
            if descriptor is not None:
                poll.register(descriptor, select.POLLIN)
        ready = dict(poll.poll(POLL_SECONDS * 1000))
        self.drain(log)
        self._end_if_stuck_dying()
        return also in ready

    def _end_if_stuck_dying(self) -> None:
        """Kill a child that crashed inside malloc, where Paddle's handler deadlocks, and record a crash."""
        if time.monotonic() < self._next_look or self.exit_status is not None:
            return
        self._next_look = time.monotonic() + DYING_SECONDS
        before = self._dying_of
        self._dying_of = _fatal_signal_being_handled(self.pid)
        if before and self._dying_of:
            self._events["status"] = -self._dying_of
            self.kill()


def _memory_limit() -> int | None:
    """Return the bytes that the user allows a child and its descendants."""
    if not (text := os.environ.get(MEMORY_VARIABLE)):
        return None
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return math.ceil(float(text) * GIGABYTE)
    raise CannotJudge(f"{MEMORY_VARIABLE} must be a number of gigabytes above 0, such as 16.")


def _fatal_signal_being_handled(pid: int) -> int | None:
    """Return the fatal signal that a thread of the process is handling now, or None.

    A thread blocks a signal while it handles that signal. A thread that also blocks non-fatal signals does so
    for another reason, and is ignored.
    """
    with contextlib.suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            found = re.search(rb"^SigBlk:\s*(\w+)", (thread / "status").read_bytes(), re.MULTILINE)
            mask = int(found[1], 16) if found else 0
            blocked = {bit + 1 for bit in range(mask.bit_length()) if mask >> bit & 1}
            if blocked and blocked <= FATAL_SIGNALS:
                return min(blocked)
    return None


def describe_exit(status: int) -> str:
    """Return the end of a sentence that says how a process ended: by an exit or a signal."""
    if status >= 0:
        return f"exited with status {status}"
    # Real-time signals have numbers and no names.
    names = {known.value: known.name for known in signal.Signals}
    return f"was ended by {names.get(-status, f'signal {-status}')} ({signal.strsignal(-status)})"
