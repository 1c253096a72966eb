"""Reads API calls in PaddleAPITest's notation, one a line, such as

    paddle.nn.functional.pad(Tensor([2, 3, 4],"float32"), pad=list[1,2,], )

The notation is close enough to Python for Python's parser. The tree is read as data, and nothing in it is
run.
"""

from __future__ import annotations

import ast
import hashlib
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from .case import Dtype, Ref, Shape, Step, replace_leaves

DTYPES = (
    *("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"),
    *("complex64", "complex128", "float8_e4m3fn", "float8_e5m2"),
)
# Python's and NumPy's types, and Paddle's older names.
OTHER_DTYPE_NAMES = {
    "int": "int64",
    "float": "float64",
    "complex": "complex128",
    "bool_": "bool",
    "uint16": "bfloat16",
    "fp16": "float16",
    "fp32": "float32",
    "fp64": "float64",
    "bf16": "bfloat16",
}
CONSTANTS = {"Ellipsis": ..., "inf": math.inf, "math.inf": math.inf, "nan": math.nan, "math.nan": math.nan}
# Outside a string, the one form that is not Python.
EMPTY_LIST = re.compile(r"""("[^"]*"|'[^']*')|\blist\[\s*\]""")
MAX_LINE_LENGTH = 100_000


class BadLine(Exception):
    """The line is not a call in the notation. The message says which part."""


@dataclass(frozen=True)
class TracedCall:
    # The Refs of the step point into `tensors`.
    step: Step
    tensors: tuple[tuple[Shape, str], ...]

    @property
    def digest(self) -> str:
        """Return a digest that is equal for two spellings of a call.

        Labels hold it, so it must never change.
        """

        def plain(leaf: Any) -> Any:
            return self.tensors[leaf.index] if isinstance(leaf, Ref) else getattr(leaf, "name", leaf)

        arguments = replace_leaves((self.step.args, sorted(self.step.kwargs.items())), plain)
        return hashlib.sha256(ascii((self.step.api, arguments)).encode()).hexdigest()


def read_calls(lines: Iterable[str]) -> Iterator[tuple[int, str | BadLine]]:
    """Yield the number and the text of each distinct call's line, or a `BadLine` for an invalid line.

    The calls stay text, so that millions of them fit in memory.
    """
    seen: set[str] = set()
    for number, line in enumerate(map(str.strip, lines), start=1):
        if not line or line.startswith("#"):
            continue
        try:
            call = parse_call(line)
        except BadLine as problem:
            yield number, problem
            continue
        if (key := call.digest) not in seen:
            seen.add(key)
            yield number, line


def parse_call(line: str) -> TracedCall:
    """Parse one line of a call trace, without running any of it. Raise BadLine if it is invalid."""
    if len(line) > MAX_LINE_LENGTH:
        raise BadLine(f"it is longer than {MAX_LINE_LENGTH:,} characters")
    try:
        tree = ast.parse(EMPTY_LIST.sub(lambda found: found[1] or "[]", line), mode="eval").body
        if not isinstance(tree, ast.Call) or not (name := _dotted(tree.func)).startswith("paddle."):
            raise BadLine("it is not one call of a function under `paddle.`")
        reader = _Reader()
        args = tuple(map(reader.value, tree.args))
        kwargs = {keyword.arg: reader.value(keyword.value) for keyword in tree.keywords if keyword.arg}
    except (SyntaxError, ValueError, RecursionError, MemoryError) as problem:
        raise BadLine(f"it cannot be parsed ({getattr(problem, 'msg', type(problem).__name__)})") from None
    if len(kwargs) < len(tree.keywords):
        raise BadLine("a keyword is given twice, or with `**`")
    return TracedCall(Step(name.removeprefix("paddle."), args, kwargs), tuple(reader.tensors))


class _Reader:
    def __init__(self) -> None:
        self.tensors: list[tuple[Shape, str]] = []

    def value(self, node: ast.expr) -> Any:
        """Return the value of one argument in a traced call."""
        match node:
            case ast.Constant(int(whole)) if whole.bit_length() > 64:
                raise BadLine("a whole number has more than 64 bits")
            case ast.Constant(value) if not isinstance(value, bytes):
                return value
            case ast.UnaryOp(ast.USub(), operand) if isinstance(
                number := self.value(operand), int | float | complex
            ):
                return -number
            case ast.BinOp(left, ast.Add() | ast.Sub() as sign, ast.Constant(complex() as right)):
                if isinstance(real := self.value(left), int | float):
                    return real - right if isinstance(sign, ast.Sub) else real + right
            case ast.Name() | ast.Attribute() if _dotted(node) in CONSTANTS:
                return CONSTANTS[_dotted(node)]
            case ast.List(items) | ast.Subscript(ast.Name("list"), ast.Tuple(items)):
                return [self.value(item) for item in items]
            case ast.Subscript(ast.Name("list"), item):
                return [self.value(item)]
            case ast.Tuple(items) | ast.Call(ast.Name("tuple"), items, []):
                return tuple(map(self.value, items))
        return self._constructed(node)

    def _constructed(self, node: ast.expr) -> Any:
        """Return the value of an argument that is written as a call, such as `slice(1, 2)`."""
        match node:
            case ast.Call(ast.Name("slice"), items, []) if 1 <= len(items) <= 3:
                return slice(*map(self.value, items))
            case ast.Call(ast.Name("complex"), [_, _] as items, []):
                real, imaginary = map(self.value, items)
                if isinstance(real, int | float) and isinstance(imaginary, int | float):
                    return complex(real, imaginary)
            case ast.Call(ast.Name("Dtype" | "VarType" | "type"), [name], []):
                return Dtype(_dtype(_dotted(name)))
            case ast.Call(ast.Name("Tensor"), [shape, ast.Constant(str(dtype))], []):
                return self._tensor(shape, dtype)
        raise BadLine(f"`{ast.unparse(node)[:60]}` is not a value of the notation")

    def _tensor(self, written: ast.expr, dtype: str) -> Ref:
        match written:
            case ast.Call(function, [sizes], []) if _dotted(function) == "paddle.Size":
                written = sizes
        shape = self.value(written)
        if not isinstance(shape, list | tuple) or not all(type(size) is int and size >= 0 for size in shape):
            raise BadLine(f"`{ast.unparse(written)[:60]}` is not a shape")
        self.tensors.append((tuple(shape), _dtype(dtype)))
        return Ref(True, len(self.tensors) - 1)


def _dotted(node: ast.expr) -> str:
    """Return a dotted name such as `paddle.nn.functional.relu`, or "" if the node is not a name."""
    if isinstance(node, ast.Attribute):
        owner = _dotted(node.value)
        return owner and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _dtype(written: str) -> str:
    name = written.rpartition(".")[2].lower()
    if (name := OTHER_DTYPE_NAMES.get(name, name)) not in DTYPES:
        raise BadLine(f"`{written[:60]}` is not a dtype")
    return name
