"""Times the two sides of a row in interleaved rounds."""

from __future__ import annotations

import math
import shutil
import statistics
from dataclasses import dataclass, field, replace

from ...core.judge.runs import Failure
from ...core.pipelines import Pipeline
from ...core.results import Speed
from ...core.rows.model_row import Untimed
from ...core.speed import is_undecided, relative_speed
from ...formats.settings import SpeedSettings
from ...wire.requests import Identify, Request, StartTiming, TimeSteps
from ..processes.worker_environment import LAUNCH_BLOCKING
from ..processes.worker_pool import Role
from .call_check import CallCheck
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


def time_row(row: RowCheck, base: RowCheck | None, settings: SpeedSettings) -> Speed | Untimed:
    """The caller must have the device to itself."""
    graphs = _distinct_graphs(row)
    setup = graphs[0].task.setup
    where = graphs[0].runner.ask("baseline", setup.baseline, Identify())
    on_gpu = not isinstance(where, Failure) and where.device == "gpu"
    baseline, candidate = Side("baseline", graphs, on_gpu), Side("candidate", graphs, on_gpu)
    on_base = None
    if base and base.captured and len(_distinct_graphs(base)) == len(graphs):
        on_base = Side("candidate", _distinct_graphs(base), on_gpu)
    try:
        candidate.start_afresh()
        time_sides(
            [baseline, candidate, *filter(None, [on_base])], settings.rounds, settings.min_relative_speed
        )
    except NotTimed as problem:
        if problem.side is on_base:
            return time_row(row, None, settings)
        return Untimed(problem.failure, by_candidate=problem.side is candidate)
    return Speed(
        baseline_ms=baseline.milliseconds,
        candidate_ms=candidate.milliseconds,
        relative=relative_speed(baseline.rounds, candidate.rounds),
        baseline_first_s=sum(baseline.first_results.values()),
        candidate_first_s=sum(candidate.first_results.values()),
        rounds=len(candidate.rounds),
        base_ms=on_base.milliseconds if on_base else None,
        relative_to_base=relative_speed(on_base.rounds, candidate.rounds) if on_base else None,
        compilations=sum(call.compiled for call in row.calls),
        recompilations=sum(call.recompiled for call in row.calls),
    )


def time_sides(sides: list[Side], rounds: int, least: float | None = None) -> None:
    """The second side is the one under test. The rounds double while a gate at `least` is undecided."""
    _add_rounds(sides, rounds)
    for _ in range(MOST_DOUBLINGS):
        ratios = (relative_speed(side.rounds, sides[1].rounds) for side in sides if side is not sides[1])
        if not (least and any(is_undecided(ratio, least) for ratio in ratios)):
            return
        _add_rounds(sides, len(sides[0].rounds))


def _add_rounds(sides: list[Side], rounds: int) -> None:
    done = len(sides[0].rounds)
    for side in sides:
        side.rounds += [0.0] * rounds
    for place in range(len(sides[0].graphs)):
        for side in sides:
            side.load(place)
        steps = math.ceil(ROUND_SECONDS / max(side.ask(place, TimeSteps(1)) for side in sides))
        for number in range(done, done + rounds):
            # Alternating the order cancels drift, and whatever going first is worth.
            for side in sides[:: -1 if number % 2 else 1]:
                side.rounds[number] += side.ask(place, TimeSteps(steps))


def _distinct_graphs(checked: RowCheck) -> list[CallCheck]:
    """Those of one process: the ranks of a distributed script run side by side."""
    process = checked.captured[0].call.folder.parent
    graphs = list({e.call.folder: e for e in checked.captured if e.call.folder.parent == process}.values())
    for check in graphs:
        # The base branch's row may be here only to be timed.
        if check.graph.draws and not checked.checks:
            check.runner.record_draws()
    return graphs
