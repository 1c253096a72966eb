"""Checks the shapes that Paddle infers symbolically against those of a real run.

CINN sizes its buffers and loops by them. Paddle prints each as `shape[2, Add(S0, -1)], data[NULL]`, where
`data` is the value of a small integer tensor. A *symbol*, such as `S0`, is a size that is known only at run
time.
"""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

PRINTED = re.compile(r"shape\[([^\]]*)\], data\[([^\]]*)\]")
SYMBOL = re.compile(r"S\d+")
MAX_EXPRESSION_LENGTH = 200


class WrongShapeError(Exception):
    """Shape inference raised, or gave another shape than the real one."""


class UnreadableError(Exception):
    """An expression has a form that is not known here, or a symbol that no value binds."""


@dataclass(frozen=True)
class Inferred:
    # As printed, with commas between the expressions.
    shape: str
    data: str | None


@dataclass(frozen=True)
class Observed:
    """One value of a program, after a run."""

    # Such as "the result of pd_op.add".
    name: str
    inferred: Inferred
    shape: Sequence[int]
    data: Sequence[int] | None = None

    @property
    def parts(self) -> list[tuple[str, str, Sequence[int]]]:
        """Return the parts to compare, each with its name, its expressions and its real numbers."""
        found = [("shape", self.inferred.shape, self.shape)]
        if self.inferred.data is not None and self.data is not None:
            found.append(("data", self.inferred.data, self.data))
        return found


def read_inferred(text: str) -> list[Inferred]:
    """Parse what Paddle printed for one value. A list of tensors gives several entries."""
    return [Inferred(shape, None if data == "NULL" else data) for shape, data in PRINTED.findall(text)]


def check_shapes(values: Sequence[Observed]) -> list[Observed]:
    """Raise for the first value that is wrong. Return the values whose expressions could not be read."""
    # Bind all symbols first, because inference may write an earlier size in terms of a later symbol.
    bound: dict[str, int] = {}
    for _, text, real in (part for value in values for part in value.parts):
        for written, number in zip(_items(text), real, strict=False):
            if SYMBOL.fullmatch(written):
                bound.setdefault(written, number)
    unread = []
    for value in values:
        try:
            _check(value, bound)
        except UnreadableError:
            unread.append(value)
    return unread


def evaluate(expression: str, bound: Mapping[str, int]) -> int:
    """Return the value of an expression. The expression is parsed, and never run as code."""
    try:
        return _value(ast.parse(expression, mode="eval").body, bound)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise UnreadableError from None


def _check(value: Observed, bound: Mapping[str, int]) -> None:
    """Raise WrongShapeError if the value's inferred shape or data is not what the run gave."""
    for what, text, real in value.parts:
        try:
            numbers = [evaluate(item, bound) for item in _items(text)]
        except ZeroDivisionError:
            numbers = None
        if numbers != list(real):
            symbols = [f"{name}={bound.get(name)}" for name in dict.fromkeys(SYMBOL.findall(text))]
            gives = "divides by zero" if numbers is None else f"is {_listed(numbers)}"
            which = f", which {gives} for {_listed(symbols)[1:-1]}" if symbols else ""
            inferred = f"{_listed([text])}{which}"
            raise WrongShapeError(
                f"The {what} of {value.name} is inferred as {inferred}, but it is {_listed(real)}."
            )


def _listed(items: Sequence[object]) -> str:
    """Format a list with no spaces, so that a report shows it as one piece of code."""
    text = ",".join(map(str, items)).replace(" ", "")
    return f"[{text[:MAX_EXPRESSION_LENGTH]}{'...' * (len(text) > MAX_EXPRESSION_LENGTH)}]"


def _items(text: str) -> list[str]:
    """Split at the commas that are outside all brackets."""
    items = [""]
    depth = 0
    for part in re.split(r"([(),])", text):
        depth += (part == "(") - (part == ")")
        if part == "," and not depth:
            items.append("")
        else:
            items[-1] += part
    return [item.strip() for item in items if item]


def _quotient(numbers: Sequence[int]) -> int:
    """Divide, and round towards zero as the C++ that CINN generates does."""
    above, below = numbers
    return abs(above) // abs(below) * (1 if (above < 0) == (below < 0) else -1)


FUNCTIONS: dict[str, Callable[[Sequence[int]], int]] = {
    "Add": sum,
    "Mul": math.prod,
    "Div": _quotient,
    "Max": max,
    "Min": min,
    "Broadcast": lambda sizes: max((size for size in sizes if size != 1), default=1),
}


def _value(node: ast.expr, bound: Mapping[str, int]) -> int:
    """Compute a parsed expression with the symbols in `bound`. Raise UnreadableError for an unknown form."""
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.Name(name) if name in bound:
            return bound[name]
        case ast.UnaryOp(ast.USub(), operand):
            return -_value(operand, bound)
        case ast.Call(ast.Name(name), operands, []) if name in FUNCTIONS:
            return FUNCTIONS[name]([_value(operand, bound) for operand in operands])
    raise UnreadableError
