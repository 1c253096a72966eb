"""Groups cases into packs, runs a pack, and finds the cases on which a pack crashed or hung."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from ...core.checks import CheckName
from ...core.compare.pack_check import PackCheck, Part, check_pack
from ...core.graphs.graph import Graph
from ...core.results import Outcome
from ..planning.case_program import Entry
from ..planning.tasks import Task
from ..processes.worker_pool import WorkerPool
from ..stages.capture import capture
from ..stages.replay import Replay
from ..stages.validate import reference_of

# Paddle's time to differentiate a program grows with the square of its length.
MAX_CALLS = 240
MAX_ELEMENTS = 1 << 22


def in_packs(entries: Sequence[Entry], max_cases: int | None) -> Iterator[Sequence[Entry]]:
    """Yield the cases in packs, halving each pack until it is within the size limits."""
    cases = [entry.built.case for entry in entries]
    calls = sum(len(case.steps) for case in cases)
    elements = sum(case.elements for case in cases)
    fits = (
        calls <= MAX_CALLS and elements <= MAX_ELEMENTS and (max_cases is None or len(entries) <= max_cases)
    )
    if len(entries) < 2 or fits:
        yield entries
    else:
        for half in halves(entries):
            yield from in_packs(half, max_cases)


def halves(entries: Sequence[Entry]) -> tuple[Sequence[Entry], Sequence[Entry]]:
    return entries[: len(entries) // 2], entries[len(entries) // 2 :]


@dataclass
class CasePack:
    entries: Sequence[Entry]
    replay: Replay
    check: PackCheck

    def checks_of(self, part: Part) -> dict[str, Outcome]:
        """Return the outcome of each check for a case that the pack proves correct."""
        made: dict[CheckName, bool] = {
            "capture": True,
            "eager": True,
            "results": True,
            "windows": False,
            "hidden_floats": part.hides_floats,
            "second_inputs": self.replay.second is not None,
            "small_inputs": False,
            "branches": False,
        }
        return {name: "passed" if was_made else "not_applicable" for name, was_made in made.items()}

    def stopping_cases(self) -> list[Entry]:
        """Return the cases on which the pack crashed or hung, by running halves of it on the failing side."""
        failure = self.check.failure
        runner = self.replay.runner
        assert failure
        nodes = {entry: part.nodes for entry, part in zip(self.entries, self.check.parts, strict=True)}
        if failure.kind == "timeout":
            runner.shorten_deadlines()

        def stops(some: Sequence[Entry]) -> bool:
            """Return whether these cases still crash or hang on the side that failed."""
            subgraph = runner.extractor.cut([node for entry in some for node in nodes[entry]])
            if self.check.side == "baseline":
                return runner.run_baseline(subgraph).failure is not None
            return runner.run_candidate(subgraph, self.replay.task.candidate).failure is not None

        def among(some: Sequence[Entry]) -> list[Entry]:
            """Return the failing cases in `some`, which is known to fail.

            Stop after the first case if the failure is expensive, since similar cases then stay out of packs.
            """
            if len(some) == 1:
                return list(some)
            first, second = halves(some)
            if not stops(first):
                return among(second)
            return among(first) + (among(second) if not failure.is_expensive and stops(second) else [])

        return among(self.entries)


@contextmanager
def packed(task: Task, entries: Sequence[Entry], pool: WorkerPool) -> Iterator[CasePack | None]:
    """Run the cases as one pack, and yield the result.

    Yield None if the pack could not be captured with an eager reference. Its cases may still have one alone.
    """
    with capture(task.of_cases(entries), pool) as (row,):
        replay = next(iter(row.replays), None)
        # A pack with no input has no second input set, and none of its cases has one either.
        left_out = [check for check in row.result.checks if check.name != "second_inputs"]
        if not replay or left_out or not replay.call.eager or replay.call.note or replay.graph.is_random:
            yield None
            return
        sets = [
            (input_set.prober, reference_of(input_set)) for input_set in (replay, replay.second) if input_set
        ]
        yield CasePack(entries, replay, check_pack(sets, outputs_by_case(entries, replay.graph)))


def outputs_by_case(entries: Sequence[Entry], graph: Graph) -> list[list[int]]:
    """Split the ids of a pack's outputs into a list for each case."""
    values = iter(graph.outputs)
    return [list(itertools.islice(values, len(entry.built.case.outputs))) for entry in entries]
