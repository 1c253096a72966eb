"""The yardstick for the bot's own cost: plain Paddle, with no capture and no comparing.

Each side makes as many calls as the comparison with eager mode does.

Usage: python benchmarks/bare.py eager,static,prim MODEL ...   where a MODEL is name:mode, or a file
"""

from __future__ import annotations

import runpy
import sys
from typing import Any

import paddle

from cinn_diff.core.search.eager_difference import CALLS
from cinn_diff.worker.models.builtin import build_builtin


def run(layer: Any, arrays: list[Any], side: str, training: bool) -> None:
    paddle.base.core._set_prim_all_enabled(side == "prim")
    paddle.set_flags({"FLAGS_prim_enable_dynamic": side == "prim"})
    function = (
        layer if side == "eager" else paddle.jit.to_static(layer.forward, backend=None, full_graph=True)
    )
    for _ in range(CALLS):
        call(function, layer, arrays, training)


def call(function: Any, layer: Any, arrays: list[Any], training: bool) -> None:
    inputs = [paddle.to_tensor(a, stop_gradient=not (training and a.dtype.kind == "f")) for a in arrays]
    outputs = paddle.utils.flatten(function(*inputs))
    if training:
        sum(output.sum() for output in outputs).backward()
        layer.clear_gradients()
    for output in outputs:
        output.numpy()


def main(sides: str, *models: str) -> None:
    for model in models:
        name, _, mode = model.partition(":")
        layer, arrays = runpy.run_path(name)["build"]() if name.endswith(".py") else build_builtin(name, 0)
        layer.train() if mode == "train" else layer.eval()
        for side in sides.split(","):
            run(layer, arrays, side, mode == "train")


if __name__ == "__main__":
    main(*sys.argv[1:])
