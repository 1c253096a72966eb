"""Runs the programs of a live model under a compiler, on the model's own tensors."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import paddle

from ...core.errors import CannotJudge
from ...core.graphs.subgraphs import Extractor, Subgraph, drawing_subgraph, live_subgraph
from ...core.pipelines import Pipeline
from ...wire.requests import Workload
from ...wire.tensors import Stored
from ..pipelines.build import BuildRequest, LiveRequest, build_class
from ..pipelines.to_static import StaticBuild
from ..pir.clone_ops import emit_draws
from ..pir.programs import load_program
from ..replay.recorder import ProgramRun, Recorded, Recorder, intercept_runs

# The model's own to_static calls only trace. Their programs are compiled here.
PLAIN_TRACING = {"ENABLE_CINN_IN_DY2ST": "0"}
# Tensors by value id.
Tensors = Mapping[int, Any]


class CompiledRuns:
    def __init__(self, recorder: Recorder, pipeline: Pipeline) -> None:
        self._recorder = recorder
        self._pipeline = pipeline
        self._programs: dict[tuple[int, bool], _CompiledProgram] = {}

    def execute(self, run: ProgramRun) -> list[Any]:
        """Return what `run.execute()` would, as the compiler computes it."""
        recorded = self._recorder.program(run.partial)
        tensors = dict(
            zip((*recorded.inputs, *recorded.parameters), (*run.inputs, *run.weights), strict=True)
        )
        training = bool(run.partial.training and paddle.is_grad_enabled())
        key = (id(run.partial), training)
        # The program has its casts already.
        with intercept_runs(None), paddle.amp.auto_cast(enable=False):
            if key not in self._programs:
                self._programs[key] = _CompiledProgram(recorded, self._pipeline, training)
            outputs = self._programs[key].run(tensors)
        return [outputs.get(value, paddle.Tensor()) for value in recorded.graph.returned]


class _CompiledProgram:
    def __init__(self, recorded: Recorded, pipeline: Pipeline, training: bool) -> None:
        self._folder = recorded.folder
        self._source = load_program(recorded.folder)
        self._extractor = Extractor(self._source.graph, training)
        # The replays check the inferred shapes, which needs the data on disk.
        self._pipeline = replace(pipeline, as_users_run_it=True)
        self._builds: dict[Subgraph, StaticBuild] = {}

    def run(self, tensors: Tensors) -> Tensors:
        """Run the compiled program on these inputs and weights, and return its outputs."""
        graph = self._source.graph
        if graph.collectives:
            subgraph = live_subgraph(graph, self._extractor.training)
        else:
            subgraph = self._extractor.whole()
            tensors = {**tensors, **self._draws(tensors)}
        return dict(zip(subgraph.outputs, self._call(subgraph, tensors, self._compile), strict=True))

    def _draws(self, tensors: Tensors) -> Tensors:
        """Return random draws from plain kernels, as the baseline makes them.

        A compiler would draw other numbers.
        """
        graph = self._source.graph
        if not graph.draws:
            return {}
        subgraph = drawing_subgraph(self._extractor, tensors)
        overwritten = {value for op in graph.ops for value in op.mutates}
        with paddle.no_grad():
            copies = {value: tensors[value].clone() for value in overwritten.intersection(tensors)}
            drawn = self._call(subgraph, {**tensors, **copies}, self._compile_plainly)
        return dict(zip(graph.draws, drawn, strict=False))

    def _call(
        self, subgraph: Subgraph, tensors: Tensors, build: Callable[[Workload], StaticBuild]
    ) -> list[Any]:
        """Run a subgraph on the tensors, and compile with `build` on its first use."""
        if subgraph not in self._builds:
            feeds = {value: _described(tensors[value]) for value in subgraph.inputs}
            self._builds[subgraph] = build(
                Workload(str(self._folder), subgraph, feeds, self._pipeline, 0, "")
            )
        return self._builds[subgraph].call([tensors[value] for value in subgraph.inputs])

    def _compile(self, workload: Workload) -> StaticBuild:
        """Compile under the pipeline. Raise CannotJudge if its compiler was not switched on."""
        request_class = LiveRequest if self._source.graph.collectives else BuildRequest
        with patch.dict(os.environ, self._pipeline.kind.env):
            build = build_class(self._pipeline)(request_class(self._source, workload))
        if not (isinstance(build, StaticBuild) and build.compile_stats.switched_on):
            raise CannotJudge(f"Paddle did not switch {self._pipeline.name} on for training.")
        return build

    def _compile_plainly(self, workload: Workload) -> StaticBuild:
        """Return a build on plain kernels that gives the random draws before its outputs."""
        return StaticBuild(
            BuildRequest(self._source, workload), partial(emit_draws, self._source, workload.subgraph)
        )


def _described(tensor: Any) -> Stored:
    """Return a feed with no data, since compiling needs only its dtype and its shape."""
    return Stored("", 0, paddle.base.data_feeder.convert_dtype(tensor.dtype), tuple(tensor.shape))
