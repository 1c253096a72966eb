"""Runs a program on plain kernels, and reads the real shape of each of its values."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import paddle
from paddle.base import core
from paddle.base.libpaddle import pir

from ...core.arrays import Array
from ..pir.programs import WITH_OPERANDS_AND_REGIONS, is_dense

# Paddle's time to set an executor up grows with the square of a program's length.
OPS_AT_A_TIME = 48
# The ops that stand for a program's inputs, with the attribute that holds the name.
INPUTS = {"pd_op.data": "name", "builtin.parameter": "parameter_name"}
NO_SHAPE_KERNEL = (paddle.int16, paddle.float8_e4m3fn, paddle.float8_e5m2)
OUTPUT = "builtin.shadow_output"


@dataclass(frozen=True)
class Real:
    shape: list[int]
    data: list[int] | None


def operands_of(op: Any) -> list[Any]:
    """Return the op's operands, including the outer values that the blocks of an `if` or a `while` read."""
    read = pir.get_used_external_value(op) if op.num_regions() else op.operands_source()
    return [value for value in read if not pir.is_fake_value(value)]


def real_shapes(
    program: Any, feeds: Mapping[str, Array], with_data: Collection[int]
) -> Iterator[tuple[int, Real]]:
    """Yield each value's id and real shape, for as far as the program runs. Unfilled results are left out."""
    ops = []
    held = {}
    for op in program.global_block().ops:
        if op.name() in INPUTS:
            array = feeds[op.attrs()[INPUTS[op.name()]]]
            held[op.result(0).id] = tensor = core.DenseTensor()
            tensor.set(array, paddle.framework._current_expected_place_())
            yield op.result(0).id, Real(list(array.shape), _numbers(array, op.result(0).id in with_data))
        elif op.name() != OUTPUT:
            ops.append(op)
    for part, live in _parts(ops):
        shapes, data, kept = _run(part, held, with_data, live)
        for key, tensor in shapes.items():
            shape = np.array(tensor).tolist()
            if min(shape, default=0) >= 0:
                yield key, Real(shape, _numbers(data.get(key), key in data))
        held = {key: tensor for key, tensor in (held | kept).items() if key in live}


def _numbers(tensor: Any, wanted: bool) -> list[int] | None:
    """Return the tensor's elements as a flat list, or None if they are not wanted."""
    return np.array(tensor).reshape(-1).tolist() if wanted else None


def _parts(ops: Sequence[Any]) -> Iterator[tuple[Sequence[Any], set[int]]]:
    """Split the ops into parts, and yield each part with the ids of the values that later ops read.

    Only tensors can pass between parts, so no split is made while a list or a stack is in use.
    """
    last_read = {value.id: place for place, op in enumerate(ops) for value in operands_of(op)}
    start = earliest_end = 0
    for place, op in enumerate(ops):
        others = (value for value in op.results() if value.initialized() and not is_dense(value))
        earliest_end = max([earliest_end, *(last_read.get(value.id, 0) for value in others)])
        if place == len(ops) - 1 or place >= max(earliest_end, start + OPS_AT_A_TIME):
            yield ops[start : place + 1], {key for key, last in last_read.items() if last > place}
            start = place + 1


def _run(
    ops: Sequence[Any], held: Mapping[int, Any], with_data: Collection[int], live: Collection[int]
) -> list[dict[int, Any]]:
    """Run the ops, and return three groups of tensors by value id.

    They are each result's shape, the data of the results in `with_data`, and the results in `live`.
    """
    program = paddle.static.Program()
    scope = core.Scope()
    mapping = pir.IrMapping()
    groups: list[dict[int, Any]] = [{}, {}, {}]
    shapes, data, kept = groups
    with paddle.pir_utils.IrGuard(), paddle.static.program_guard(program, paddle.static.Program()):
        for value in {value.id: value for op in ops for value in operands_of(op)}.values():
            if not value.initialized():
                mapping.add(value, pir.fake_value())
            elif value.id in held:
                scope.var(f"v{value.id}").get_tensor()._share_data_with(held[value.id])
                mapping.add(
                    value, paddle._pir_ops.data(f"v{value.id}", value.shape, value.dtype, core.Place())
                )
        for op in ops:
            # Read each shape and its data at once, because a later op may overwrite the value.
            for value, clone in zip(
                op.results(), op.clone(mapping, WITH_OPERANDS_AND_REGIONS).results(), strict=True
            ):
                if is_dense(value):
                    shapes[value.id] = paddle._C_ops.shape64(
                        clone.astype("float32") if clone.dtype in NO_SHAPE_KERNEL else clone
                    )
                    if value.id in with_data:
                        data[value.id] = paddle._C_ops.assign(clone)
                    if value.id in live:
                        kept[value.id] = clone
        for place, value in enumerate(value for group in groups for value in group.values()):
            paddle._pir_ops.fetch(value, f"out{place}", place).persistable = True
    device = core.Place()
    device.set_place(paddle.framework._current_expected_place_())
    # Avoid paddle.static.Executor, which would pass the program to CINN while CINN is switched on.
    executor = core.StandaloneExecutor(device, core.Plan([core.Job("default")], {"default": program}), scope)
    tensors = iter(executor.run([], False)._move_to_list())
    return [{key: next(tensors) for key in group} for group in groups]
