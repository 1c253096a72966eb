"""The last stage: times the two sides of a row in interleaved rounds."""

from __future__ import annotations

import math
import shutil
import statistics
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from ...core.checks import Check, decide, lets_pass, not_applicable, unresolved
from ...core.compare.runs import Failure
from ...core.graphs.subgraphs import live_subgraph
from ...core.pipelines import Pipeline
from ...core.results import Speed, status_of
from ...core.rows.model_row import ledger
from ...core.speed import is_undecided, relative_speed
from ...formats.settings import SpeedSettings
from ...wire.capture_request import StartRankTiming, TimeRankSteps
from ...wire.requests import Identify, Request, StartTiming, TimeSteps, Workload
from ..processes.rank_group import RankGroup, claim_ranks, open_ranks
from ..processes.worker_environment import LAUNCH_BLOCKING
from ..processes.worker_pool import Role
from .capture import CapturedRow, capture_request
from .job import Job
from .replay import Replay
from .validate import Checked

# A round repeats fast steps for about this long, so that the clock's resolution does not matter.
ROUND_SECONDS = 0.01
MAX_DOUBLINGS = 4


@dataclass(frozen=True)
class Timing:
    check: Check
    speed: Speed | None = None
    notes: Sequence[str] = ()


UNTIMED = Timing(not_applicable("speed", "switched_off"))


@dataclass(frozen=True)
class Untimed:
    failure: Failure
    by_candidate: bool


class NotTimed(Exception):
    def __init__(self, side: Side, failure: Failure) -> None:
        self.side = side
        self.failure = failure


@dataclass
class Side:
    """One side of a timing. A step of a row is one run of each of its graphs."""

    role: Role
    graphs: list[Replay]
    # On a CPU, the settings for checking change nothing, so the existing workers are reused there.
    on_gpu: bool = False
    # The seconds until the first result, by the index of the graph.
    first_results: dict[int, float] = field(default_factory=dict)
    rounds: list[float] = field(default_factory=list)

    def pipeline(self, graph: Replay) -> Pipeline:
        """Return this side's pipeline, without the GPU settings that slow a run down."""
        pipeline = graph.task.candidate if self.role == "candidate" else graph.task.setup.baseline
        env = tuple(pair for pair in pipeline.env if pair[0] != LAUNCH_BLOCKING)
        return replace(pipeline, env=env, as_users_run_it=self.on_gpu)

    def start_afresh(self) -> None:
        """Restart the worker, since a kernel that an earlier row compiled would speed up the first call."""
        graph = self.graphs[0]
        if (pipeline := self.pipeline(graph)).kind.caches_kernels:
            graph.runner.pool.worker(self.role, pipeline, graph.task.setup.device).close()

    def ask(self, place: int, request: Request[float]) -> float:
        """Send a timing request for graph `place`, and return the seconds or raise NotTimed."""
        graph = self.graphs[place]
        answer = graph.runner.ask(self.role, self.pipeline(graph), request)
        if isinstance(answer, Failure):
            raise NotTimed(self, answer)
        return answer

    def time(self, place: int, steps: int) -> float:
        """Run the loaded graph `steps` times, and return the median seconds of a step."""
        return self.ask(place, TimeSteps(steps))

    def load(self, place: int) -> None:
        """Compile and warm up graph `place`, and note the seconds until its first result."""
        graph = self.graphs[place]
        out = graph.runner.pool.new_folder()
        workload = graph.runner.workload(graph.extractor.whole(), self.pipeline(graph), out)
        if isinstance(workload, Failure):
            raise NotTimed(self, workload)
        self.first_results.setdefault(
            place,
            graph.call.trace_seconds + self.ask(place, StartTiming(replace(workload, live_dropout=True))),
        )
        shutil.rmtree(out)

    @property
    def milliseconds(self) -> float:
        """Return the median time of a step over all the rounds."""
        return 1000 * statistics.median(self.rounds)


