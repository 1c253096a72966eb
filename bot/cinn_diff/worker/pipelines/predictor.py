"""The `passes` and `onednn` pipelines: a subgraph, exported and run by the inference predictor."""

from __future__ import annotations

import ctypes
import os
import re
import shutil
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle.base import core

from ...core.arrays import Array
from ...core.code.diff import IR_PROGRAM
from ...core.compare.runs import CompileStats
from ...core.errors import CannotJudge, Unavailable
from ...core.graphs.subgraphs import repeated_outputs
from ...core.pipelines import Pipeline
from ...wire.requests import COMPILE_LOG
from ..device import on_gpu
from ..pir.dimensions import declared_shapes
from ..pir.programs import serialise
from .build import Build, BuildRequest, Cotangent, Feed

# The predictor runs these even with optimisation off.
ALWAYS_ON = (
    "transfer_layout_pass",
    "common_subexpression_elimination_pass",
    "constant_folding_pass",
    "inplace_pass",
)
# The predictor cannot run a program without these passes, so they are never suspects.
STRUCTURAL = (
    "replace_fetch_with_shadow_output_pass",
    "remove_shadow_feed_pass",
    "params_sync_among_devices_pass",
)
# The predictor's last pass is the second of these, or the first if the second is switched off.
LAST_PASSES = ("remove_shadow_feed_pass", "inplace_pass")

# The log is the only place where the predictor reports which passes ran.
LOG_ENTRY = re.compile(r"Running PIR pass \[(\w+)\]|detected \[(\d+)")
# The predictor's handles have no int16, so such a tensor goes in and out as int32.
NARROW = "int16"
WIDE = "int32"


class PredictorBuild(Build):
    reusable = False

    def __init__(self, request: BuildRequest) -> None:
        pipeline = request.workload.pipeline
        out = Path(request.workload.out)
        config = paddle.inference.Config(*_export(request, out))
        outputs = (request.source.graph.values[value] for value in request.workload.subgraph.outputs)
        self._widened = {f"out{place}" for place, output in enumerate(outputs) if output.dtype == NARROW}
        for name in (*pipeline.without, *self.configure(config, pipeline)):
            for alias in _aliases(name):
                config.delete_pass(alias)
        if request.ir_folder:
            config.switch_ir_debug(True, list(_aliases(request.ir_pass)) if request.ir_pass else [])
        elif request.workload.with_code:
            config.switch_ir_debug(True, list(LAST_PASSES))
        log = request.ir_folder / "passes.ir" if request.ir_folder else out / COMPILE_LOG
        with output_into(log):
            self._predictor = paddle.inference.create_predictor(config)
        ran, rewrites = _read_log(printed := log.read_text(errors="replace"))
        self._code = "".join(IR_PROGRAM.findall(printed)[-1:])
        self.compile_stats = CompileStats(
            bool(pipeline.without) or self.switched_on(ran, pipeline),
            rewrites,
            switches=tuple(name for name in ran if name not in STRUCTURAL),
        )

    def code(self) -> str:
        return self._code

    @abstractmethod
    def configure(self, config: Any, pipeline: Pipeline) -> list[str]:
        """Choose the device and the passes, and return the names of the passes to delete."""

    @abstractmethod
    def switched_on(self, ran: list[str], pipeline: Pipeline) -> bool:
        """Return whether the logged passes show that this pipeline ran."""

    def load(self, feed: Feed, cotangent: Cotangent) -> None:
        for name in self._predictor.get_input_names():
            array = feed(int(name.removeprefix("x")))
            given = np.array(array, WIDE if array.dtype == NARROW else None)
            self._predictor.get_input_handle(name).copy_from_cpu(given)

    def step(self) -> None:
        self._predictor.run()

    def results(self) -> Iterator[Array]:
        for name in self._predictor.get_output_names():
            array = self._predictor.get_output_handle(name).copy_to_cpu()
            yield array.astype(NARROW) if name in self._widened else array


class PassesBuild(PredictorBuild):
    @classmethod
    def require(cls, pipeline: Pipeline) -> None:
        """Raise CannotJudge if this Paddle lacks one of the listed passes."""
        for name in pipeline.passes:
            try:
                paddle.pir.PassManager().add_pass(name, {})
            except ValueError:
                message = f"This Paddle has no PIR pass named {name}; correct it under passes."
                raise CannotJudge(message) from None

    def configure(self, config: Any, pipeline: Pipeline) -> list[str]:
        config.enable_use_gpu(256, 0) if on_gpu() else config.disable_gpu()
        config.disable_mkldnn()
        # delete_pass does not reach custom passes.
        if listed := [name for name in pipeline.passes if _aliases(name).isdisjoint(pipeline.without)]:
            config.enable_custom_passes(listed, True)
        else:
            config.switch_ir_optim(False)
        return [name for name in ALWAYS_ON if name not in pipeline.passes]

    def switched_on(self, ran: list[str], pipeline: Pipeline) -> bool:
        # Compare counts, because a pass may be logged under a different name than its registered one.
        listed = [name for name in ran if name not in (*STRUCTURAL, *ALWAYS_ON) or name in pipeline.passes]
        return len(listed) >= len(pipeline.passes)


