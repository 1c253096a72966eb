"""Runs one command for the runner, and ends all that the command started: `python -BS keeper.py SOCKET_FD`.

A runner that is killed cannot clean up, so this process does. It adopts every orphan among the command's
descendants, so none escapes by leaving its session. It ends them all when the runner's end of the socket
closes, and when they take too much memory.

The runner sends one line of JSON, and gets one line back for each event.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import select
import signal
import socket
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING

# When this file runs as a script, its own folder is on the path and its package is not.
if TYPE_CHECKING or __package__:
    from .memory_watch import MemoryWatch
else:
    from memory_watch import MemoryWatch

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
POLL_SECONDS = 0.1


class Family:
    """Finds the descendants of this process."""

    def __init__(self) -> None:
        self._parents: dict[int, int] = {}

    def members(self) -> set[int]:
        """Return the process ids of all the current descendants."""
        # Only new processes are read, because a machine may have thousands.
        pids = map(int, filter(str.isdigit, os.listdir("/proc")))
        self._parents = {pid: self._parents[pid] if pid in self._parents else _parent(pid) for pid in pids}
        # A process whose parent has ended has been adopted by another.
        for pid, parent in self._parents.items():
            if parent and parent not in self._parents:
                self._parents[pid] = _parent(pid)
        found: set[int] = set()
        generation = {os.getpid()}
        while generation := {pid for pid, parent in self._parents.items() if parent in generation} - found:
            found |= generation
        return found


def _parent(pid: int) -> int:
    """Return the id of a process's parent, or 0 if the process cannot be read."""
    with contextlib.suppress(OSError):
        return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return 0


def end_family() -> None:
    """Kill every descendant, and wait until none is left."""
    with contextlib.suppress(ChildProcessError):
        while True:
            for pid in Family().members():
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
            os.wait()


def _prepare_command() -> None:
    """Make the new process die with the keeper, and be killed first if memory runs out."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    # If memory runs out between two polls, the kernel then kills the command and not the runner.
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def keep(runner: socket.socket) -> None:
    """Start the command that the runner sends, and watch it until the runner hangs up."""

    def report(**event: object) -> None:
        """Send an event to the runner as a line of JSON."""
        runner.sendall(json.dumps(event).encode() + b"\n")

    request = json.loads(runner.makefile("rb").readline())
    try:
        command = subprocess.Popen(**request["popen"], start_new_session=True, preexec_fn=_prepare_command)
    except OSError as problem:
        report(error=[problem.errno, problem.strerror, problem.filename])
        return
    # The runner must see these descriptors close when the command ends.
    for descriptor in request["popen"]["pass_fds"]:
        os.close(descriptor)
    report(pid=command.pid)
    family = Family()
    memory = MemoryWatch(request["memory_limit"])
    hang_up = select.poll()
    hang_up.register(runner, select.POLLIN)
    while not hang_up.poll(POLL_SECONDS * 1000):
        if held := memory.excess(family.members()):
            end_family()
            report(status=-signal.SIGKILL, memory=held)
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == command.pid:
                    report(status=os.waitstatus_to_exitcode(ended[1]))


if __name__ == "__main__":
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    # A signal that stops the runner may reach this process too, and this process must outlive the command.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    try:
        with contextlib.suppress(ConnectionError):
            keep(socket.socket(fileno=int(sys.argv[1])))
    finally:
        end_family()
