"""Makes a replayed pd_op.batch_norm_ update its running variance as cuDNN does: with the n/(n-1) estimate.

Nothing else changes: outputs and gradients stay.
"""

import math

import paddle
from paddle.base.libpaddle import pir
from paddle.jit.dy2static import pir_partial_program

original = pir_partial_program.partial_program_from


def as_cudnn(concrete, from_method=False):
    if concrete.function.__qualname__.startswith("Replay"):
        with paddle.pir_utils.IrGuard(), paddle.static.program_guard(concrete.main_program):
            for op in list(concrete.main_program.global_block().ops):
                if op.name() == "pd_op.batch_norm_" and not op.attrs()["is_test"]:
                    x = op.operand_source(0)
                    count = math.prod(x.shape) // x.shape[1]
                    pir.set_insertion_point(op)
                    x = x.detach()
                    axes = [axis for axis in range(x.ndim) if axis != 1]
                    centred = x - x.mean(axes, keepdim=True)
                    extra = (centred * centred).mean(axes) * ((1 - op.attrs()["momentum"]) / (count - 1))
                    pir.set_insertion_point_after(op)
                    paddle._C_ops.assign_out_(op.result(2) + extra, op.operand_source(2))
                    pir.reset_insertion_point_to_end()
    return original(concrete, from_method)


pir_partial_program.partial_program_from = as_cudnn
