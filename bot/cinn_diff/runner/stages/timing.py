"""Times the two sides of a row in interleaved rounds."""

from __future__ import annotations

import math
import shutil
import statistics
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from ...core.graphs.cut import live_piece
from ...core.judge.runs import Failure
from ...core.pipelines import Pipeline
from ...core.results import Speed
from ...core.rows.model_row import Untimed
from ...core.speed import is_undecided, relative_speed
from ...formats.settings import SpeedSettings
from ...wire.capture_request import StartRankTiming, TimeRankSteps
from ...wire.requests import Identify, Request, StartTiming, TimeSteps, Workload
from ..processes.rank_group import RankGroup, claim_ranks, open_ranks
from ..processes.worker_environment import LAUNCH_BLOCKING
from ..processes.worker_pool import Role
from .call_check import CallCheck
from .model_check import capture_request
from .row_check import RowCheck

# A round of fast steps repeats them for about this long, so that the clock's grain does not matter.
ROUND_SECONDS = 0.01
MOST_DOUBLINGS = 4


class NotTimed(Exception):
    def __init__(self, side: Side, failure: Failure) -> None:
        self.side, self.failure = side, failure


@dataclass
class Side:
    """A step of a row is one run of each of its graphs."""

    role: Role
    graphs: list[CallCheck]
    # On a CPU, the settings for checking change nothing, so its workers serve as they are.
    on_gpu: bool = False
    # By graph.
    first_results: dict[int, float] = field(default_factory=dict)
    rounds: list[float] = field(default_factory=list)

    def pipeline(self, graph: CallCheck) -> Pipeline:
        pipeline = graph.task.candidate if self.role == "candidate" else graph.task.setup.baseline
        env = tuple(pair for pair in pipeline.env if pair[0] != LAUNCH_BLOCKING)
        return replace(pipeline, env=env, as_users_run_it=self.on_gpu)

    def start_afresh(self) -> None:
        """A kernel that an earlier row compiled would make the first call look quick."""
        graph = self.graphs[0]
        if (pipeline := self.pipeline(graph)).kind.caches_kernels:
            graph.runner.pool.worker(self.role, pipeline, graph.task.setup.device).close()

    def ask(self, place: int, request: Request[float]) -> float:
        graph = self.graphs[place]
        answer = graph.runner.ask(self.role, self.pipeline(graph), request)
        if isinstance(answer, Failure):
            raise NotTimed(self, answer)
        return answer

    def time(self, place: int, steps: int) -> float:
        return self.ask(place, TimeSteps(steps))

    def load(self, place: int) -> None:
        graph = self.graphs[place]
        out = graph.runner.pool.new_folder()
        workload = graph.runner.workload(graph.cutter.whole(), self.pipeline(graph), out)
        if isinstance(workload, Failure):
            raise NotTimed(self, workload)
        self.first_results.setdefault(
            place,
            graph.call.trace_seconds + self.ask(place, StartTiming(replace(workload, live_dropout=True))),
        )
        shutil.rmtree(out)

    @property
    def milliseconds(self) -> float:
        return 1000 * statistics.median(self.rounds)


@dataclass
class RankSide(Side):
    """A step takes as long as its slowest rank."""

    # The graphs of each rank, and the processes that run them.
    by_rank: list[list[CallCheck]] = field(default_factory=list)
    group: RankGroup | None = None

    def start_afresh(self) -> None:
        """Its processes are new."""

    def time(self, place: int, steps: int) -> float:
        return self._slowest([TimeRankSteps(steps)] * len(self.by_rank))

    def load(self, place: int) -> None:
        seconds = self._slowest([self._start(graphs[place]) for graphs in self.by_rank])
        self.first_results.setdefault(place, self.graphs[place].call.trace_seconds + seconds)

    def _start(self, graph: CallCheck) -> StartRankTiming:
        call, out = graph.call, graph.runner.new_scratch()
        piece = live_piece(graph.graph, call.training)
        feeds = {value: call.feeds[value] for value in piece.inputs}
        workload = Workload(str(call.folder), piece, feeds, self.pipeline(graph), call.seed, str(out))
        talks = any(it.graph.collectives for it in self.graphs)
        return StartRankTiming(workload, capture_request(graph.task, out) if talks else None)

    def _slowest(self, requests: Sequence[Request[float]]) -> float:
        assert self.group
        answers = self.group.ask(requests)
        if isinstance(answers, Failure):
            raise NotTimed(self, answers)
        return max(answers)


