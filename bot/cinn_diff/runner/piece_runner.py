"""Runs pieces of one captured call in a pool's workers."""

from __future__ import annotations

import shutil
import time
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..core.arrays import Array
from ..core.cut import Cutter, Piece
from ..core.pipelines import STATIC, Pipeline
from ..core.runs import Failure, Jitter, Run
from ..wire.capture_files import TENSORS, Call
from ..wire.requests import COMPILE_LOG, Answer, RecordDraws, Replay, Request, Workload
from ..wire.tensors import Stored, StoredTensors, append_tensor
from .worker_client import Deadlines
from .worker_pool import Role, WorkerPool

# Intermediate values are read this many nodes at a time, which bounds the memory that they take.
TRACE_NODES = 128


@dataclass(frozen=True)
class Setup:
    baseline: Pipeline
    device: str = "auto"
    deadlines: Deadlines = field(default_factory=Deadlines)


class _Scratch:
    """A folder that goes when nothing reads from it any more."""

    def __init__(self, path: Path) -> None:
        self.path = path
        weakref.finalize(self, shutil.rmtree, path, ignore_errors=True)


class _Results(StoredTensors):
    def __init__(self, stored: Mapping[str, Stored], scratch: _Scratch) -> None:
        super().__init__(stored)
        self._scratch = scratch


class WorkerPieceRunner:
    def __init__(self, pool: WorkerPool, setup: Setup, cutter: Cutter, call: Call) -> None:
        self.pool = pool
        self.setup = setup
        self.cutter = cutter
        self.call = call
        self._values = dict(call.feeds)
        self._traces: list[Run] = []
        self._slowest_baseline = 0.0

    def run_baseline(
        self, piece: Piece, jitter: Jitter | None = None, given: Mapping[int, Array] | None = None
    ) -> Run:
        start = time.monotonic()
        run = self._run("baseline", piece, self.setup.baseline, jitter=jitter, given=given)
        self._slowest_baseline = max(self._slowest_baseline, time.monotonic() - start)
        return run

    def run_candidate(self, piece: Piece, pipeline: Pipeline, twice: bool = False) -> Run:
        return self._run("candidate", piece, pipeline, twice=twice)

    def save_ir(self, piece: Piece, pipeline: Pipeline, folder: Path, around_pass: str | None) -> None:
        self._run("candidate", piece, pipeline, ir_folder=folder, ir_pass=around_pass)

    def shorten_deadlines(self) -> None:
        """For finding a hang, where every failing probe lasts as long as its deadline."""
        full, patience = self.setup.deadlines, 20 * self._slowest_baseline
        short = replace(full, compile=min(full.compile, 60 + patience), run=min(full.run, 5 + patience))
        self.setup = replace(self.setup, deadlines=short)

    def record_draws(self) -> dict[int, Stored] | Failure:
        """Runs the graph once with its random ops live, and returns the outputs that went with the draws."""
        graph, whole = self.cutter.graph, self.cutter.whole()
        ops = sorted({*whole.ops, *(index for index, op in enumerate(graph.ops) if op.draws)})
        piece = Piece(tuple(ops), tuple(self.call.feeds), whole.outputs)
        self._draws = _Scratch(self.pool.new_folder())
        plain = Pipeline(STATIC.name, env=self.setup.baseline.env)
        workload = Workload(
            str(self.call.folder), piece, self.call.feeds, plain, self.call.seed, str(self._draws.path)
        )
        answer = self.ask("baseline", plain, RecordDraws(workload))
        if isinstance(answer, Failure):
            return answer
        self._values.update({value: answer[value] for value in graph.draws})
        return {value: answer[value] for value in whole.outputs}

    def workload(self, piece: Piece, pipeline: Pipeline, out: Path) -> Workload | Failure:
        """The piece with the baseline's values at its cuts."""
        for value in piece.inputs:
            while value not in self._values:
                if failure := self._trace_further():
                    return replace(
                        failure, message=f"reading its intermediate values failed: {failure.message}"
                    )
        feeds = {value: self._values[value] for value in piece.inputs}
        return Workload(str(self.call.folder), piece, feeds, pipeline, self.call.seed, str(out))

    def ask(self, role: Role, pipeline: Pipeline, request: Request[Answer]) -> Answer | Failure:
        return self.pool.ask(role, pipeline, self.setup.device, request, self.setup.deadlines)

    def _trace_further(self) -> Failure | None:
        if self._traces and self._traces[-1].failure:
            return self._traces[-1].failure
        start = len(self._traces) * TRACE_NODES
        if start >= len(self.cutter.nodes):
            return Failure("config", "no op of the graph gives one of them.")
        piece = self.cutter.tap(self.cutter.nodes[start : start + TRACE_NODES])
        run = self.run_baseline(piece) if piece.outputs else Run()
        self._traces.append(run)
        if isinstance(run.tensors, StoredTensors):
            self._values.update(zip(piece.outputs, run.tensors.stored.values(), strict=True))
        return run.failure

    def _run(
        self,
        role: Role,
        piece: Piece,
        pipeline: Pipeline,
        *,
        jitter: Jitter | None = None,
        given: Mapping[int, Array] | None = None,
        twice: bool = False,
        ir_folder: Path | None = None,
        ir_pass: str | None = None,
    ) -> Run:
        scratch = _Scratch(self.pool.new_folder())
        workload = self.workload(piece, pipeline, scratch.path)
        if isinstance(workload, Failure):
            return Run(failure=workload)
        for value, array in (given or {}).items():
            workload.feeds[value] = append_tensor(scratch.path / TENSORS, array)
        request = Replay(workload, jitter, twice, str(ir_folder) if ir_folder else None, ir_pass)
        answer = self.ask(role, pipeline, request)
        if isinstance(answer, Failure):
            return Run(failure=self._with_compile_log(answer, scratch.path / COMPILE_LOG))
        return Run(
            _Results(answer.tensors, scratch), None, answer.engagement, _Results(answer.varied, scratch)
        )

    def _with_compile_log(self, failure: Failure, path: Path) -> Failure:
        if failure.log or not path.exists():
            return failure
        since = self.pool.log.size
        self.pool.log.add(path.read_bytes())
        return replace(failure, log=self.pool.log.end(since))
