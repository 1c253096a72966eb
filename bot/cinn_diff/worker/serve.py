"""The worker's loop. It answers once when it has started, then once for each request."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import pickle
import re
import signal
import sys
import traceback
from dataclasses import replace
from multiprocessing.connection import Connection

from ..core.errors import CannotJudge, Unavailable
from ..core.runs import OUT_OF_MEMORY, Failure
from ..wire.requests import PICKLE_PROTOCOL

PR_SET_PDEATHSIG = 1
LONGEST_MESSAGE = 600


def serve(request_fd: int, answer_fd: int, device: str) -> None:
    # A compiler that hangs would never notice that the runner has gone.
    with contextlib.suppress(AttributeError, OSError):
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    requests, answers = Connection(request_fd, writable=False), Connection(answer_fd, readable=False)

    last_sent: object = None

    def send(message: object) -> None:
        nonlocal last_sent
        last_sent = message
        sys.stdout.flush()
        sys.stderr.flush()
        answers.send_bytes(pickle.dumps(message, PICKLE_PROTOCOL))

    try:
        from .dispatch import Dispatcher

        session = Dispatcher(device, send)
    except Exception as problem:
        send(_start_failure(problem))
        return
    send(None)
    while True:
        try:
            request = pickle.loads(requests.recv_bytes())
        except EOFError:
            return
        try:
            answer = session.handle(request)
        except (Exception, SystemExit) as problem:
            answer = _failure(problem)
            if last_sent == "second run":
                answer = replace(answer, message=f"{answer.message} It came on the second run.")
        send(answer)


def _start_failure(problem: Exception) -> Failure:
    if isinstance(problem, CannotJudge | Unavailable):
        return Failure("machine", str(problem))
    if isinstance(problem, ModuleNotFoundError) and problem.name == "paddle":
        message = f"{sys.executable} has no Paddle. Install paddlepaddle there, or name another interpreter."
        return Failure("machine", message)
    return Failure("machine", f"Paddle could not be imported: {_failure(problem).message}")


def _failure(problem: BaseException) -> Failure:
    if isinstance(problem, Unavailable):
        return Failure("unavailable", str(problem))
    if isinstance(problem, CannotJudge):
        return Failure("config", str(problem))
    traceback.print_exception(problem)
    message = summarise(problem)
    if line := vars(problem).get("model_line"):
        message = f"{line}: {message}"
    if isinstance(problem, MemoryError) or OUT_OF_MEMORY.search(str(problem)):
        return Failure("memory", f"out of memory or threads ({message})")
    if isinstance(problem, OSError) and problem.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return Failure("machine", f"the disk is full ({message})")
    return Failure("crash", message)


def summarise(problem: BaseException) -> str:
    """Paddle puts pages of stack above the cause; this is the cause."""
    lines = [line.strip() for line in str(problem).splitlines() if line.strip()]
    causes = [
        place for place, line in enumerate(lines) if re.match(r"\w*(Error|Exception)\w*: |\(\w+\) ", line)
    ]
    cause = " ".join(lines[causes[-1] if causes else 0 :])
    name = type(problem).__name__
    return (cause if cause.startswith(name) else f"{name}: {cause}")[:LONGEST_MESSAGE]
