"""Compiles and runs subgraphs, sharing a build between subgraphs of the same structure."""

from __future__ import annotations

import gc
import os
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TypeVar

import paddle

from ...core.arrays import Array, same_bits
from ...core.compare.noise import perturbed
from ...core.compare.runs import Perturbation
from ...core.graphs.made_up_data import output_gradient
from ...core.graphs.subgraphs import readings, structure
from ...core.graphs.views import read_at_the_end
from ...wire.address_space import address_space_left
from ...wire.capture_files import TENSORS
from ...wire.requests import Draws, Replayed, ReplayRequest, Stage, Workload
from ...wire.tensors import append_tensor
from ..device import fresh_memory_holding, synchronize
from ..pipelines.build import Build, BuildRequest, build_class
from ..pipelines.to_static import StaticBuild
from ..pir.clone_ops import emit_draws
from ..pir.dimensions import bounded, declared_shapes, equal_to
from ..pir.programs import LoadedProgram, load_program
from ..pir.random_ops import next_draw

# A cached build holds its weights and a dozen threads, so both the number and the bytes are limited.
MAX_BUILDS = 64
MAX_BYTES = 1 << 30
# The address space that the threads of a new build may need.
BYTES_FOR_A_BUILD = 512 << 20
WARM_UP_STEPS = 3
# The byte that fills new memory on a later run. It is NaN as a float, so a kernel that writes nothing cannot
# pass because of zeroed memory, or because of what the first run left.
UNWRITTEN = 0xFF
Name = TypeVar("Name")


