"""Describes a PIR program as a Graph, with each op's layer and source line."""

from __future__ import annotations

import hashlib
import json
import math
import os
import re
import traceback
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import paddle
from paddle.autograd.backward_utils import ValueDict
from paddle.base.libpaddle import pir

from ..core.graphs.graph import Graph, Op, Role, Value
from . import random_ops
from .programs import is_dense, nested_ops

ROLES: dict[str, Role] = {
    "pd_op.data": "source",
    "builtin.parameter": "source",
    "pd_op.full": "constant",
    "pd_op.full_int_array": "constant",
    "builtin.combine": "pack",
    "builtin.split": "unpack",
    "builtin.slice": "unpack",
    "builtin.shadow_output": "sink",
    "pd_op.fetch": "sink",
}
# What says where an op came from, and not what it computes.
PROVENANCE = ("struct_name", "op_callstack", "origin_id")
FRAME = re.compile(r'\s*File "(.+)", line (\d+)')
LARGEST_EPSILON = 1e-3
PADDLE = Path(paddle.__file__).resolve().parent
WORKER = Path(__file__).resolve().parent


def describe(program: Any, outputs: list[Any], serialised: Path, root: Path) -> tuple[Graph, Any]:
    """Returns the graph, and the id of each of the program's values."""
    # Serialising leaves out the stack in which a PyLayer keeps tensors for its backward.
    ops = [op for op in program.global_block().ops if op.name() != "cf.stack_create"]
    ids = ValueDict()
    values: list[Value] = []
    for op in ops:
        for result in op.results():
            ids[result] = len(values)
            values.append(_value(result, op))

    described = []
    for op, fingerprint in zip(ops, _fingerprints(serialised), strict=True):
        entry = _op(op, ids, root)
        entry.fingerprint = fingerprint
        if random_ops.is_generator(op):
            entry.role, entry.draws = "source", [value for value in entry.outputs if values[value].dtype]
        elif random_ops.is_mask(op):
            masked = values[entry.outputs[0]]
            entry.draws = [len(values)]
            entry.inputs, entry.outputs, entry.mutates = [entry.inputs[0], len(values)], entry.outputs[:1], []
            values.append(Value(masked.shape, masked.dtype))
        for draw in entry.draws:
            values[draw].stop_gradient = True
        described.append(entry)
    return Graph(described, values, [ids[value] for value in outputs]), ids


def _value(value: Any, op: Any) -> Value:
    if not is_dense(value):
        return Value([], None)
    dtype = paddle.base.data_feeder.convert_dtype(value.dtype)
    dtype = "bfloat16" if dtype == "uint16" else dtype
    return Value(list(value.shape), dtype, bool(value.stop_gradient), op.name() == "builtin.parameter")


def _op(op: Any, ids: Any, root: Path) -> Op:
    name = op.name()
    operands = op.operands_source()
    inner = list(nested_ops(op))
    # Regions read outer values that are not operands.
    read = [*operands, *pir.get_used_external_value(op)] if inner else operands
    overwritten = [value for each in (op, *inner) for value in _overwritten(each)]
    return Op(
        name,
        inputs=[ids[value] for value in read if value in ids],
        outputs=[ids[value] for value in op.results()],
        role=ROLES.get(name, "compute"),
        mutates=[ids[value] for value in overwritten if value in ids],
        layer=op.str_attr("struct_name").strip("/") or None if op.has_attr("struct_name") else None,
        source=_source_line(op, root) if name not in ROLES else None,
        nested=sorted({each.name() for each in inner}),
        unrecorded=random_ops.is_fused(op) or any(map(random_ops.is_random, inner)),
        momentum=op.attrs()["momentum"] if name == "pd_op.batch_norm_" else None,
        epsilon_size=_epsilon_size(op),
    )


def _epsilon_size(op: Any) -> float | None:
    """A norm adds its epsilon to a variance. One that is written out by hand adds a small constant."""
    if op.has_attr("epsilon") and "norm" in op.name():
        return math.sqrt(op.attrs()["epsilon"]) or None
    bias = abs(op.attrs()["bias"]) if op.name() == "pd_op.scale" else 0.0
    return bias if 0 < bias <= LARGEST_EPSILON else None


def _overwritten(op: Any) -> list[Any]:
    if not op.name().endswith("_"):
        return []
    return [op.operand_source(operand) for operand in pir.get_op_inplace_info(op).values()]


def _fingerprints(serialised: Path) -> list[str]:
    """From Paddle's own serialisation, because Operation.attrs() cannot show every attribute."""
    fingerprints = []
    for entry in json.loads(serialised.read_text())["program"]["regions"][0]["blocks"][0]["ops"]:
        if entry["#"] != "p" and "regions" not in entry:
            entry["I"] = [operand["%"] != 0 for operand in entry["I"]]
            entry["O"] = [result["TT"] for result in entry["O"]]
            for key in ("A", "OA"):
                entry[key] = [
                    attribute for attribute in entry.get(key, []) if attribute["N"] not in PROVENANCE
                ]
        fingerprints.append(hashlib.sha256(json.dumps(entry).encode()).hexdigest()[:32])
    return fingerprints


def _source_line(op: Any, root: Path) -> str | None:
    return model_line(op.callstack if op.has_attr("op_callstack") else [], root)


def raising_line(problem: Exception, root: Path) -> str | None:
    # to_static moves the model's own frames from the traceback into the message.
    stack = "".join([*traceback.format_tb(problem.__traceback__), str(problem)]).splitlines()
    return model_line(stack, root.resolve())


def model_line(stack: Sequence[str], root: Path) -> str | None:
    """The innermost `file:line` of model code among the lines of a traceback."""
    for line in reversed(stack):
        if (frame := FRAME.match(line)) and (file := _model_file(frame[1], root)):
            return f"{file}:{frame[2]}"
    return None


@cache
def _model_file(file: str, root: Path) -> str | None:
    """A short name for a file of model code; None for Paddle's machinery and ours."""
    path = Path(file).resolve()
    for package, models in ((PADDLE, PADDLE / "vision" / "models"), (WORKER.parent, WORKER / "models")):
        if path.is_relative_to(package):
            return str(path.relative_to(package.parent)) if path.is_relative_to(models) else None
    if (
        not path.is_file()
        or path.parent.name.startswith("to_static-")
        or path.parent == Path(os.__file__).parent
    ):
        return None
    return str(path.relative_to(root) if path.is_relative_to(root) else path)
