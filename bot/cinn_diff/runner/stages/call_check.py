"""One call of a graph on one set of data: its judgement, and the search for its faults.

A *call* is one captured run of a graph: its inputs and weights, and what the original model returned.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from ...core.faults.known_failures import KnownFault
from ...core.graphs.cut import Cutter
from ...core.graphs.graph import Graph
from ...core.graphs.made_up_data import small_inputs
from ...core.judge.judgement import Judgement, Original, no_longer_finite
from ...core.judge.probe import Prober
from ...core.judge.verdict import judge_alone
from ...core.results import CANDIDATE_WRONG, WITHIN_TOLERANCE
from ...core.rows.model_row import CallResult
from ...core.search.eager_difference import as_findings
from ...core.search.locate import Findings, Locator
from ...core.search.patterns import Pattern, has_failed_before
from ...wire.capture_files import TENSORS, Call
from ...wire.tensors import append_tensor
from ..planning.search_budget import SearchBudget
from ..planning.tasks import Task
from ..processes.piece_runner import WorkerPieceRunner
from ..processes.worker_pool import WorkerPool
from .replay_check import EagerView, ReplayCheck

HALF_PRECISION = ("float16", "bfloat16")


@dataclass(frozen=True)
class Search:
    """How far the faults of a row are followed."""

    # With none, the calls are only judged.
    budget: SearchBudget | None
    # The faults that are excused beside the task's known failures.
    excused: Sequence[KnownFault] = ()
    # Those of the faults that were located before.
    patterns: Collection[Pattern] = ()
    # It goes on past any number of new faults, and to the second set of data.
    exhaustive: bool = False


class CallCheck:
    def __init__(
        self,
        task: Task,
        pool: WorkerPool,
        graph: Graph,
        call: Call,
        eager: EagerView | None = None,
        first_set: CallCheck | None = None,
    ) -> None:
        self.task, self.graph, self.call, self.first_set = task, graph, call, first_set
        self.cutter: Cutter = first_set.cutter if first_set else Cutter(graph, call.training)
        self.runner: WorkerPieceRunner = WorkerPieceRunner(
            pool, task.setup, self.cutter, call, first_set.runner if first_set else None
        )
        self.prober = Prober(self.runner, self.cutter, task.candidate, task.rules)
        self.prober.second_set = lambda: self.second_set.prober if self.second_set else None
        self.replay = ReplayCheck(task, self.runner, self.prober, eager or EagerView())

    @property
    def original(self) -> Original:
        return self.replay.original

    @cached_property
    def second_set(self) -> CallCheck | None:
        """The same graph on the second set of data. This one must have recorded its draws first."""
        if not self.call.second:
            return None
        call = replace(self.call.second, training=self.call.training)
        return CallCheck(self.task, self.runner.pool, self.graph, call, first_set=self)

    @cached_property
    def small_inputs(self) -> CallCheck | None:
        nodes, inputs = small_inputs(self.cutter, self.call.seed)
        if not (nodes and self.task.model.second_set):
            return None
        file = self.runner.new_scratch() / TENSORS
        feeds = self.call.feeds | {value: append_tensor(file, array) for value, array in inputs.items()}
        return _SmallInputs(self, replace(self.call, feeds=feeds, second=None), nodes)

    @cached_property
    def judgement(self) -> Judgement:
        judgement = self.replay.judge()
        if (
            self.first_set
            and judgement.status not in WITHIN_TOLERANCE
            and (why := self._unusable(self.first_set))
        ):
            return Judgement("pass", notes=[f"The second set of data was dropped: {why}"])
        return judgement

    def expect(self, patterns: Collection[Pattern]) -> None:
        """A crash that one of them has shown is not repeated to see whether it comes again."""
        self.runner.is_expected = partial(has_failed_before, patterns, self.cutter)

    def result(self, search: Search) -> CallResult:
        self.expect(search.patterns)
        judgement, findings, values = self.judgement, self._findings(search), self.graph.values
        for located in findings.located:
            located.fault.rank = self.call.rank
        notes = list(self.replay.notes)
        if lists := [self.graph.name(value) for value in self.graph.outputs if not values[value].dtype]:
            notes.append(f"Not compared, being no dense tensor: {', '.join(lists)}.")
        results = (values[value] for node in self.cutter.nodes for value in self.cutter.gives[node])
        return CallResult(
            judgement,
            findings,
            notes,
            training=self.call.training,
            second_set=self.first_set is not None,
            half_precision=any(value.dtype in HALF_PRECISION for value in results),
            input_shapes=[list(stored.shape) for stored in self.call.inputs(self.graph)],
        )

    def _findings(self, search: Search) -> Findings:
        judgement = self.judgement
        if self.replay.difference and judgement.status in CANDIDATE_WRONG:
            return as_findings(self.replay.difference)
        if not judgement.probe:
            return Findings()
        if judgement.status == "timeout":
            self.runner.shorten_deadlines()
        if not search.budget:
            return Findings(
                [Locator(self.prober, [], lambda: False).locate(judgement.suspects, judgement.probe)]
            )
        known = [*self.task.known, *search.excused]
        locator = Locator(self.prober, known, search.budget.has_time, search.patterns, search.exhaustive)
        with search.budget.spending():
            return locator.find_faults(judgement)

    def _unusable(self, first_set: CallCheck) -> str | None:
        """Made-up data may be outside what the model takes. That is nobody's fault."""
        own, made_up = (check.runner.run_baseline(self.cutter.whole()) for check in (first_set, self))
        if made_up.failure and made_up.failure.blames_pipeline:
            return f"the baseline cannot run it. {made_up.failure.message}"
        names = no_longer_finite(own.tensors, made_up.tensors)
        return f"on it, the baseline's {names[0]} is not finite." if names else None


class _SmallInputs(CallCheck):
    """The ops that have an epsilon, alone. Beside a variance near 1, a wrong one is within tolerance."""

    def __init__(self, own: CallCheck, call: Call, nodes: list[int]) -> None:
        super().__init__(own.task, own.runner.pool, own.graph, call, first_set=own)
        # Nothing is traced for these ops, so there is no earlier input to run them on.
        self.runner.first_set = None
        self._nodes = nodes

    @cached_property
    def judgement(self) -> Judgement:
        return judge_alone(self.prober, self._nodes)
