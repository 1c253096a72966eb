"""Makes every program of this process fail for as long as the file TROUBLE names a kind of trouble."""

import os
from pathlib import Path

import paddle
from paddle.jit.dy2static.pir_partial_program import PartialProgramLayer

run = PartialProgramLayer.__call__


def troubled(program, inputs):
    side, _, trouble = Path(os.environ["TROUBLE"]).read_text().partition(" ")
    if side not in ("both", os.environ["TROUBLED_SIDE"]):
        return run(program, inputs)
    if trouble == "dies":
        os._exit(7)
    if trouble == "raises":
        raise RuntimeError("the stand-in's trouble")
    return paddle.utils.map_structure(
        lambda result: result * float("nan") if result.is_floating_point() else result, run(program, inputs)
    )


PartialProgramLayer.__call__ = troubled
