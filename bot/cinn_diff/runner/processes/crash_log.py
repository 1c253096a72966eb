"""Reads, from what a worker printed, why it died or why CINN could not compile."""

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
# What every failure passes through, and so tells nothing of this one.
MERELY_PASSING = re.compile(r"Enforce|enforce::|Signal|Traceback|[Aa]llocat|pir::(Type|Value|Attribute)\b")
# What C++, assert(), glog and glibc's heap say before they abort.
ABORT = re.compile(
    r"^\s*what\(\):\s*(\S.*)|^(terminate called .*)|(Assertion .* failed.*)|(Check failed: .*)"
    r"|^((?:malloc|free|realloc|munmap_chunk|malloc_consolidate)\(\): .*|double free .*|corrupted .*"
    r"|\*\*\* .* \*\*\*: terminated)",
    re.MULTILINE,
)
# From paddle/cinn/utils/multi_threading.cc. It runs up to the next line that is logged, or to the abort.
COMPILE_ERROR = re.compile(
    r"^E\d{4} [^\n]* multi_threading\.cc:\d+\](.*?)(?=^[IWEF]\d{4} |^Traceback|^terminate called|\Z)",
    re.MULTILINE | re.DOTALL,
)
NO_TOOLKIT = re.compile(r"Cannot find cuda include path|(cannot|could not) open source file")


def with_short_stacks(text: str) -> str:
    """Each C++ stack with the names of its innermost frames alone, so that what came before it still fits."""
    first, *stacks = STACK_TITLE.split(text)
    shortened = []
    for rest in stacks:
        frames = STACK.match(rest)
        names = "".join(f"  {name}\n" for name in _frames(rest)[-SHOWN_FRAMES:])
        shortened.append(
            f"C++ stack, innermost last:\n{names}{FILLER.sub('', rest[frames.end() if frames else 0 :])}"
        )
    return "".join([first, *shortened])


def how_it_died(text: str) -> list[str]:
    """A sentence on its abort message and one on its innermost telling frame, where it left them."""
    said = [found[found.lastindex or 0].strip() for found in ABORT.finditer(text)]
    frames = [name for rest in STACK_TITLE.split(text)[1:][-1:] for name in _frames(rest)]
    telling = [name for name in frames if PADDLES_OWN.match(name) and not MERELY_PASSING.search(name)]
    return [
        *(f"Its last words: {words[:MAX_CAUSE_LENGTH].rstrip('.')}." for words in said[-1:]),
        *(f"It was in {name}." for name in telling[-1:]),
    ]


def compile_error(text: str) -> str | None:
    found = COMPILE_ERROR.search(text)
    return (
        " ".join(found[1].rpartition("Error Message Summary:")[2].split()).strip("- ")[: 2 * MAX_CAUSE_LENGTH]
        if found
        else None
    )


def _frames(stack: str) -> list[str]:
    found = STACK.match(stack)
    return [_function_name(line) for line in found[0].splitlines()] if found else []


def _function_name(frame: str) -> str:
    """Without its number, its return type, its template's arguments and its parameters."""
    removed = 1
    while removed:
        frame, removed = BRACKETED.subn("", frame)
    return frame.removesuffix(" const").split()[-1]
