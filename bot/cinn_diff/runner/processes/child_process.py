"""A child process in its own group, whose descendants all end with it."""

from __future__ import annotations

import contextlib
import os
import re
import select
import signal
import subprocess
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from .stopping import POLL_SECONDS, raise_if_stopped
from .worker_log import Log

# Inherited by every descendant, so that one which leaves the process group is still found.
FAMILY = "CINN_DIFF_FAMILY"
READ_SIZE = 1 << 20
FATAL_SIGNALS = {signal.SIGILL, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGSEGV}
# Paddle's handler of a crash prints the stack, for which it gets at least this long.
DYING_SECONDS = 1.5


class Child:
    def __init__(
        self, command: Sequence[str], env: Mapping[str, str], cwd: Path, pass_fds: Sequence[int] = ()
    ) -> None:
        self._family = uuid.uuid4().hex
        self._process = subprocess.Popen(
            command,
            env={**env, FAMILY: self._family},
            cwd=cwd,
            pass_fds=pass_fds,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        assert self._process.stdout
        self._output = self._process.stdout
        self._output_open = True
        os.set_blocking(self._output.fileno(), False)
        self._next_look = time.monotonic() + DYING_SECONDS
        self._dying_of: int | None = None
        self._died_of: int | None = None

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def exit_status(self) -> int | None:
        """None while it runs; minus the signal's number when one ended it."""
        status = self._process.poll()
        return -self._died_of if status and self._died_of else status

    def wait_briefly(self, log: Log, also: int | None = None) -> bool:
        """Copies its output into the log. True when the descriptor `also` can be read."""
        raise_if_stopped()
        poll = select.poll()
        for descriptor in (self._output.fileno() if self._output_open else None, also):
            if descriptor is not None:
                poll.register(descriptor, select.POLLIN)
        ready = dict(poll.poll(POLL_SECONDS * 1000))
        self.drain(log)
        self._end_if_stuck_dying()
        return also in ready

    def drain(self, log: Log) -> None:
        with contextlib.suppress(BlockingIOError):
            data = os.read(self._output.fileno(), READ_SIZE)
            self._output_open = bool(data)
            log.add(data)

    def end(self) -> int:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        status = self._process.wait()
        while strays := self._strays():
            for pid in strays:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        self._output.close()
        return status

    def _end_if_stuck_dying(self) -> None:
        """That handler allocates, so it deadlocks on a crash inside malloc. This is a crash, not a hang."""
        if time.monotonic() < self._next_look or self.exit_status is not None:
            return
        self._next_look = time.monotonic() + DYING_SECONDS
        before, self._dying_of = self._dying_of, _fatal_signal_in_hand(self.pid)
        if before and self._dying_of:
            self._died_of = self._dying_of
            self._process.kill()

    def _strays(self) -> list[int]:
        mark = f"{FAMILY}={self._family}".encode()
        found = []
        for pid in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ()):
            with contextlib.suppress(OSError):
                if mark in Path("/proc", pid, "environ").read_bytes():
                    found.append(int(pid))
        return found


def _fatal_signal_in_hand(pid: int) -> int | None:
    """A thread blocks a signal while it handles it. One that blocks others too has other reasons."""
    with contextlib.suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            found = re.search(rb"^SigBlk:\s*(\w+)", (thread / "status").read_bytes(), re.MULTILINE)
            mask = int(found[1], 16) if found else 0
            blocked = {bit + 1 for bit in range(mask.bit_length()) if mask >> bit & 1}
            if blocked and blocked <= FATAL_SIGNALS:
                return min(blocked)
    return None


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"was ended by {signal.Signals(-status).name} ({signal.strsignal(-status)})"
