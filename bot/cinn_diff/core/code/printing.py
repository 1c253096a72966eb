"""Prints a fault's Paddle calls. They may come from an untrusted source, so each word is checked first."""

from __future__ import annotations

import re

from ..pipelines import PIPELINES
from ..results import Assertion, Code, PaddleCall

HERE = "paddle.framework._current_expected_place()"
CPU = "paddle.CPUPlace()"
C_OPS = "_C_ops"
PUBLIC_MODULES = ("paddle", "paddle.nn.functional", "paddle.linalg", "paddle.fft")
WIDTH = 110
# The key says whether a result may be bfloat16, which Paddle hands to NumPy as its bit patterns.
TO_NUMPY = {False: ".numpy()", True: '.astype("float32").numpy()'}

_NAME = r"(self\.)?[xyw]\d{1,5}(\[\d{1,5}\])?"
_NUMBER = r"True|False|-?\d{1,20}(\.\d{1,20})?(e[-+]\d{1,3})?|-?np\.(inf|nan)"
_LITERAL = rf"None|{_NUMBER}|'[\w ,.>-]{{0,80}}'"
_DTYPE_NAME = r"bool|(u?int|b?float|complex)\d{1,3}"
_DTYPE = rf"paddle\.({_DTYPE_NAME})|paddle\.base\.core\.DataType\.UNDEFINED"
_ITEM = rf"({_NAME}|{_LITERAL}|{_DTYPE}|{re.escape(HERE)}|{re.escape(CPU)})"
_ARGUMENT = re.compile(rf"{_ITEM}|\[({_ITEM}(, {_ITEM}){{0,255}})?\]", re.ASCII)
_RESULT = re.compile(rf"{_NAME}|\*?_", re.ASCII)
_WORD = re.compile(r"[A-Za-z]\w{0,63}", re.ASCII)
_MODULE = re.compile("|".join(map(re.escape, (C_OPS, *PUBLIC_MODULES))))
# Text that consists of these words and single characters can only make an array.
_DATA_WORD = (
    r"np\.(array|full|inf|nan|random\.default_rng)|astype|choice|integers|uniform|endpoint=|True|False"
)
_DATA = re.compile(rf'({_DATA_WORD}|"({_DTYPE_NAME})"|[-+\d.ej()\[\], ])+', re.ASCII)
_VARIABLE = re.compile(r"(FLAGS_\w{1,80}|ENABLE_CINN_IN_DY2ST)=[\w.,;-]{0,200}", re.ASCII)


def is_plain(code: Code) -> bool:
    """Return whether the code holds only calls of Paddle's ops on names and literals."""
    checks = [
        (_RESULT, [given.name for given in code.inputs]),
        (_WORD, [given.dtype for given in code.inputs]),
        (_ARGUMENT, code.outputs),
    ]
    for call in code.calls:
        checks += [
            (_RESULT, call.results or [""]),
            (_MODULE, [call.module]),
            (_WORD, [call.function, *call.parameters]),
            (_ARGUMENT, call.arguments),
        ]
    are_named = all(len(call.arguments) == len(call.parameters) for call in code.calls)
    return bool(code.calls) and are_named and _all_match(checks)


def is_runnable(code: Code, assertion: Assertion) -> bool:
    """Return whether the calls, their data and their comparison are all safe to offer for pasting."""
    checks = [
        (_DATA, [given.data for given in code.inputs]),
        (_WORD, assertion.passes),
        (_RESULT, [assertion.gradient] if assertion.gradient else []),
        (_VARIABLE, [f"{name}={value}" for name, value in assertion.variables.items()]),
    ]
    has_pipelines = {assertion.baseline, assertion.candidate} <= PIPELINES.keys()
    return has_pipelines and is_plain(code) and _all_match(checks)


def call_text(call: PaddleCall) -> str:
    """Return the call as one statement, with no comment."""
    by_place = len(call.arguments) - call.keywords
    arguments = [
        argument if place < by_place else f"{parameter}={argument}"
        for place, (parameter, argument) in enumerate(zip(call.parameters, call.arguments, strict=True))
    ]
    # An in-place op is chosen by the mode in which the test runs, and so has no module.
    module = f"{call.module}." if call.module else ""
    return f"{', '.join(call.results)} = {module}{call.function}({', '.join(arguments)})"


def call_lines(call: PaddleCall, width: int = WIDTH) -> list[str]:
    """Return the call's lines. A function of `_C_ops` takes no keywords, so a comment names its arguments."""
    line = call_text(call)
    if call.module in PUBLIC_MODULES or all(map(is_name, call.arguments)):
        return [line]
    comment = f"# {', '.join(call.parameters)}"
    return [f"{line}  {comment}"] if len(line) + len(comment) + 2 <= width else [comment, line]


def code_lines(code: Code | None) -> list[str]:
    """Return the calls under a comment for each input, or nothing for code that is not plain."""
    if not (code and is_plain(code)):
        return []
    inputs = [f"# {given.name}: {given.dtype} {given.shape}" for given in code.inputs]
    return [*inputs, *(line for call in code.calls for line in call_lines(call))]


def is_name(argument: str) -> bool:
    """Return whether an argument is the name of a tensor, such as `x0` or `self.w1`."""
    return re.fullmatch(_NAME, argument) is not None


def _all_match(checks: list[tuple[re.Pattern[str], list[str]]]) -> bool:
    """Return whether every word fully matches the pattern that it is listed with."""
    return all(pattern.fullmatch(word) for pattern, words in checks for word in words)
