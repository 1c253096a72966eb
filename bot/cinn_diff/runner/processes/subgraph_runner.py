"""Runs subgraphs of one captured call in a pool's workers."""

from __future__ import annotations

import copy
import math
import os
import re
import shutil
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from ...core.arrays import Array, dtype_name, widen
from ...core.compare.runs import NARROWER, Failure, Perturbation, Run, WideType
from ...core.faults.varying_errors import VaryingErrors
from ...core.graphs.packing import pack
from ...core.graphs.subgraphs import Extractor, Subgraph, drawing_subgraph, readings
from ...core.pipelines import STATIC, Pipeline
from ...wire.address_space import address_space_left
from ...wire.capture_files import TENSORS, Call
from ...wire.requests import COMPILE_LOG, Answer, Draws, RecordDraws, ReplayRequest, Request, Workload
from ...wire.tensors import Stored, StoredTensors, append_tensor
from .worker_client import Deadlines
from .worker_pool import Role, WorkerPool

# Intermediate values are read this many nodes at a time, which bounds the memory that they take.
TRACE_NODES = 128
SMALL_ELEMENTS = 1 << 22
REFUSED = re.compile("ResourceExhausted|bad_alloc|Fail to alloc memory|MemoryError")


@dataclass(frozen=True)
class Setup:
    baseline: Pipeline
    device: str = "auto"
    deadlines: Deadlines = field(default_factory=Deadlines)


class _Scratch:
    """A temporary folder that is deleted when no object refers to it any more."""

    def __init__(self, path: Path) -> None:
        self.path = path
        weakref.finalize(self, shutil.rmtree, path, ignore_errors=True)


class _Results(StoredTensors):
    def __init__(self, stored: Mapping[str, Stored], scratch: _Scratch) -> None:
        super().__init__(stored)
        self._scratch = scratch


