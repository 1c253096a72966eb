"""Reads a worker's output to find why the worker died, or why CINN could not compile."""

from __future__ import annotations

import re

SHOWN_FRAMES = 12
MAX_CAUSE_LENGTH = 300
# Paddle prints the innermost frame last.
STACK = re.compile(r"^(?:\d+ +\S.*\n)+", re.MULTILINE)
STACK_TITLE = re.compile(r"^-+\nC\+\+ Traceback \(most recent call last\):\n-+\n", re.MULTILINE)
FILLER = re.compile(r"^(-+|Error Message Summary:|\s*\[(TimeInfo|SignalInfo): .*)$", re.MULTILINE)
BRACKETED = re.compile(r"<[^<>]*>|\([^()]*\)")
PADDLES_OWN = re.compile(r"(paddle|phi|pir|cinn|egr|symbol)::")
# Every failure passes through these frames, so they do not help to identify a failure.
GENERIC_FRAME = re.compile(r"Enforce|enforce::|Signal|Traceback|[Aa]llocat|pir::(Type|Value|Attribute)\b")
# The messages that C++, assert(), glog and glibc's heap print before they abort.
ABORT = re.compile(
    r"^\s*what\(\):\s*(\S.*)|^(terminate called .*)|(Assertion .* failed.*)|(Check failed: .*)"
    r"|^((?:malloc|free|realloc|munmap_chunk|malloc_consolidate)\(\): .*|double free .*|corrupted .*"
    r"|\*\*\* .* \*\*\*: terminated)",
    re.MULTILINE,
)
# The error that paddle/cinn/utils/multi_threading.cc logs. It ends at the next log line, or at the abort.
COMPILE_ERROR = re.compile(
    r"^E\d{4} [^\n]* multi_threading\.cc:\d+\](.*?)(?=^[IWEF]\d{4} |^Traceback|^terminate called|\Z)",
    re.MULTILINE | re.DOTALL,
)
NO_TOOLKIT = re.compile(r"Cannot find cuda include path|(cannot|could not) open source file")


def with_short_stacks(text: str) -> str:
    """Shorten each C++ stack to the names of its innermost frames, so that the text before it still fits."""
    first, *stacks = STACK_TITLE.split(text)
    shortened = []
    for rest in stacks:
        frames = STACK.match(rest)
        names = "".join(f"  {name}\n" for name in _frames(rest)[-SHOWN_FRAMES:])
        shortened.append(
            f"C++ stack, innermost last:\n{names}{FILLER.sub('', rest[frames.end() if frames else 0 :])}"
        )
    return "".join([first, *shortened])


def describe_crash(text: str) -> list[str]:
    """Return sentences with the process's abort message and its innermost useful frame, if any."""
    messages = [found[found.lastindex or 0].strip() for found in ABORT.finditer(text)]
    frames = [name for rest in STACK_TITLE.split(text)[1:][-1:] for name in _frames(rest)]
    useful = [name for name in frames if PADDLES_OWN.match(name) and not GENERIC_FRAME.search(name)]
    return [
        *(f"It aborted with: {message[:MAX_CAUSE_LENGTH].rstrip('.')}." for message in messages[-1:]),
        *(f"It was in {name}." for name in useful[-1:]),
    ]


def compile_error(text: str) -> str | None:
    """Return CINN's compile error from a worker's output as one line, or None."""
    found = COMPILE_ERROR.search(text)
    return (
        " ".join(found[1].rpartition("Error Message Summary:")[2].split()).strip("- ")[: 2 * MAX_CAUSE_LENGTH]
        if found
        else None
    )


def _frames(stack: str) -> list[str]:
    """Return the function names of the C++ stack at the start of the text, innermost last."""
    found = STACK.match(stack)
    return [_function_name(line) for line in found[0].splitlines()] if found else []


def _function_name(frame: str) -> str:
    """Return a frame's function name, without its number, return type, template arguments or parameters."""
    removed = 1
    while removed:
        frame, removed = BRACKETED.subn("", frame)
    return frame.removesuffix(" const").split()[-1]
