"""A *replay* runs one captured call, or any subgraph of it, on both sides.

A *call* is one captured run of a graph: its inputs and weights, and what the model itself returned.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial

from ...core.arrays import Array
from ...core.compare.probe import Prober
from ...core.faults.varying_errors import VaryingErrors
from ...core.graphs.graph import Graph
from ...core.graphs.subgraphs import Extractor
from ...core.search.patterns import FaultPattern, has_failed_before
from ...wire.capture_files import TENSORS, Call
from ...wire.tensors import Stored, append_tensor
from ..artifacts.proof_cache import cached_proofs
from ..planning.tasks import Task
from ..processes.subgraph_runner import WorkerSubgraphRunner
from ..processes.worker_pool import WorkerPool


@dataclass(frozen=True, eq=False)
class Replay:
    task: Task
    runner: WorkerSubgraphRunner
    prober: Prober
    # The same graph on the second input set.
    second: Replay | None = None

    @property
    def call(self) -> Call:
        return self.runner.call

    @property
    def extractor(self) -> Extractor:
        return self.runner.extractor

    @property
    def graph(self) -> Graph:
        return self.runner.extractor.graph

    def store(self, arrays: Mapping[int, Array]) -> dict[int, Stored]:
        """Write arrays to a file that lasts as long as this replay."""
        file = self.runner.new_scratch() / TENSORS
        return {value: append_tensor(file, array) for value, array in arrays.items()}

    def with_feeds(
        self, feeds: Mapping[int, Stored], as_second_set: bool = False, branch: int | None = None
    ) -> Replay:
        """Return a replay of the same graph with some values replaced.

        The new replay has no eager reference.
        """
        own = self.runner
        call = Call(self.call.folder, {**self.call.feeds, **feeds}, {}, self.call.training, self.call.seed)
        runner = WorkerSubgraphRunner(
            own.pool,
            own.setup,
            own.extractor,
            replace(call, rank=self.call.rank, order=self.call.order, branch=branch),
            own if as_second_set else None,
            own.is_expected,
            own.varying_errors,
        )
        return Replay(self.task, runner, Prober(runner, own.extractor, self.task.candidate, self.task.rules))


def open_replay(
    task: Task, pool: WorkerPool, graph: Graph, call: Call, patterns: Collection[FaultPattern] = ()
) -> Replay:
    """Return the replay of a call. A crash that matches one of `patterns` is not run again to confirm it."""
    extractor = Extractor(graph, call.training)
    is_expected = partial(has_failed_before, patterns, extractor)
    # A model or a pack takes too long to compile for so many runs.
    varying = VaryingErrors(task.known if len(task.program) == 1 else ())
    runner = WorkerSubgraphRunner(pool, task.setup, extractor, call, None, is_expected, varying)
    second = None
    if call.second:
        second_call = replace(call.second, training=call.training, rank=call.rank, order=call.order)
        second_runner = WorkerSubgraphRunner(
            pool, task.setup, extractor, second_call, runner, is_expected, varying
        )
        second = Replay(task, second_runner, Prober(second_runner, extractor, task.candidate, task.rules))
    prober = Prober(runner, extractor, task.candidate, task.rules, second.prober if second else None)
    if task.reuse_proofs:
        probers = [prober, second.prober] if second else [prober]
        settings = (task.setup.baseline, task.candidate, task.setup.device, task.rules)
        proofs = cached_proofs(settings, [input_set.whole for input_set in probers])
        for input_set, proof in zip(probers, proofs, strict=True):
            input_set.proof = proof
    return Replay(task, runner, prober, second)
