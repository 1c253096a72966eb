"""Describes a PIR program as a Graph, with each op's layer and source line."""

from __future__ import annotations

import hashlib
import json
import math
import os
import re
import traceback
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import paddle
from paddle.autograd.backward_utils import ValueDict
from paddle.base.libpaddle import pir

from ...core.graphs.graph import Graph, Op, Role, Value
from . import random_ops
from .custom_ops import loaded_libraries
from .programs import is_dense, nested_ops
from .pylayers import backwards_of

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
# The attributes that say where an op came from, and not what it computes.
PROVENANCE = ("struct_name", "op_callstack", "origin_id")
FRAME = re.compile(r'\s*File "(.+)", line (\d+)')
LARGEST_EPSILON = 1e-3
PADDLE = Path(paddle.__file__).resolve().parent
WORKER = Path(__file__).resolve().parents[1]


def describe(
    program: Any, outputs: list[Any], serialised: Path, root: Path, training: bool
) -> tuple[Graph, Any]:
    """Return the program's Graph, and the id of each of the program's values."""
    # Serialising leaves out the stack in which a PyLayer keeps tensors for its backward.
    ops = [op for op in program.global_block().ops if op.name() != "cf.stack_create"]
    ids, values = _number_values(ops)

    described = []
    # Maps a value that a collective has overwritten to the new value that replaces it from there on.
    latest: dict[int, int] = {}
    for op, fingerprint in zip(ops, _fingerprints(serialised), strict=True):
        entry = _op(op, ids, root, training)
        entry.fingerprint = _digest([fingerprint, entry.backwards]) if entry.backwards else fingerprint
        overwritten = entry.mutates
        entry.inputs = [latest.get(value, value) for value in entry.inputs]
        entry.mutates = [latest.get(value, value) for value in entry.mutates]
        if entry.collective and all(is_dense(result) or result.use_empty() for result in op.results()):
            for value in overwritten:
                latest[value] = len(values)
                entry.outputs.append(len(values))
                values.append(replace(values[value], parameter=False, overwrites=value))
            entry.role = "source"
            entry.mutates = []
        elif random_ops.is_generator(op):
            entry.role = "source"
            entry.draws = [value for value in entry.outputs if values[value].dtype]
        elif random_ops.is_mask(op):
            masked = values[entry.outputs[0]]
            entry.draws = [len(values)]
            entry.inputs = [entry.inputs[0], len(values)]
            entry.outputs = entry.outputs[:1]
            entry.mutates = []
            values.append(Value(masked.shape, masked.dtype))
        for draw in entry.draws:
            values[draw].stop_gradient = True
        described.append(entry)
    graph = Graph(described, values, [])
    for output in outputs:
        if output in ids:
            graph.outputs.append(latest.get(ids[output], ids[output]))
        else:
            # Paddle uses the same null value for an absent result and for an absent operand. If that value
            # were in `ids`, absent operands would become inputs of the graph.
            graph.outputs.append(len(values))
            values.append(Value([], None))
    _cut_at_collectives(graph)
    if any(name.startswith("custom_op.") for name in _all_names(graph)):
        graph.libraries = loaded_libraries()
    return graph, ids


def _number_values(ops: list[Any]) -> tuple[Any, list[Value]]:
    """Give each op result an id. Return the ids, and the Values in id order."""
    ids = ValueDict()
    values: list[Value] = []
    for op in ops:
        for result in op.results():
            ids[result] = len(values)
            values.append(_value(result, op))
    return ids, values


def _all_names(graph: Graph) -> set[str]:
    """Return the names of the graph's ops, including those in the backward of a PyLayer."""
    return graph.op_names.union(
        *(backward["ops"] for op in graph.ops for backward in op.backwards if backward)
    )


def _cut_at_collectives(graph: Graph) -> None:
    """Make each collective's results inputs of the graph, and its computed operands outputs of the graph."""
    read = {value for op in graph.ops for value in op.inputs}.union(graph.outputs)
    computed = {value for op in graph.ops if op.role in ("compute", "unpack") for value in op.outputs}
    for number, op in enumerate((graph.ops[index] for index in graph.collectives), 1):
        name = f"{str(op.collective).partition('.')[2].rstrip('_')} {number}"
        # Keep one result even if nothing reads it, or the op would be pruned on this rank only.
        dense = [value for value in op.outputs if graph.values[value].dtype]
        received = [value for value in dense if value in read] or dense[:1]
        sent = [
            operand
            for operand in dict.fromkeys(op.inputs)
            if operand in computed and graph.values[operand].dtype and operand not in graph.outputs
        ]
        for role, group in (("result", received), ("input", sent)):
            for place, value in enumerate(group):
                graph.values[value].name = f"{role} {place} of {name}"
        graph.received += received
        graph.outputs += sent
        graph.sent += len(sent)


