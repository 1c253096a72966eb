"""A *replay* runs one captured call, or any subgraph of it, on both sides.

A *call* is one captured run of a graph: its inputs and weights, and what the original model returned.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial

from ...core.arrays import Array
from ...core.graphs.cut import Cutter
from ...core.graphs.graph import Graph
from ...core.judge.probe import Prober
from ...core.search.patterns import Pattern, has_failed_before
from ...wire.capture_files import TENSORS, Call
from ...wire.tensors import Stored, append_tensor
from ..artifacts.proof_cache import cached_proofs
from ..planning.tasks import Task
from ..processes.piece_runner import WorkerPieceRunner
from ..processes.worker_pool import WorkerPool


@dataclass(frozen=True, eq=False)
class Replay:
    task: Task
    runner: WorkerPieceRunner
    prober: Prober
    # The same graph on the second input set.
    second: Replay | None = None

    @property
    def call(self) -> Call:
        return self.runner.call

    @property
    def cutter(self) -> Cutter:
        return self.runner.cutter

    @property
    def graph(self) -> Graph:
        return self.runner.cutter.graph

    def store(self, arrays: Mapping[int, Array]) -> dict[int, Stored]:
        """Write arrays to a file that lasts as long as this replay."""
        file = self.runner.new_scratch() / TENSORS
        return {value: append_tensor(file, array) for value, array in arrays.items()}

    def with_feeds(
        self, feeds: Mapping[int, Stored], as_second_set: bool = False, branch: int | None = None
    ) -> Replay:
        """Return the same graph with some values replaced. The original model gave no result for those."""
        own = self.runner
        call = Call(self.call.folder, {**self.call.feeds, **feeds}, {}, self.call.training, self.call.seed)
        runner = WorkerPieceRunner(
            own.pool,
            own.setup,
            own.cutter,
            replace(call, rank=self.call.rank, order=self.call.order, branch=branch),
            own if as_second_set else None,
            own.is_expected,
        )
        return Replay(self.task, runner, Prober(runner, own.cutter, self.task.candidate, self.task.rules))


def open_replay(
    task: Task, pool: WorkerPool, graph: Graph, call: Call, patterns: Collection[Pattern] = ()
) -> Replay:
    """A crash that one of `patterns` has shown is not repeated to see whether it comes again."""
    cutter = Cutter(graph, call.training)
    is_expected = partial(has_failed_before, patterns, cutter)
    runner = WorkerPieceRunner(pool, task.setup, cutter, call, None, is_expected)
    second = None
    if call.second:
        second_call = replace(call.second, training=call.training, rank=call.rank, order=call.order)
        second_runner = WorkerPieceRunner(pool, task.setup, cutter, second_call, runner, is_expected)
        second = Replay(task, second_runner, Prober(second_runner, cutter, task.candidate, task.rules))
    prober = Prober(runner, cutter, task.candidate, task.rules, second.prober if second else None)
    if task.reuse_proofs:
        probers = [prober, second.prober] if second else [prober]
        settings = (task.setup.baseline, task.candidate, task.setup.device, task.rules)
        proofs = cached_proofs(settings, [input_set.whole for input_set in probers])
        for input_set, proof in zip(probers, proofs, strict=True):
            input_set.proof = proof
    return Replay(task, runner, prober, second)