@dataclass
class RankSide(Side):
    """One side of a timing on several ranks. A step takes as long as its slowest rank."""

    # The graphs of each rank, and the processes that run them.
    by_rank: list[list[Replay]] = field(default_factory=list)
    group: RankGroup | None = None

    def start_afresh(self) -> None:
        """Do nothing, because the processes of the ranks are already new."""

    def time(self, place: int, steps: int) -> float:
        return self._slowest([TimeRankSteps(steps)] * len(self.by_rank))

    def load(self, place: int) -> None:
        seconds = self._slowest([self._start(graphs[place]) for graphs in self.by_rank])
        self.first_results.setdefault(place, self.graphs[place].call.trace_seconds + seconds)

    def _start(self, graph: Replay) -> StartRankTiming:
        """Return the request that makes a rank compile and warm up this graph."""
        call = graph.call
        out = graph.runner.new_scratch()
        subgraph = live_subgraph(graph.graph, call.training)
        feeds = {value: call.feeds[value] for value in subgraph.inputs}
        workload = Workload(str(call.folder), subgraph, feeds, self.pipeline(graph), call.seed, str(out))
        talks = any(graph.graph.collectives for graph in self.graphs)
        return StartRankTiming(workload, capture_request(graph.task, out) if talks else None)

    def _slowest(self, requests: Sequence[Request[float]]) -> float:
        """Send each rank its request, and return the longest time, or raise NotTimed."""
        assert self.group
        answers = self.group.ask(requests)
        if isinstance(answers, Failure):
            raise NotTimed(self, answers)
        return max(answers)


def time_row(
    row: CapturedRow, calls: Sequence[Checked], on_base: Callable[[str], CapturedRow | None], job: Job
) -> Timing:
    """Time a row that has passed, and apply its speed gates."""
    settings = row.task.model.speed
    gates = row.result.spec.gates
    if row.task.program or not settings.enabled:
        return UNTIMED
    so_far = decide(ledger(row.result, calls, UNTIMED.check))
    if not lets_pass(so_far):
        return Timing(unresolved("speed", "A row that does not pass is not timed.")) if gates.any else UNTIMED
    if any(checked.comparison.status in ("crash", "timeout") for checked in calls):
        return Timing(not_applicable("speed", "nothing_to_check"))
    base = on_base(row.name)
    with job.device_lock.alone():
        speed = measure_speed(row, base, settings)
    if isinstance(speed, Untimed):
        return _without_speed(speed, gates.any)
    speed = gates.applied_to(speed, has_base=base is not None)
    check = gates.check_of(speed, _leaves_gate_open(row, base))
    if check.outcome == "unresolved" and base and base.result.failure:
        check = replace(check, reason=f"{check.reason} {base.result.failure.message}")
    return Timing(check, speed, gates.notes_on(speed))


def _leaves_gate_open(row: CapturedRow, base: CapturedRow | None) -> bool:
    """Return whether the base should have given a speed to compare with, but could not.

    A base that crashes on this model has no speed, which is acceptable. Any other problem is not.
    """
    if base is None:
        return False
    if failure := base.result.failure:
        return not failure.blames_pipeline
    return bool(base.calls) and len(_distinct_graphs(base)) != len(_distinct_graphs(row))


def _without_speed(untimed: Untimed, has_gates: bool) -> Timing:
    """Return the outcome for a row that could not be timed."""
    failure = untimed.failure
    if untimed.by_candidate and failure.blames_pipeline:
        message = f"The candidate's results were correct, but it failed while it was timed. {failure.message}"
        return Timing(Check("speed", "failed", message, status_of(failure.kind), failure=failure))
    if has_gates:
        return Timing(unresolved("speed", f"A speed gate could not be measured: {failure.message}", failure))
    return replace(UNTIMED, notes=[f"Its speed could not be measured: {failure.message}"])


