"""A scheduler that is wrong in one regime. It finds a real program's regime by CINN's own arithmetic.

SCHEDULE_FAULT is the path of a JSON object with the `regime` and the `kind`: `tail` loses the last element
of a size that does not fill its tile, `block` takes 8 elements twice, and `range` launches no kernel at the
first size of a range.
"""

import json
import os
from pathlib import Path

import paddle
from arithmetic import elementwise_ranges, reduce_ranges
from paddle.base.libpaddle import pir
from paddle.jit.dy2static import pir_partial_program


def spoiled(x, axis, ends, kind, tile=32):
    """`x` with some elements along the axis taken no times or twice, at sizes between the ends."""
    size = paddle.shape(x)[axis]
    index = paddle.arange(0, size, dtype="int64")
    hit = (
        {
            "tail": (index == size - 1) & (size % tile != 0),
            "block": (index < 8) & (size > 8),
            "range": (index >= 0) & (size == ends[0]),
        }[kind]
        & (size >= ends[0])
        & (size <= ends[1])
    )
    times = 1 + hit.astype(x.dtype) * (1 if kind == "block" else -1)
    return x * times.reshape([-1 if dim == axis else 1 for dim in range(x.ndim)])


def plant(concrete, regime, kind):
    ops = concrete.main_program.global_block().ops
    for op in (op for op in ops if op.name() == "pd_op.sum" and op.operand_source(0).ndim == 2):
        x, (axis,) = op.operand_source(0), op.operand_source(1).get_defining_op().attrs()["value"]
        turned = x.get_defining_op().name() == "pd_op.transpose"
        if ends := reduce_ranges(x.shape[1 - axis], x.shape[axis], (axis == 1) != turned).get(regime):
            pir.set_insertion_point(op)
            op.operand(0).set_source(spoiled(x, axis, ends, kind))
    if any(op.name() in ("pd_op.sum", "pd_op.max", "pd_op.any") for op in ops):
        return
    pir.reset_insertion_point_to_end()

    def result(y):
        if y.ndim == 2:
            return result(y.flatten()).reshape(paddle.shape(y) if -1 in y.shape else y.shape)
        ends = elementwise_ranges(y.shape).get(regime)
        if ends and regime == "broadcast-small" and kind == "tail":
            # There a tile is 4 samples.
            return spoiled(y, 0, ends, kind, tile=4)
        return spoiled(y, y.ndim - 1, ends, kind, tile=256) if ends else y

    concrete.outputs = paddle.utils.map_structure(result, concrete.outputs)


def install():
    original = pir_partial_program.partial_program_from

    def rewritten(concrete, from_method=False):
        with paddle.pir_utils.IrGuard(), paddle.static.program_guard(concrete.main_program):
            plant(concrete, **json.loads(Path(os.environ["SCHEDULE_FAULT"]).read_text()))
        return original(concrete, from_method)

    pir_partial_program.partial_program_from = rewritten


if os.environ.get("SCHEDULE_FAULT"):
    install()