def _value(value: Any, op: Any) -> Value:
    """Describe a result of a PIR op as a Value, which has no dtype unless it is dense."""
    if not is_dense(value):
        return Value([], None)
    dtype = paddle.base.data_feeder.convert_dtype(value.dtype)
    dtype = "bfloat16" if dtype == "uint16" else dtype
    return Value(list(value.shape), dtype, bool(value.stop_gradient), op.name() == "builtin.parameter")


def _op(op: Any, ids: Any, root: Path, training: bool) -> Op:
    """Describe a PIR op as an Op of the Graph."""
    name = op.name()
    operands = op.operands_source()
    inner = list(nested_ops(op))
    # Regions read outer values that are not operands.
    read = [*operands, *pir.get_used_external_value(op)] if inner else operands
    overwritten = [value for writer in (op, *inner) for value in _overwritten(writer)]
    read = [value for value in read if value in ids]
    return Op(
        name,
        inputs=[ids[value] for value in read],
        outputs=[ids[value] for value in op.results()],
        role=ROLES.get(name, "compute"),
        mutates=[ids[value] for value in overwritten if value in ids],
        layer=op.str_attr("struct_name").strip("/") or None if op.has_attr("struct_name") else None,
        source=_source_line(op, root) if name not in ROLES else None,
        nested=sorted(nested.name() for nested in inner),
        unrecorded=random_ops.is_fused(op) or any(map(random_ops.is_random, inner)),
        momentum=op.attrs()["momentum"] if name == "pd_op.batch_norm_" else None,
        epsilon_size=_epsilon_size(op),
        backwards=backwards_of(op, read) if training and inner else [],
    )


def _epsilon_size(op: Any) -> float | None:
    """Return the input size at which the op's epsilon matters, or None if the op has no epsilon.

    A norm adds its epsilon to a variance. A hand-written norm adds a small constant, or clips to it.
    """
    if op.has_attr("epsilon") and "norm" in op.name():
        return math.sqrt(op.attrs()["epsilon"]) or None
    constant = 0.0
    if op.name() == "pd_op.scale":
        constant = op.attrs()["bias"]
    elif op.name() in ("pd_op.add", "pd_op.maximum", "pd_op.clip"):
        maker = op.operand_source(1).get_defining_op()
        constant = maker.attrs()["value"] if maker and maker.name() == "pd_op.full" else 0.0
    return abs(constant) if 0 < abs(constant) <= LARGEST_EPSILON else None


def _overwritten(op: Any) -> list[Any]:
    """Return the operands that an in-place op writes to."""
    if not op.name().endswith("_"):
        return []
    return [op.operand_source(operand) for operand in pir.get_op_inplace_info(op).values()]


def _fingerprints(serialised: Path) -> list[str]:
    """Return a digest of each op.

    It uses the serialised program, as Operation.attrs() omits some attributes.
    """
    fingerprints = []
    for entry in json.loads(serialised.read_text())["program"]["regions"][0]["blocks"][0]["ops"]:
        if entry["#"] != "p" and "regions" not in entry:
            entry["I"] = [operand["%"] != 0 for operand in entry["I"]]
            entry["O"] = [result["TT"] for result in entry["O"]]
            for key in ("A", "OA"):
                entry[key] = [
                    attribute for attribute in entry.get(key, []) if attribute["N"] not in PROVENANCE
                ]
        fingerprints.append(_digest(entry))
    return fingerprints


def _digest(data: object) -> str:
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()[:32]


def _source_line(op: Any, root: Path) -> str | None:
    """Return the `file:line` of the model code that made the op, or None."""
    return model_line(op.callstack if op.has_attr("op_callstack") else [], root)


def raising_line(problem: Exception, root: Path) -> str | None:
    """Return the innermost `file:line` of model code behind an exception, or None."""
    # to_static moves the model's own frames from the traceback into the message.
    stack = "".join([*traceback.format_tb(problem.__traceback__), str(problem)]).splitlines()
    return model_line(stack, root.resolve())


def model_line(stack: Sequence[str], root: Path) -> str | None:
    """Return the innermost `file:line` of model code among the lines of a traceback."""
    for line in reversed(stack):
        if (frame := FRAME.match(line)) and (file := model_file(frame[1], root)):
            return f"{file}:{frame[2]}"
    return None


@cache
def model_file(file: str, root: Path) -> str | None:
    """Return a short name for a file of model code, or None for the internals of Paddle and cinn-diff."""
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