def measure_speed(row: CapturedRow, base: CapturedRow | None, settings: SpeedSettings) -> Speed | Untimed:
    """Time the baseline, the candidate and any base. The caller must have exclusive use of the device."""
    graphs = _distinct_graphs(row)
    runner = graphs[0].runner
    count = graphs[0].task.model.world_size or 1
    where = runner.ask("baseline", runner.setup.baseline, Identify())
    on_gpu = not isinstance(where, Failure) and where.device == "gpu"
    timed: list[tuple[Role, CapturedRow]] = [("baseline", row), ("candidate", row)]
    if base and base.calls and len(_distinct_graphs(base)) == len(graphs):
        timed.append(("candidate", base))
    if count == 1:
        return _time(
            row, [Side(role, _distinct_graphs(captured), on_gpu) for role, captured in timed], settings
        )
    with ExitStack() as stack:
        ranks = stack.enter_context(claim_ranks(runner.pool, runner.setup, count))
        if isinstance(ranks, Failure):
            return Untimed(ranks, by_candidate=False)
        sides: list[Side] = []
        for role, checked in timed:
            by_rank = [_graphs_of_rank(checked, rank) for rank in range(count)]
            if len(set(map(len, by_rank))) > 1:
                return Untimed(
                    Failure("config", "its ranks run different numbers of graphs."), by_candidate=False
                )
            sides.append(side := RankSide(role, first := by_rank[0], on_gpu, by_rank=by_rank))
            side.group = stack.enter_context(
                open_ranks(first[0].runner.pool, runner.setup, side.pipeline(first[0]), ranks)
            )
        speed = _time(row, sides, settings)
    return replace(speed, ranks=count) if isinstance(speed, Speed) else speed


def _time(row: CapturedRow, sides: list[Side], settings: SpeedSettings) -> Speed | Untimed:
    """Time the sides and return their speeds. If the base fails, start again without the base."""
    baseline = sides[0]
    candidate = sides[1]
    on_base = next(iter(sides[2:]), None)
    try:
        for side in sides[1:]:
            side.start_afresh()
        time_sides(sides, settings.rounds, settings.min_relative_speed, settings.gates.min_against_base)
    except NotTimed as problem:
        if problem.side is on_base:
            return _time(row, [replace(side, rounds=[]) for side in sides[:2]], settings)
        return Untimed(problem.failure, by_candidate=problem.side is candidate)
    calls = [replay.call for replay in row.replays if replay.call.rank == row.replays[0].call.rank]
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
    """Time the sides, and double the rounds while a speed gate is undecided.

    `sides` holds the baseline, the side under test, and optionally the base.
    """
    _add_rounds(sides, rounds)
    for _ in range(MAX_DOUBLINGS):
        gates = zip((sides[0], *sides[2:]), (least, against_base), strict=False)
        if not any(
            gate and is_undecided(relative_speed(side.rounds, sides[1].rounds), gate) for side, gate in gates
        ):
            return
        _add_rounds(sides, len(sides[0].rounds))


def _add_rounds(sides: list[Side], rounds: int) -> None:
    """Time this many more rounds on every side, with the sides taking turns."""
    done = len(sides[0].rounds)
    for side in sides:
        side.rounds += [0.0] * rounds
    for place in range(len(sides[0].graphs)):
        for side in sides:
            side.load(place)
        steps = math.ceil(ROUND_SECONDS / max(side.time(place, 1) for side in sides))
        for number in range(done, done + rounds):
            # Alternating the order cancels drift, and any advantage of running first.
            for side in sides[:: -1 if number % 2 else 1]:
                side.rounds[number] += side.time(place, steps)


def _distinct_graphs(row: CapturedRow) -> list[Replay]:
    """Return one replay for each graph of the first process. The ranks of a script run in parallel."""
    process = row.replays[0].call.folder.parent
    own = (replay for replay in row.replays if replay.call.folder.parent == process)
    return list({replay.call.folder: replay for replay in own}.values())


def _graphs_of_rank(row: CapturedRow, rank: int) -> list[Replay]:
    """Return one replay for each graph that this rank ran."""
    return list({replay.call.folder: replay for replay in row.replays if replay.call.rank == rank}.values())