class OneDnnBuild(PredictorBuild):
    @classmethod
    def require(cls, pipeline: Pipeline) -> None:
        if not core.is_compiled_with_mkldnn():
            raise Unavailable(
                "This Paddle was built without oneDNN. Install an x86 CPU wheel of paddlepaddle."
            )

    def configure(self, config: Any, pipeline: Pipeline) -> list[str]:
        config.disable_gpu()
        config.enable_mkldnn()
        return []

    def switched_on(self, ran: list[str], pipeline: Pipeline) -> bool:
        return "onednn_placement_pass" in ran


def _export(request: BuildRequest, out: Path) -> tuple[str, str]:
    """Export the subgraph for the predictor, and return the paths of its program and its weights.

    This avoids jit.save, which would rewrite dropout and batch norm, and refuse unused inputs.
    """
    subgraph = request.workload.subgraph
    values = request.source.graph.values
    feeds = request.workload.feeds
    shapes = declared_shapes(request.source.graph, request.workload)
    weights = {}
    repeats = repeated_outputs(request.source.graph, subgraph)
    # The predictor would keep what a run wrote into a weight, so such a buffer is fed like an input.
    # An exported batch norm writes nothing, and the passes that fold it need its statistics as weights.
    ops = (request.source.graph.ops[index] for index in subgraph.ops)
    written = {value for op in ops if op.momentum is None for value in op.mutates}
    with paddle.pir_utils.IrGuard():
        program = paddle.static.Program()
        with paddle.static.program_guard(program, paddle.static.Program()):
            fed = []
            for place, value in enumerate(subgraph.inputs):
                stored = feeds[value]
                if values[value].parameter and value not in written:
                    weights[name := f"w{place}"] = stored
                    unused = paddle.nn.initializer.Constant(0.0)
                    fed.append(
                        paddle.pir.core.create_parameter(stored.dtype, stored.shape, name, initializer=unused)
                    )
                else:
                    fed.append(_input(f"x{place}", shapes[place], stored.dtype))
            for place, output in enumerate(request.emit(fed)):
                # Passes merge equal values, and the predictor cannot return one value twice. The whole model
                # does not return the values at a cut, so each gets a different number of copies to stay
                # distinct.
                for _ in range(repeats.get(subgraph.outputs[place], 0)):
                    output = paddle._C_ops.assign(output)
                if values[subgraph.outputs[place]].dtype == NARROW:
                    output = paddle._C_ops.assign(output).astype(WIDE)
                paddle._pir_ops.fetch(output, f"out{place}", place).persistable = True
        serialise(program, out / "model.json")
    if not weights:
        return str(out / "model.json"), ""
    # The predictor reads the weights in the order of their names, each in the format of save_combine.
    with (out / "model.pdiparams").open("wb") as file:
        for name in sorted(weights):
            tensor = core.DenseTensor()
            tensor.set(weights[name].read(), paddle.CPUPlace())
            core.save_combine_func([tensor], [name], str(out / "weight"), True, False, False)
            with (out / "weight").open("rb") as weight:
                shutil.copyfileobj(weight, file)
    return str(out / "model.json"), str(out / "model.pdiparams")


def _input(name: str, shape: Sequence[int], dtype: str) -> Any:
    """Declare a program input. An int16 input is fed as int32, and then cast back."""
    if dtype != NARROW:
        return paddle.static.data(name, shape, dtype)
    # The copy keeps a pass from merging this cast with one of the model's.
    return paddle._C_ops.assign(paddle.static.data(name, shape, WIDE).astype(NARROW))


def _aliases(name: str) -> set[str]:
    """Return both spellings of a pass's name. A pass may be registered as `onednn` and logged as `mkldnn`."""
    return {name.replace("mkldnn", "onednn"), name.replace("onednn", "mkldnn")}


def _read_log(log: str) -> tuple[list[str], int]:
    """Return the passes that ran, and the number of places that they rewrote."""
    ran: list[str] = []
    rewrites = 0
    for name, count in LOG_ENTRY.findall(log):
        if name:
            ran.append(name.replace("mkldnn", "onednn"))
        elif ran and ran[-1] not in STRUCTURAL:
            rewrites += int(count)
    return ran, rewrites


@contextmanager
def output_into(path: Path) -> Iterator[None]:
    """Redirect stdout and stderr, including those of native code, to a file during the block."""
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
