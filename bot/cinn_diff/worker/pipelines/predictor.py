"""The `passes` and `onednn` pipelines: a piece, exported and run by the inference predictor."""

from __future__ import annotations

import ctypes
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle.base import core

from ...core.arrays import Array
from ...core.errors import CannotJudge, Unavailable
from ...core.runs import Engagement, Pipeline
from ...wire.requests import COMPILE_LOG
from ..clone_ops import declared_shape, emit
from ..device import on_gpu
from ..programs import serialise
from .build import Build, BuildOrder, Cotangent, Feed

# The predictor runs these even with optimisation off.
ALWAYS_ON = (
    "transfer_layout_pass",
    "common_subexpression_elimination_pass",
    "constant_folding_pass",
    "inplace_pass",
)
# It cannot run a program without these, so they are never suspects.
STRUCTURAL = (
    "replace_fetch_with_shadow_output_pass",
    "remove_shadow_feed_pass",
    "params_sync_among_devices_pass",
)
# The predictor has no other way to say what it did.
LOG_ENTRY = re.compile(r"Running PIR pass \[(\w+)\]|detected \[(\d+)")


def require_predictor(pipeline: Pipeline) -> None:
    if pipeline.name == "onednn" and not core.is_compiled_with_mkldnn():
        raise Unavailable("This Paddle was built without oneDNN. Install an x86 CPU wheel of paddlepaddle.")
    for name in pipeline.passes:
        try:
            paddle.pir.PassManager().add_pass(name, {})
        except ValueError:
            raise CannotJudge(f"This Paddle has no PIR pass named {name}; correct it under passes.") from None


class PredictorBuild(Build):
    reusable = False

    def __init__(self, order: BuildOrder) -> None:
        pipeline, out = order.workload.pipeline, Path(order.workload.out)
        require_predictor(pipeline)
        config = _configure(paddle.inference.Config(*_export(order, out)), pipeline)
        if order.ir_folder:
            config.switch_ir_debug(True, list(_spellings(order.ir_pass)) if order.ir_pass else [])
        log = order.ir_folder / "passes.ir" if order.ir_folder else out / COMPILE_LOG
        with _output_into(log):
            self._predictor = paddle.inference.create_predictor(config)
        self.engagement = _engagement(log.read_text(errors="replace"), pipeline)

    def load(self, feed: Feed, cotangent: Cotangent) -> None:
        for name in self._predictor.get_input_names():
            self._predictor.get_input_handle(name).copy_from_cpu(np.array(feed(int(name.removeprefix("x")))))

    def step(self) -> None:
        self._predictor.run()

    def results(self) -> Iterator[Array]:
        for name in self._predictor.get_output_names():
            yield self._predictor.get_output_handle(name).copy_to_cpu()


def _export(order: BuildOrder, out: Path) -> tuple[str, str]:
    """Not through jit.save, which would rewrite dropout and batch norm and refuse unused inputs."""
    piece, values, feeds = order.workload.piece, order.source.graph.values, order.workload.feeds
    weights = {}
    with paddle.pir_utils.IrGuard():
        program = paddle.static.Program()
        with paddle.static.program_guard(program, paddle.static.Program()):
            fed = []
            for place, value in enumerate(piece.inputs):
                stored = feeds[value]
                if values[value].parameter:
                    weights[name := f"w{place}"] = stored
                    unused = paddle.nn.initializer.Constant(0.0)
                    fed.append(
                        paddle.pir.core.create_parameter(stored.dtype, stored.shape, name, initializer=unused)
                    )
                else:
                    fed.append(
                        paddle.static.data(f"x{place}", declared_shape(values[value], stored), stored.dtype)
                    )
            for place, output in enumerate(emit(order.source, piece, fed)):
                paddle._pir_ops.fetch(output, f"out{place}", place).persistable = True
        serialise(program, out / "model.json")
    if not weights:
        return str(out / "model.json"), ""
    # The predictor reads them in the order of their names, each as save_combine writes one.
    with (out / "model.pdiparams").open("wb") as file:
        for name in sorted(weights):
            tensor = core.DenseTensor()
            tensor.set(weights[name].read(), paddle.CPUPlace())
            core.save_combine_func([tensor], [name], str(out / "weight"), True, False, False)
            with (out / "weight").open("rb") as weight:
                shutil.copyfileobj(weight, file)
    return str(out / "model.json"), str(out / "model.pdiparams")


def _configure(config: Any, pipeline: Pipeline) -> Any:
    if on_gpu() and pipeline.name != "onednn":
        config.enable_use_gpu(256, 0)
    else:
        config.disable_gpu()
    off = list(pipeline.without)
    if pipeline.name == "onednn":
        config.enable_mkldnn()
    else:
        config.disable_mkldnn()
        off += [name for name in ALWAYS_ON if name not in pipeline.passes]
        # delete_pass does not reach custom passes.
        if listed := [name for name in pipeline.passes if not _spellings(name).intersection(off)]:
            config.enable_custom_passes(listed, True)
        else:
            config.switch_ir_optim(False)
    for name in off:
        for spelling in _spellings(name):
            config.delete_pass(spelling)
    return config


def _spellings(name: str) -> set[str]:
    """A pass may be registered under oneDNN's name and logged under its old one."""
    return {name.replace("mkldnn", "onednn"), name.replace("onednn", "mkldnn")}


def _engagement(log: str, pipeline: Pipeline) -> Engagement:
    ran: list[str] = []
    rewrites = 0
    for name, count in LOG_ENTRY.findall(log):
        if name:
            ran.append(name.replace("mkldnn", "onednn"))
        elif ran and ran[-1] not in STRUCTURAL:
            rewrites += int(count)
    if pipeline.name == "onednn":
        switched_on = bool(pipeline.without) or "onednn_placement_pass" in ran
    else:
        # By count, because a pass may log under another name than it is registered by.
        listed = [name for name in ran if name not in (*STRUCTURAL, *ALWAYS_ON) or name in pipeline.passes]
        switched_on = bool(pipeline.without) or len(listed) >= len(pipeline.passes)
    return Engagement(switched_on, rewrites, switches=tuple(name for name in ran if name not in STRUCTURAL))


@contextmanager
def _output_into(path: Path) -> Iterator[None]:
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with path.open("wb") as file:
        for descriptor in saved:
            os.dup2(file.fileno(), descriptor)
    try:
        yield
    finally:
        ctypes.CDLL(None).fflush(None)
        for descriptor, original in saved.items():
            os.dup2(original, descriptor)
            os.close(original)
