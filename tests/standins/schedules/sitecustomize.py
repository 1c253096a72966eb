"""A scheduler that is wrong in one regime. It tells a real program's regime by CINN's own arithmetic.

SCHEDULE_FAULT is the path of a JSON object with the `regime` and the `kind`: `tail` loses the last element
of a size that does not fill its tile, `block` takes 8 elements twice, and `range` launches no kernel at the
first size of a range. The arithmetic follows group_tile_config.cc, and not the product's table.
"""

import json
import math
import os
from pathlib import Path

import paddle
from paddle.base.libpaddle import pir
from paddle.jit.dy2static import pir_partial_program

SM, MOST = 108, 2**31 - 1


def ceil_div(above, below):
    return -(-above // below)


def floor_pow2(number):
    return 1 << (max(number, 1).bit_length() - 1)


def known_regime(kept, reduced, innermost, sm=SM):
    if not innermost:
        if reduced <= 16:
            return "thread-reduce"
        blocks = min(sm // ceil_div(kept, 32), ceil_div(ceil_div(reduced, 16), 32))
        return "column-grid-reduce" if blocks > 1 else "column-reduce"
    warps = ceil_div(reduced, 32)
    if (warps <= 8 and kept > 1) or kept > warps * 128:
        return "warp-reduce-loop" if warps == 1 and ceil_div(kept, 8) // (4 * sm) > 1 else "warp-reduce"
    loops = ceil_div(reduced, 32 * min(warps, 32))
    if min(sm // kept, ceil_div(loops, 32)) > 1:
        return "grid-reduce"
    return "block-reduce-loop" if loops > 1 else "block-reduce"


def reduce_ranges(kept, reduced, innermost, sm=SM):
    """For each regime of the build, the range of reduced elements in which it runs. -1 is unknown."""
    if kept < 0:
        name = "warp" if reduced <= 256 else "block" if reduced <= 2048 else "long"
        return {"unknown-both" if reduced < 0 else f"unknown-kept-{name}": (1, MOST)}
    if reduced > 0:
        return {known_regime(kept, reduced, innermost, sm): (1, MOST)}
    if innermost:
        end = floor_pow2(sm // kept) * 4096
        return {
            "unknown-row-short": (1, 2048),
            "unknown-row-long": (2049, end),
            "unknown-row-grid": (end + 1, MOST),
        }
    end = floor_pow2(sm // ceil_div(kept, 32)) * 64
    return {"unknown-column": (1, end), "unknown-column-grid": (end + 1, MOST)}


def elementwise_ranges(shape, sm=SM):
    if -1 in shape:
        ends = {"small": (1, 1023), "medium": (1024, 2**20 - 1), "large": (2**20, MOST)}
        return {f"unknown-elementwise-{name}": it for name, it in ends.items()}
    if len(shape) == 3:
        low = shape[2]
        name = "plain" if low % 32 else "small" if low <= 256 else "medium" if low <= 2048 else "large"
        return {f"broadcast-{name}": (1, MOST)}
    each = ceil_div(math.prod(shape), 256) // (4 * sm)
    return {f"elementwise-{1 if each < 2 else 2 if each == 2 else 4}": (1, MOST)}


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
    return x * times.reshape([-1 if it == axis else 1 for it in range(x.ndim)])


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
        ends = elementwise_ranges(y.shape).get(regime) if y.ndim in (1, 3) else None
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