class WorkerSubgraphRunner:
    def __init__(
        self,
        pool: WorkerPool,
        setup: Setup,
        extractor: Extractor,
        call: Call,
        first_set: WorkerSubgraphRunner | None = None,
        is_expected: Callable[[Failure], bool] = lambda failure: False,
        varying_errors: VaryingErrors | None = None,
    ) -> None:
        """Set up the runner. For a call on the second input set, `first_set` is the runner of the first set.

        A failure for which `is_expected` is true is not run again, because each one may cost a new process.
        """
        self.pool = pool
        self.setup = setup
        self.extractor = extractor
        self.call = call
        self.first_set = first_set
        self._values = dict(call.feeds)
        self._draws: list[Draws | Failure] = []
        # These two are set in a copy of the runner that runs in a wider type, on the same values.
        self._narrow_runner: WorkerSubgraphRunner | None = None
        self._wide_type: WideType | None = None
        self._concrete_shapes = False
        self._traces: list[Run] = []
        self._kept: list[_Scratch] = []
        self._slowest_baseline = 0.0
        self._refusal_repeats = False
        self.is_expected = is_expected
        self.varying_errors = varying_errors or VaryingErrors()
        self._expected_failures: dict[object, Run] = {}

    @property
    def seed(self) -> int:
        return self.call.seed

    def read(self, value: int) -> Array | None:
        """Return the baseline's data for a value, or None if that cannot be computed."""
        found = self.feeds([value])
        return None if isinstance(found, Failure) else found[value].read()

    def widened_to(self, dtype: WideType) -> WorkerSubgraphRunner:
        """Return a copy of this runner that computes in a wider float type."""
        runner = copy.copy(self)
        runner._narrow_runner = self
        runner._wide_type = dtype
        return runner

    def with_concrete_shapes(self) -> WorkerSubgraphRunner:
        """Return a copy of this runner that compiles with real sizes for unknown dimensions."""
        runner = copy.copy(self)
        runner._concrete_shapes = True
        return runner

    def run_together(self, subgraphs: Sequence[Subgraph], candidate: Pipeline | None) -> list[Run]:
        """Run the subgraphs as one pack, on the candidate if one is given and else on the baseline."""
        graph = self.extractor.graph
        packed = pack(graph, subgraphs)
        scratch = _Scratch(self.pool.new_folder())
        fed = Subgraph((), tuple(packed.value_origins[value] for value in packed.subgraph.inputs), ())
        workload = self.workload(fed, candidate or self.setup.baseline, scratch.path)
        if isinstance(workload, Failure):
            return [Run(failure=workload)] * len(subgraphs)
        workload = self._widened(workload)
        origins = dict(zip(packed.subgraph.inputs, fed.inputs, strict=True))
        workload = replace(
            workload,
            subgraph=packed.subgraph,
            feeds={new: workload.feeds[old] for new, old in origins.items()},
            at_cuts=frozenset(new for new, old in origins.items() if old in workload.at_cuts),
            packed=tuple(subgraphs),
        )
        answer = self.ask(
            "candidate" if candidate else "baseline", workload.pipeline, ReplayRequest(workload)
        )
        if isinstance(answer, Failure):
            return [Run(failure=answer)] * len(subgraphs)
        runs = []
        for subgraph, part in zip(subgraphs, packed.parts, strict=True):
            names = zip(readings(graph, subgraph), readings(packed.graph, part), strict=True)
            tensors = {own: answer.tensors[name] for own, name in names if name in answer.tensors}
            runs.append(Run(_Results(tensors, scratch), None, answer.compile_stats, compiled=answer.compiled))
        return runs

    def run_baseline(
        self,
        subgraph: Subgraph,
        perturbation: Perturbation | None = None,
        given: Mapping[int, Array] | None = None,
    ) -> Run:
        """Run a subgraph on the baseline. The arrays in `given` replace those inputs."""
        start = time.monotonic()
        run = self._run("baseline", subgraph, self.setup.baseline, perturbation=perturbation, given=given)
        self._slowest_baseline = max(self._slowest_baseline, time.monotonic() - start)
        return run

    def run_baseline_filled(self, subgraph: Subgraph, byte: int) -> Run:
        """Run the baseline with newly allocated memory filled with `byte`."""
        return self._run("baseline", subgraph, self.setup.baseline, fill=byte)

    def run_candidate_filled(self, subgraph: Subgraph, pipeline: Pipeline, byte: int) -> Run:
        """Run a subgraph under a pipeline, with newly allocated memory filled with `byte`."""
        return self._run("candidate", subgraph, pipeline, fill=byte)

    def run_candidate(self, subgraph: Subgraph, pipeline: Pipeline, twice: bool = False) -> Run:
        """Run a subgraph under a pipeline. With `twice`, also find results that vary between runs."""
        key = (subgraph, pipeline, self._concrete_shapes, self._wide_type)
        if key in self._expected_failures:
            return self._expected_failures[key]
        # The first input set has already shown whether a build gives the same results twice.
        run_once = partial(self._run, "candidate", subgraph, pipeline, twice=twice and not self.first_set)
        run = self.varying_errors.run(run_once)
        if self._asked_for_too_much(run.failure) and not self._refusal_repeats:
            run = run_once()
        if run.failure and self._asked_for_too_much(run.failure):
            run.failure = replace(run.failure, kind="crash")
            self._refusal_repeats = True
        if run.failure and self.is_expected(run.failure):
            self._expected_failures[key] = run
        return run

    def save_ir(self, subgraph: Subgraph, pipeline: Pipeline, folder: Path, around_pass: str | None) -> None:
        """Run the subgraph under a pipeline, and write its IR to `folder`."""
        self._run("candidate", subgraph, pipeline, ir_folder=folder, ir_pass=around_pass)

    def shorten_deadlines(self) -> None:
        """Shorten the deadlines while searching for a hang, since each failing probe uses all its time."""
        full = self.setup.deadlines
        patience = 20 * self._slowest_baseline
        short = replace(full, compile=min(full.compile, 60 + patience), run=min(full.run, 5 + patience))
        self.setup = replace(self.setup, deadlines=short)

    def new_scratch(self) -> Path:
        """Return a new temporary folder that lasts as long as this runner."""
        self._kept.append(_Scratch(self.pool.new_folder()))
        return self._kept[-1].path

    def record_draws(self) -> Draws | Failure:
        """Run the graph once with its real random ops, and return the draws. Every later run reuses them."""
        if not self._draws:
            self._draws.append(self.first_set.record_draws() if self.first_set else self._draw())
        return self._draws[0]

    def _draw(self) -> Draws | Failure:
        """Run the graph's real random ops on plain kernels, and return the draws."""
        subgraph = drawing_subgraph(self.extractor, self.call.feeds)
        plain = Pipeline(STATIC.name, env=self.setup.baseline.env)
        workload = Workload(
            str(self.call.folder), subgraph, self.call.feeds, plain, self.call.seed, str(self.new_scratch())
        )
        return self.ask("baseline", plain, RecordDraws(workload))

    def feeds(self, values: Sequence[int]) -> dict[int, Stored] | Failure:
        """Return the baseline's data for these values.

        Intermediate values are computed as they are needed.
        """
        if drawn := set(self.extractor.graph.draws).intersection(values).difference(self._values):
            if isinstance(draws := self.record_draws(), Failure):
                return draws
            self._values.update({value: draws.values[value] for value in drawn})
        for value in values:
            while value not in self._values:
                if failure := self._trace_further():
                    return replace(
                        failure, message=f"reading its intermediate values failed: {failure.message}"
                    )
        return {value: self._values[value] for value in values}

    def workload(self, subgraph: Subgraph, pipeline: Pipeline, out: Path) -> Workload | Failure:
        """Return a workload that runs the subgraph with the baseline's values as its inputs."""
        feeds = self.feeds(subgraph.inputs)
        # A build that keeps its first input is wrong only on a later input. Weights are left out here,
        # because a build may treat them as constants.
        data = [
            value
            for value in subgraph.inputs
            if subgraph.ops and not self.extractor.graph.values[value].parameter
        ]
        earlier = self.first_set.feeds(data) if self.first_set and pipeline != self.setup.baseline else {}
        if isinstance(feeds, Failure):
            return feeds
        if isinstance(earlier, Failure):
            return earlier
        earlier = {value: at for value, at in earlier.items() if at.shape == feeds[value].shape}
        at_cuts = frozenset(value for value in subgraph.inputs if self.extractor.owner(value) is not None)
        return Workload(
            str(self.call.folder),
            subgraph,
            feeds,
            pipeline,
            self.call.seed,
            str(out),
            earlier,
            at_cuts=at_cuts,
            concrete_shapes=self._concrete_shapes,
            branch=self.call.branch,
        )

    def ask(self, role: Role, pipeline: Pipeline, request: Request[Answer]) -> Answer | Failure:
        """Send a request to the worker of this role, with this runner's device and deadlines."""
        return self.pool.ask(role, pipeline, self.setup.device, request, self.setup.deadlines)

    def _asked_for_too_much(self, failure: Failure | None) -> bool:
        """Return whether an allocation failed because the compiler computed a wrong size.

        A wrong size can ask for terabytes. If the graph is small, a real lack of memory cannot be the cause.
        """
        if not (failure and failure.kind == "memory" and REFUSED.search(f"{failure.message} {failure.log}")):
            return False
        elements = sum(math.prod(map(abs, value.shape)) for value in self.extractor.graph.values)
        fed = sum(math.prod(at.shape) for at in self.call.feeds.values())
        return elements + fed < SMALL_ELEMENTS and address_space_left(os.getpid()) == math.inf

    def _trace_further(self) -> Failure | None:
        """Compute the baseline's values of the next TRACE_NODES nodes. Return any failure."""
        if self._traces and self._traces[-1].failure:
            return self._traces[-1].failure
        start = len(self._traces) * TRACE_NODES
        if start >= len(self.extractor.nodes):
            return Failure("config", "no op of the graph gives one of them.")
        subgraph = self.extractor.tap(self.extractor.nodes[start : start + TRACE_NODES])
        run = (self._narrow_runner or self).run_baseline(subgraph) if subgraph.outputs else Run()
        self._traces.append(run)
        if isinstance(run.tensors, StoredTensors):
            traced = zip(subgraph.outputs, run.tensors.stored.values(), strict=True)
            self._values.update((value, at) for value, at in traced if value not in self.call.feeds)
        return run.failure

    def _run(
        self,
        role: Role,
        subgraph: Subgraph,
        pipeline: Pipeline,
        *,
        perturbation: Perturbation | None = None,
        given: Mapping[int, Array] | None = None,
        twice: bool = False,
        ir_folder: Path | None = None,
        ir_pass: str | None = None,
        fill: int | None = None,
    ) -> Run:
        """Run a subgraph in the worker of this role, and return its results or its failure."""
        scratch = _Scratch(self.pool.new_folder())
        workload = self.workload(subgraph, pipeline, scratch.path)
        if isinstance(workload, Failure):
            return Run(failure=workload)
        for value, array in (given or {}).items():
            workload.feeds[value] = append_tensor(scratch.path / TENSORS, array)
        workload = self._widened(workload)
        request = ReplayRequest(
            workload, perturbation, twice, str(ir_folder) if ir_folder else None, ir_pass, fill
        )
        answer = self.ask(role, pipeline, request)
        if isinstance(answer, Failure):
            return Run(failure=self._with_compile_log(answer, scratch.path / COMPILE_LOG))
        return Run(
            _Results(answer.tensors, scratch),
            None,
            answer.compile_stats,
            _Results(answer.varied, scratch),
            answer.compiled,
        )

    def _widened(self, workload: Workload) -> Workload:
        """Return the workload with its floats in this runner's wider type, if one is set."""
        if not (dtype := self._wide_type):
            return workload
        wide = {
            value: append_tensor(Path(workload.out) / TENSORS, widen(stored.read()).astype(dtype))
            for value, stored in workload.feeds.items()
            if dtype_name(stored.read()) in NARROWER[dtype]
        }
        return replace(workload, feeds=workload.feeds | wide, earlier={}, widened_to=dtype)

    def _with_compile_log(self, failure: Failure, path: Path) -> Failure:
        """Return the failure with the compile log at `path`, if the failure has no log yet."""
        if failure.log or not path.exists():
            return failure
        since = self.pool.log.size
        self.pool.log.add(path.read_bytes())
        return replace(failure, log=self.pool.log.end(since))
