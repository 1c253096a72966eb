"""Turns the exception of a request into a Failure, with its kind and a one-line cause."""

from __future__ import annotations

import errno
import re
import sys
import traceback

from ..core.compare.runs import OUT_OF_MEMORY, Failure
from ..core.errors import CannotJudge, NoReference, Unavailable
from ..core.shapes import WrongShapeError

MAX_MESSAGE_LENGTH = 600
# The CUDA driver and runtime word this error differently. WILD_ACCESS gives both the same signature.
ILLEGAL_ADDRESS = re.compile(r"illegal memory access|CUDA error\(700\)|CUDA_ERROR_ILLEGAL_ADDRESS")
WILD_ACCESS = "A GPU kernel made an illegal memory access, which shows at a later CUDA call."


def start_failure(problem: Exception) -> Failure:
    """Return the Failure for an exception that stopped the worker from starting."""
    if isinstance(problem, CannotJudge | Unavailable):
        return Failure("machine", str(problem))
    if isinstance(problem, ModuleNotFoundError) and problem.name == "paddle":
        message = f"{sys.executable} has no Paddle. Install paddlepaddle there, or name another interpreter."
        return Failure("machine", message)
    return Failure("machine", f"Paddle could not be imported: {as_failure(problem).message}")


def as_failure(problem: BaseException) -> Failure:
    """Return the Failure for an exception, and print the traceback if it was unexpected."""
    if isinstance(problem, Unavailable):
        return Failure("unavailable", str(problem))
    if isinstance(problem, CannotJudge):
        return Failure("config", str(problem))
    if isinstance(problem, NoReference):
        return Failure("no_reference", str(problem))
    if isinstance(problem, WrongShapeError):
        return Failure("inferred_shape", str(problem))
    traceback.print_exception(problem)
    message = summarise(problem)
    if line := vars(problem).get("model_line"):
        message = f"{line}: {message}"
    if isinstance(problem, MemoryError) or OUT_OF_MEMORY.search(str(problem)):
        return Failure("memory", f"out of memory or threads ({message})")
    if isinstance(problem, OSError) and problem.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return Failure("machine", f"the disk is full ({message})")
    return Failure("crash", f"{WILD_ACCESS} {message}" if ILLEGAL_ADDRESS.search(str(problem)) else message)


def summarise(problem: BaseException) -> str:
    """Return the cause of an exception in one line, without the long stack that Paddle puts above it."""
    lines = [line.strip() for line in str(problem).splitlines() if line.strip()]
    causes = [
        place for place, line in enumerate(lines) if re.match(r"\w*(Error|Exception)\w*: |\(\w+\) ", line)
    ]
    cause = " ".join(lines[causes[-1] if causes else 0 :])
    name = type(problem).__name__
    return (cause if cause.startswith(name) else f"{name}: {cause}")[:MAX_MESSAGE_LENGTH]
