"""Prints a fault's Paddle calls. They may come from a stranger, so each word is checked first."""

from __future__ import annotations

import re

from ..results import Code, PaddleCall

HERE = "paddle.framework._current_expected_place()"
CPU = "paddle.CPUPlace()"
MODULE = "_C_ops."
WIDTH = 110

_NAME = r"(self\.)?[xyw]\d{1,5}(\[\d{1,5}\])?"
_LITERAL = r"None|True|False|-?\d{1,20}(\.\d{1,20})?(e[-+]\d{1,3})?|-?np\.(inf|nan)|'[\w ,.>-]{0,80}'"
_DTYPE = r"paddle\.(bool|(u?int|b?float|complex)\d{1,3})|paddle\.base\.core\.DataType\.UNDEFINED"
_ITEM = rf"({_NAME}|{_LITERAL}|{_DTYPE}|{re.escape(HERE)}|{re.escape(CPU)})"
_ARGUMENT = re.compile(rf"{_ITEM}|\[({_ITEM}(, {_ITEM}){{0,255}})?\]", re.ASCII)
_RESULT = re.compile(rf"{_NAME}|\*?_", re.ASCII)
_WORD = re.compile(r"[A-Za-z]\w{0,63}", re.ASCII)


def is_plain(code: Code) -> bool:
    """Whether it holds nothing but calls of Paddle's ops on names and literals."""
    checks = [(_RESULT, [it.name for it in code.inputs]), (_WORD, [it.dtype for it in code.inputs])]
    for call in code.calls:
        words = [call.function, *call.parameters]
        checks += [(_RESULT, call.results or [""]), (_WORD, words), (_ARGUMENT, call.arguments)]
    return bool(code.calls) and all(pattern.fullmatch(word) for pattern, words in checks for word in words)


def call_lines(call: PaddleCall, width: int = WIDTH, module: str = MODULE) -> list[str]:
    """These functions take no keywords, so a comment names the arguments."""
    line = f"{', '.join(call.results)} = {module}{call.function}({', '.join(call.arguments)})"
    if all(re.fullmatch(_NAME, argument) for argument in call.arguments):
        return [line]
    comment = f"# {', '.join(call.parameters)}"
    return [f"{line}  {comment}"] if len(line) + len(comment) + 2 <= width else [comment, line]


def code_lines(code: Code | None) -> list[str]:
    """Nothing for code that is not plain."""
    if not (code and is_plain(code)):
        return []
    inputs = [f"# {it.name}: {it.dtype} {it.shape}" for it in code.inputs]
    return [*inputs, *(line for call in code.calls for line in call_lines(call))]