def time_row(row: RowCheck, base: RowCheck | None, settings: SpeedSettings) -> Speed | Untimed:
    """The caller must have the device to itself."""
    graphs = _distinct_graphs(row)
    runner, count = graphs[0].runner, graphs[0].task.model.world_size or 1
    where = runner.ask("baseline", runner.setup.baseline, Identify())
    on_gpu = not isinstance(where, Failure) and where.device == "gpu"
    timed: list[tuple[Role, RowCheck]] = [("baseline", row), ("candidate", row)]
    if base and base.captured and len(_distinct_graphs(base)) == len(graphs):
        timed.append(("candidate", base))
    if count == 1:
        return _time(row, [Side(role, _distinct_graphs(it), on_gpu) for role, it in timed], settings)
    with ExitStack() as stack:
        ranks = stack.enter_context(claim_ranks(runner.pool, runner.setup, count))
        if isinstance(ranks, Failure):
            return Untimed(ranks, by_candidate=False)
        sides: list[Side] = []
        for role, checked in timed:
            by_rank = [_graphs_of_rank(checked, rank) for rank in range(count)]
            if len(set(map(len, by_rank))) > 1:
                return Untimed(
                    Failure("config", "its ranks run other numbers of graphs."), by_candidate=False
                )
            sides.append(side := RankSide(role, first := by_rank[0], on_gpu, by_rank=by_rank))
            side.group = stack.enter_context(
                open_ranks(first[0].runner.pool, runner.setup, side.pipeline(first[0]), ranks)
            )
        speed = _time(row, sides, settings)
    return replace(speed, ranks=count) if isinstance(speed, Speed) else speed


def _time(row: RowCheck, sides: list[Side], settings: SpeedSettings) -> Speed | Untimed:
    baseline, candidate, on_base = sides[0], sides[1], next(iter(sides[2:]), None)
    try:
        for side in sides[1:]:
            side.start_afresh()
        time_sides(sides, settings.rounds, settings.min_relative_speed, settings.gates.least_against_base)
    except NotTimed as problem:
        if problem.side is on_base:
            return _time(row, [replace(side, rounds=[]) for side in sides[:2]], settings)
        return Untimed(problem.failure, by_candidate=problem.side is candidate)
    calls = [call for call in row.calls if call.rank == row.calls[0].rank]
    return Speed(
        baseline_ms=baseline.milliseconds,
        candidate_ms=candidate.milliseconds,
        relative=relative_speed(baseline.rounds, candidate.rounds),
        baseline_first_s=sum(baseline.first_results.values()),
        candidate_first_s=sum(candidate.first_results.values()),
        rounds=len(candidate.rounds),
        base_ms=on_base.milliseconds if on_base else None,
        relative_to_base=relative_speed(on_base.rounds, candidate.rounds) if on_base else None,
        base_relative=relative_speed(baseline.rounds, on_base.rounds) if on_base else None,
        base_first_s=sum(on_base.first_results.values()) if on_base else None,
        compilations=sum(call.compiled for call in calls),
        recompilations=sum(call.recompiled for call in calls),
    )


def time_sides(
    sides: list[Side], rounds: int, least: float | None = None, against_base: float | None = None
) -> None:
    """The baseline, the side under test and any base. The rounds double while a gate is undecided."""
    _add_rounds(sides, rounds)
    for _ in range(MOST_DOUBLINGS):
        gates = zip((sides[0], *sides[2:]), (least, against_base), strict=False)
        if not any(
            gate and is_undecided(relative_speed(it.rounds, sides[1].rounds), gate) for it, gate in gates
        ):
            return
        _add_rounds(sides, len(sides[0].rounds))


def _add_rounds(sides: list[Side], rounds: int) -> None:
    done = len(sides[0].rounds)
    for side in sides:
        side.rounds += [0.0] * rounds
    for place in range(len(sides[0].graphs)):
        for side in sides:
            side.load(place)
        steps = math.ceil(ROUND_SECONDS / max(side.time(place, 1) for side in sides))
        for number in range(done, done + rounds):
            # Alternating the order cancels drift, and whatever going first is worth.
            for side in sides[:: -1 if number % 2 else 1]:
                side.rounds[number] += side.time(place, steps)


def _distinct_graphs(checked: RowCheck) -> list[CallCheck]:
    """Those of one process: the ranks of a distributed script run side by side."""
    process = checked.captured[0].call.folder.parent
    graphs = list({e.call.folder: e for e in checked.captured if e.call.folder.parent == process}.values())
    for check in graphs:
        # The base branch's row may be here only to be timed.
        if check.graph.draws and not checked.checks:
            check.runner.record_draws()
    return graphs


def _graphs_of_rank(checked: RowCheck, rank: int) -> list[CallCheck]:
    return list({it.call.folder: it for it in checked.captured if it.call.rank == rank}.values())
