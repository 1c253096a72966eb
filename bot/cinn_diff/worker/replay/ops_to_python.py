"""Writes a subgraph's ops as Paddle calls, each of which makes exactly its op again."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle.base import core

from ...core.code.printing import CPU, HERE
from ...core.errors import CannotJudge
from ...core.results import PaddleCall
from ...wire.requests import OpsToPython, PythonCalls
from ..pir.programs import LoadedProgram, load_program
from .public_calls import with_public_functions

# An op does not know the order of its function's parameters. This header, which every wheel has, does.
HEADER = Path(paddle.__file__).parent / "include/paddle/phi/api/include/api.h"
DECLARATION = re.compile(r"^PADDLE_API .*? (\w+)\((.*)\);$", re.MULTILINE)
PARAMETER = re.compile(r"([\w:<>]+)[&*]? (\w+)(?= =|,|$)")


def ops_to_python(request: OpsToPython) -> PythonCalls:
    """Return the Paddle calls that make the requested subgraph, with the names of its outputs."""
    translator = _Translator(load_program(Path(request.folder)), request)
    for index in request.subgraph.ops:
        translator.add(index)
    outputs = [translator.output(value) for value in request.subgraph.outputs]
    calls = translator.calls
    if request.public:
        inputs = [translator.graph.values[value] for value in request.subgraph.inputs]
        calls = with_public_functions(calls, dict(zip(request.names, inputs, strict=True)))
    in_place = translator.in_place.intersection(call.function for call in calls)
    return PythonCalls(calls, outputs, sorted(in_place))


class _Translator:
    def __init__(self, source: LoadedProgram, request: OpsToPython) -> None:
        self.source = source
        self.graph = source.graph
        self.calls: list[PaddleCall] = []
        self.in_place: set[str] = set()
        self._wants_in_place = request.in_place
        self._names = dict(zip(request.subgraph.inputs, request.names, strict=True))
        # The op of each constant. It becomes a literal, or a call where a tensor is wanted.
        self._constants: dict[int, int] = {}
        read = {value for index in request.subgraph.ops for value in self.graph.ops[index].inputs}
        self._used = read.union(request.subgraph.outputs)
        self._copied = read.intersection(request.subgraph.outputs)
        self._copies: dict[int, str] = {}
        self._results = 0

    def add(self, index: int) -> None:
        """Translate the op with this index. Raise CannotJudge if the op cannot be written."""
        op = self.graph.ops[index]
        if op.nested or op.unrecorded:
            raise CannotJudge(f"{op.name} {'holds other ops' if op.nested else 'draws random numbers'}")
        if op.draws:
            operands = list(map(self._tensor, op.inputs))
            self.calls.append(PaddleCall([self._define(op.outputs[0])], "multiply", operands, ["x", "y"]))
        elif op.role == "constant":
            self._constants[op.outputs[0]] = index
        elif op.role == "pack":
            self._names[op.outputs[0]] = f"[{', '.join(map(self._tensor, op.inputs))}]"
        elif op.role == "unpack":
            first = self.source.ops[index].attrs().get("index", 0)
            for place, value in enumerate(op.outputs, first):
                self._names[value] = f"{self._names[op.inputs[0]]}[{place}]"
        else:
            self._call(index)
        # As in the failing subgraph, an output that a later op reads is copied at once.
        for value in sorted(self._copied.intersection(op.outputs)):
            self._copies[value] = self._new_name()
            self.calls.append(PaddleCall([self._copies[value]], "assign", [self._tensor(value)], ["x"]))

    def output(self, value: int) -> str:
        """Return the Python expression for an output of the subgraph."""
        return self._copies.get(value) or self._tensor(value)

    def _call(self, index: int) -> None:
        """Append the `_C_ops` call that makes the op with this index."""
        described = self.graph.ops[index]
        op = self.source.ops[index]
        name = described.name.partition(".")[2]
        # Eager mode, in which a model file runs too, refuses to overwrite an input that needs a gradient.
        function = next((form for form in (name.rstrip("_"), name) if hasattr(paddle._C_ops, form)), None)
        if function is None:
            raise CannotJudge(f"Paddle has no function for {described.name}")
        ids = iter(described.inputs)
        operands = {
            parameter: next(ids) if operand.initialized() else None
            for parameter, operand in zip(op.get_input_names(), op.operands_source(), strict=True)
        }
        given = [*operands, *op.get_attr_names()]
        attributes = op.attrs()
        declared = _signatures().get(function, {})
        parameters = (
            [parameter for parameter in declared if parameter in given]
            if declared.keys() >= {*given}
            else given
        )
        arguments = [
            self._operand(operands[parameter], declared.get(parameter, ""))
            if parameter in operands
            else _literal(attributes[parameter])
            for parameter in parameters
        ]
        hidden = op.get_output_intermediate_status()
        returned = [value for value, skip in zip(described.outputs, hidden, strict=True) if not skip]
        results = [self._define(value) if value in self._used else "_" for value in returned]
        while results[-2:] in (["_", "_"], ["_", "*_"]):
            results[-2:] = ["*_"]
        if self._wants_in_place and function != name and hasattr(paddle._C_ops, name):
            self.in_place.add(function := name)
        self.calls.append(PaddleCall(results, function, arguments, parameters))

    def _operand(self, value: int | None, declared_type: str) -> str:
        """Return the Python text for an operand: a literal for a constant, where one is allowed."""
        if value is None:
            return "None"
        if value not in self._constants or "Tensor" in declared_type:
            return self._tensor(value)
        constant = self.source.ops[self._constants[value]].attrs()["value"]
        if isinstance(constant, float) and not self.graph.values[value].is_float:
            constant = int(constant)
        return _literal([constant] if declared_type == "IntArray" and np.isscalar(constant) else constant)

    def _tensor(self, value: int) -> str:
        """Return the Python expression for a value, and first add the call that makes a constant."""
        if value not in self._names:
            self._call(self._constants[value])
        return self._names[value]

    def _define(self, value: int) -> str:
        """Give the value a new variable name, and return that name."""
        self._names[value] = self._new_name()
        return self._names[value]

    def _new_name(self) -> str:
        self._results += 1
        return f"y{self._results - 1}"


@cache
def _signatures() -> dict[str, dict[str, str]]:
    """Return the C++ type of each parameter of each function, with the parameters in order."""
    declarations = DECLARATION.findall(HEADER.read_text()) if HEADER.exists() else []
    return {
        name: {parameter: kind for kind, parameter in PARAMETER.findall(parameters)}
        for name, parameters in declarations
    }


def _literal(value: Any) -> str:
    """Return the Python source text for the value of an op's attribute."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, core.DataType):
        undefined = value == core.DataType.UNDEFINED
        return "paddle.base.core.DataType.UNDEFINED" if undefined else f"paddle.{value.name.lower()}"
    if isinstance(value, core.Place):
        return CPU if value.is_cpu_place() else HERE
    if isinstance(value, float):
        with np.errstate(over="ignore"):
            # A float32 attribute comes back with digits that nobody typed.
            short = float(str(np.float32(value))) if float(np.float32(value)) == value else value
        return re.sub("inf|nan", r"np.\g<0>", repr(short))
    return repr(value)
