"""Compiles and runs pieces, sharing a build between pieces of the same structure."""

from __future__ import annotations

import gc
import statistics
import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np
import paddle

from ..core.arrays import Array, narrow, same_bits
from ..core.cut import readings, structure
from ..core.noise import jittered
from ..core.runs import Jitter
from ..wire.capture_files import TENSORS
from ..wire.requests import Replay, Replayed, Stage, Workload
from ..wire.tensors import Stored, append_tensor
from .clone_ops import declared_shape, emit_draws
from .device import synchronize
from .pipelines.build import Build, BuildOrder, build_class
from .pipelines.to_static import StaticBuild
from .programs import load_program

# A kept build holds on to its weights and to a dozen threads, so both number and bytes are limited.
MOST_BUILDS = 64
MOST_BYTES = 512 << 20
WARM_UP_STEPS = 3


class Replayer:
    def __init__(self, enter: Callable[[Stage], None]) -> None:
        self._enter = enter
        self._source = lru_cache(maxsize=4)(load_program)
        self._builds: dict[object, Build] = {}
        self._bytes = 0
        self._timed: Build | None = None

    def replay(self, request: Replay) -> Replayed:
        workload = request.workload
        ir_folder = Path(request.ir_folder) if request.ir_folder else None
        order = BuildOrder(self._source(Path(workload.folder)), workload, ir_folder, request.ir_pass)
        build, compiled = self._build_and_run(order, request.jitter)

        names, file = readings(order.source.graph, workload.piece), Path(workload.out) / TENSORS
        tensors = {key: append_tensor(file, array) for key, array in zip(names, build.results(), strict=True)}
        varied = {}
        if request.twice:
            self._run(build, workload, request.jitter)
            for key, array in zip(names, build.results(), strict=True):
                if not same_bits(tensors[key].read(), array):
                    varied[key] = append_tensor(file, array)
        build.unload()
        return Replayed(tensors, varied, build.engagement, compiled)

    def record_draws(self, workload: Workload) -> dict[int, Stored]:
        source = self._source(Path(workload.folder))
        self._enter("compile")
        build = StaticBuild(BuildOrder(source, workload), emit_draws)
        self._keep(object(), build, workload)
        self._run(build, workload)
        file = Path(workload.out) / TENSORS
        results = zip((*source.graph.draws, *workload.piece.outputs), build.results(), strict=True)
        return {value: append_tensor(file, array) for value, array in results}

    def start_timing(self, workload: Workload) -> float:
        self._timed, _ = self._build_and_run(BuildOrder(self._source(Path(workload.folder)), workload))
        self.time_steps(WARM_UP_STEPS)
        assert self._timed.first_result_seconds is not None
        return self._timed.first_result_seconds

    def time_steps(self, steps: int) -> float:
        assert self._timed is not None
        self._enter("run")
        # The median, because the first step after a pause is cold and any other may be stalled.
        return statistics.median(_timed_step(self._timed) for _ in range(steps))

    def _build_and_run(self, order: BuildOrder, jitter: Jitter | None = None) -> tuple[Build, bool]:
        workload, graph = order.workload, order.source.graph
        fed = [(graph.values[value], workload.feeds[value]) for value in workload.piece.inputs]
        types = tuple((stored.dtype, *declared_shape(value, stored)) for value, stored in fed)
        key = (workload.pipeline, structure(graph, workload.piece), types)
        if key in self._builds and not order.ir_folder:
            self._run(self._builds[key], workload, jitter)
            return self._builds[key], False

        self._make_room(workload)
        self._enter("compile")
        start = time.perf_counter()
        kind = build_class(workload.pipeline)
        kind.require(workload.pipeline)
        build = kind(order)
        compiling = time.perf_counter() - start
        if build.reusable:
            self._keep(key if key not in self._builds else object(), build, workload)
        build.first_result_seconds = compiling + self._run(build, workload, jitter)
        return build, True

    def _keep(self, key: object, build: Build, workload: Workload) -> None:
        self._builds[key] = build
        self._bytes += _size(workload)

    def _make_room(self, workload: Workload) -> None:
        self._timed = None
        if len(self._builds) >= MOST_BUILDS or (self._builds and self._bytes + _size(workload) > MOST_BYTES):
            self._builds.clear()
            self._bytes = 0
            forget_programs()

    def _run(self, build: Build, workload: Workload, jitter: Jitter | None = None) -> float:
        def moved(array: Array) -> Array:
            return jittered(array, jitter) if jitter else array

        def feed(place: int) -> Array:
            return moved(workload.feeds[workload.piece.inputs[place]].read())

        def cotangent(place: int, shape: list[int], dtype: str) -> Array:
            # Random, because backward from a plain sum hides indexing faults.
            numbers = np.random.default_rng([workload.seed, place]).standard_normal(shape, np.float32)
            return moved(narrow(numbers, "bfloat16" if dtype == "uint16" else dtype))

        self._enter("run")
        build.load(feed, cotangent)
        paddle.seed(workload.seed)
        return _timed_step(build)


def _timed_step(build: Build) -> float:
    synchronize()
    start = time.perf_counter()
    build.step()
    synchronize()
    return time.perf_counter() - start


def forget_programs() -> None:
    """Paddle caches executors by the addresses of their programs, which a later program may be given."""
    paddle.base.core.clear_executor_cache()
    gc.collect()


def _size(workload: Workload) -> int:
    return sum(stored.nbytes for stored in workload.feeds.values())
