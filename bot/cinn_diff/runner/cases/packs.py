"""Says which cases go together in a pack, runs one, and finds the cases on which it stopped."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from ...cases.case import BuiltCase
from ...cases.plans import Plan, names_of
from ...core.graphs.graph import Graph
from ...core.judge.pack_check import PackCheck, check_pack
from ..planning.tasks import Task
from ..processes.worker_pool import WorkerPool
from ..stages.call_check import CallCheck
from ..stages.model_check import capturing

# Paddle's time to differentiate a program grows with the square of its length.
MOST_CALLS = 240
MOST_ELEMENTS = 1 << 22


@dataclass(frozen=True, eq=False)
class Entry:
    plan: Plan
    built: BuiltCase

    @property
    def label(self) -> str:
        return self.plan.label

    @property
    def names(self) -> tuple[str, ...]:
        return names_of(self.plan)

    @property
    def size(self) -> tuple[int, int]:
        """In the order of `case_size`."""
        case = self.built.case
        return len(case.inputs) + len(case.steps), case.elements


def as_model(task: Task, entries: Sequence[Entry]) -> Task:
    """The cases side by side."""
    model = task.model.model_copy(update={"options": {"cases": [entry.built.case for entry in entries]}})
    return replace(task, model=model, case_names=tuple(entry.names for entry in entries))


def label_of(entries: Sequence[Entry]) -> str:
    return entries[0].label + (f" in a pack of {len(entries)}" if entries[1:] else "")


def in_packs(entries: Sequence[Entry], most: int | None) -> Iterator[Sequence[Entry]]:
    cases = [entry.built.case for entry in entries]
    calls, elements = sum(len(case.steps) for case in cases), sum(case.elements for case in cases)
    fits = calls <= MOST_CALLS and elements <= MOST_ELEMENTS and (most is None or len(entries) <= most)
    if len(entries) < 2 or fits:
        yield entries
    else:
        for half in halves(entries):
            yield from in_packs(half, most)


def halves(entries: Sequence[Entry]) -> tuple[Sequence[Entry], Sequence[Entry]]:
    return entries[: len(entries) // 2], entries[len(entries) // 2 :]


@dataclass
class Pack:
    entries: Sequence[Entry]
    call: CallCheck
    check: PackCheck

    def stopping_cases(self) -> list[Entry]:
        """Those on which it failed, found by running halves of it on the side that did."""
        failure, runner = self.check.failure, self.call.runner
        assert failure
        nodes = {entry: part.nodes for entry, part in zip(self.entries, self.check.parts, strict=True)}
        if failure.kind == "timeout":
            runner.shorten_deadlines()

        def stops(some: Sequence[Entry]) -> bool:
            piece = runner.cutter.cut([node for entry in some for node in nodes[entry]])
            if self.check.side == "baseline":
                return runner.run_baseline(piece).failure is not None
            return runner.run_candidate(piece, self.call.task.candidate).failure is not None

        def among(some: Sequence[Entry]) -> list[Entry]:
            """`some` is known to stop. Once an expensive case is found, its like are kept out of the pack."""
            if len(some) == 1:
                return list(some)
            first, second = halves(some)
            if not stops(first):
                return among(second)
            return among(first) + (among(second) if not failure.is_expensive and stops(second) else [])

        return among(self.entries)


@contextmanager
def packed(task: Task, entries: Sequence[Entry], pool: WorkerPool) -> Iterator[Pack | None]:
    """None when it could not be captured with what eager mode gives, as each case alone might be."""
    with capturing(as_model(task, entries), pool) as (row,):
        call = row.captured[0] if row.captured else None
        if not call or (call.call.note and call.call.reference) or call.graph.is_random:
            yield None
            return
        sets = [(each.prober, each.original) for each in (call, call.second_set) if each]
        yield Pack(entries, call, check_pack(sets, outputs_by_case(entries, call.graph)))


def outputs_by_case(entries: Sequence[Entry], graph: Graph) -> list[list[int]]:
    values = iter(graph.outputs)
    return [list(itertools.islice(values, len(entry.built.case.outputs))) for entry in entries]