class Replayer:
    def __init__(self, enter: Callable[[Stage], None]) -> None:
        self._enter = enter
        self._source = lru_cache(maxsize=4)(load_program)
        self._builds: list[Build] = []
        self._reusable: dict[object, Build] = {}
        self._bytes = 0
        self._timed: Build | None = None

    def replay(self, request: ReplayRequest) -> Replayed:
        """Run the requested subgraph, and write its results and any that a second run changes."""
        workload = request.workload
        perturbation = request.perturbation
        ir_folder = Path(request.ir_folder) if request.ir_folder else None
        inside = perturbation.ulps if perturbation and perturbation.apart else 0
        build_request = BuildRequest(self.program(workload), workload, ir_folder, request.ir_pass, inside)
        with fresh_memory_holding(UNWRITTEN if workload.earlier and request.fill is None else request.fill):
            build, compiled = self.build_and_run(build_request, perturbation)

        names = readings(build_request.source.graph, workload.subgraph)
        file = Path(workload.out) / TENSORS
        tensors = {key: append_tensor(file, array) for key, array in _named(names, build)}
        varied = {}
        if request.twice:
            with fresh_memory_holding(UNWRITTEN):
                self._run(build, build_request, "second run", perturbation)
            for key, array in _named(names, build):
                if key in tensors and not same_bits(tensors[key].read(), array):
                    varied[key] = append_tensor(file, array)
        build.unload()
        return Replayed(tensors, varied, build.compile_stats, compiled)

    def record_draws(self, workload: Workload) -> Draws:
        """Run the subgraph with its real random ops, and write their draws and its outputs."""
        build_request = BuildRequest(self.program(workload), workload)
        self._enter("compile")
        build = StaticBuild(build_request, partial(emit_draws, build_request.source, workload.subgraph))
        self._keep(build, workload)
        self._run(build, build_request, "first run")
        file = Path(workload.out) / TENSORS
        values = (*build_request.source.graph.draws, *workload.subgraph.outputs)
        return Draws(
            {value: append_tensor(file, array) for value, array in _named(values, build)}, next_draw()
        )

    def program(self, workload: Workload) -> LoadedProgram:
        """Return the workload's captured program, widened or packed as the workload asks."""
        program = self._source(Path(workload.folder), workload.widened_to)
        return program.packed(workload.packed) if workload.packed else program

    def start_timing(self, workload: Workload) -> float:
        """Compile and warm up the build to be timed. Return the seconds until its first result."""
        self._timed, _ = self.build_and_run(BuildRequest(self.program(workload), workload))
        self.time_steps(WARM_UP_STEPS)
        assert self._timed.first_result_seconds is not None
        return self._timed.first_result_seconds

    def time_steps(self, steps: int) -> float:
        """Run the timed build `steps` times, and return the median seconds of a step."""
        assert self._timed is not None
        self._enter("run")
        # The median, because the first step after a pause is cold and any other may be stalled.
        return statistics.median(_timed_step(self._timed) for _ in range(steps))

    def build_and_run(
        self, request: BuildRequest, perturbation: Perturbation | None = None
    ) -> tuple[Build, bool]:
        """Run the subgraph, and return its build and whether that had to be compiled."""
        workload = request.workload
        graph = request.source.graph
        types = (
            *(workload.feeds[value].dtype for value in workload.subgraph.inputs),
            *map(tuple, declared_shapes(graph, workload)),
        )
        kind = build_class(workload.pipeline)
        symbols = (
            (*equal_to(graph, workload).items(), *bounded(graph, workload), graph.least_size)
            if kind.has_symbolic_shapes
            else ()
        )
        live = workload.live_dropout and bool(graph.draws)
        key = (
            workload.pipeline,
            structure(graph, workload.subgraph),
            tuple(read_at_the_end(graph, workload.subgraph)),
            types,
            symbols,
            request.perturbation_ulps,
            live,
            workload.branch,
        )
        if key in self._reusable and not (request.ir_folder or workload.with_code):
            self._run(self._reusable[key], request, "run", perturbation)
            return self._reusable[key], False

        self._evict_if_full(workload)
        self._enter("compile")
        start = time.perf_counter()
        kind.require(workload.pipeline)
        build = kind(request)
        compiling = time.perf_counter() - start
        if build.reusable:
            self._keep(build, workload)
        first = replace(request, workload=replace(workload, feeds=workload.feeds | workload.earlier))
        build.first_result_seconds = compiling + self._run(build, first, "first run", perturbation)
        if build.reusable:
            # A build whose first run failed is not reused, so that another try repeats that first run.
            self._reusable.setdefault(key, build)
        if workload.earlier:
            self._run(build, request, "second run", perturbation)
        return build, True

    def _keep(self, build: Build, workload: Workload) -> None:
        """Keep a build until Paddle's executor cache is cleared, and count its inputs towards the limit."""
        self._builds.append(build)
        self._bytes += _size(workload)

    def _evict_if_full(self, workload: Workload) -> None:
        """Drop the timed build, and empty the cache if there is no room for another build."""
        self._timed = None
        is_full = len(self._builds) >= MAX_BUILDS or self._bytes + _size(workload) > MAX_BYTES
        if self._builds and (is_full or address_space_left(os.getpid()) < BYTES_FOR_A_BUILD):
            self._builds.clear()
            self._reusable.clear()
            self._bytes = 0
            forget_programs()

    def _run(
        self, build: Build, request: BuildRequest, stage: Stage, perturbation: Perturbation | None = None
    ) -> float:
        """Load the inputs, run the build once, and return the seconds that the step took."""
        workload = request.workload
        origins = request.source.origins

        def moved(array: Array) -> Array:
            """Return the array, perturbed if this run has a perturbation."""
            return perturbed(array, perturbation) if perturbation else array

        def feed(place: int) -> Array:
            """Return the data for the subgraph's input with this index."""
            return moved(workload.feeds[workload.subgraph.inputs[place]].read())

        def cotangent(place: int, shape: list[int], dtype: str) -> Array:
            """Return the generated gradient for the subgraph's output with this index."""
            value = workload.subgraph.outputs[place]
            return moved(output_gradient(workload.seed, origins[value] if origins else value, shape, dtype))

        self._enter(stage)
        build.load(feed, cotangent)
        paddle.seed(workload.seed + (perturbation.seed if perturbation and perturbation.apart else 0))
        return _timed_step(build)


def _named(names: Iterable[Name], build: Build) -> Iterator[tuple[Name, Array]]:
    """Pair the build's results with `names`, and leave out the missing gradients."""
    return ((name, array) for name, array in zip(names, build.results(), strict=True) if array is not None)


def _timed_step(build: Build) -> float:
    """Run one step of the build, and return its seconds, including the GPU's work."""
    synchronize()
    start = time.perf_counter()
    build.step()
    synchronize()
    return time.perf_counter() - start


def forget_programs() -> None:
    """Clear Paddle's executor cache.

    It is keyed by the addresses of programs, which a later program may reuse.
    """
    paddle.base.core.clear_executor_cache()
    gc.collect()


def _size(workload: Workload) -> int:
    """Return the total bytes of the workload's inputs and weights."""
    return sum(stored.nbytes for stored in workload.feeds.values())
