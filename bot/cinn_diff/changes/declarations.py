"""Splits a source file into its top-level declarations.

A hunk's header cannot say which function it is in: git names the one before it, or a bare `template` line.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

COMMENT_OR_STRING = re.compile(
    r"""//[^\n]*|/\*.*?\*/|R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""", re.S
)
# Matches lines that only enclose declarations, such as those of a namespace.
WRAPPER = re.compile(r"\s*(inline\s+)?(namespace\b[\w:\s]*|extern\s*)\{|\s*\}")
MACRO_CALL = re.compile(r"\s*[A-Z][A-Z0-9_]+\(\s*([\w:]*)")
NOT_THE_NAME = re.compile(r"<[^<>]*>|\b(__launch_bounds__|__attribute__|alignas)\s*\([^)]*\)+")
NAME = re.compile(r"\b(?:class|struct)\s+(?:[A-Z_]+_API\s+)?(\w+)[^(]*$|([\w:]+)\s*\(")


@dataclass(frozen=True)
class Declaration:
    name: str
    # Counted from 0.
    lines: range
    text: str


def declarations(path: str, lines: Sequence[str]) -> list[Declaration]:
    if path.endswith(".yaml"):
        found = _indented(lines, re.compile(r"- *(?:backward_)?op *: *(\w+)"))
    elif path.endswith(".py"):
        found = _indented(lines, re.compile(r"(?:def|class) +(\w+)"))
    else:
        found = _braced(lines)
    return [Declaration(name, span, "\n".join(lines[span.start : span.stop])) for name, span in found]


def _indented(lines: Sequence[str], opening: re.Pattern[str]) -> Iterator[tuple[str, range]]:
    """Yield the name and the lines of each declaration in an indented file.

    A declaration runs from a line that is not indented up to the next such line, and includes its decorators.
    """
    tops = [number for number, line in enumerate(lines) if re.match(r"[^\s#)]", line)]
    first = None
    for number, after in zip(tops, [*tops[1:], len(lines)], strict=False):
        first = number if first is None else first
        if found := opening.match(lines[number]):
            end = max(place for place in range(number, after) if lines[place].strip()) + 1
            yield found[1], range(first, end)
        if not lines[number].startswith("@"):
            first = None


def _braced(lines: Sequence[str]) -> Iterator[tuple[str, range]]:
    """Yield the name and the lines of each top-level declaration in C++ source."""
    code = COMMENT_OR_STRING.sub(lambda found: "\n" * found[0].count("\n"), "\n".join(lines)).split("\n")
    start = None
    depth = 0
    for number, line in enumerate(map(str.rstrip, code)):
        if start is None:
            if not line or WRAPPER.match(line) or re.match(r"\s*#(?!\s*define)", line):
                continue
            start = number
            depth = 0
        elif line.lstrip().startswith("#"):
            continue
        depth += sum(map(line.count, "({")) - sum(map(line.count, ")}"))
        if code[start].lstrip().startswith("#"):
            ended = not line.endswith("\\")
        else:
            # The two arms of an #if may each open a brace, but formatted code closes in the first column.
            closed = depth <= 0 or bool(re.fullmatch(r"\};?", line))
            ended = closed and (line.endswith((";", "}")) or bool(MACRO_CALL.match(code[start])))
        if ended:
            yield _name(" ".join(code[start : number + 1])), range(start, number + 1)
            start = None


def _name(code: str) -> str:
    """Return the name that a declaration defines. A macro call is named by its first argument."""
    if found := re.match(r"\s*#\s*define\s+(\w+)", code) or MACRO_CALL.match(code):
        return found[1]
    header = code.partition("{")[0]
    removed = 1
    while removed:
        header, removed = NOT_THE_NAME.subn("", header)
    found = NAME.search(header)
    return found[1] or found[2] if found else ""
