"""A *pack* is several cases side by side in one program, because a compile costs far more than a case.

This says which cases go together, and which of them a pack's trouble points to.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...cases.case import BuiltCase
from ...core.graphs.cut import Cutter
from ...core.judge.verdict import Judgement
from ...core.search.patterns import DIED
from ..checking.call_check import CallCheck

# Paddle's time to differentiate a program grows with the square of its length.
MOST_CALLS = 240
MOST_ELEMENTS = 1 << 22
# How the engine names a pack's tensors, and their gradients.
TENSOR = re.compile(r"\b(output |input |weights\.)(\d+)")


@dataclass(frozen=True, eq=False)
class Entry:
    label: str
    built: BuiltCase


def in_packs(entries: Sequence[Entry]) -> Iterator[Sequence[Entry]]:
    cases = [entry.built.case for entry in entries]
    calls, elements = sum(len(case.steps) for case in cases), sum(case.elements for case in cases)
    if len(entries) < 2 or (calls <= MOST_CALLS and elements <= MOST_ELEMENTS):
        yield entries
    else:
        yield from in_packs(entries[: len(entries) // 2])
        yield from in_packs(entries[len(entries) // 2 :])


def compared_in_full(judgement: Judgement) -> bool:
    """Whether every tensor of the candidate was compared with a sound baseline's."""
    if judgement.status != "mismatch":
        return judgement.status == "pass"
    return not judgement.against_original and any(comparison.mismatch for comparison in judgement.comparisons)


def owners_of_mismatches(entries: Sequence[Entry], judgements: Sequence[Judgement]) -> list[Entry] | None:
    """The cases whose tensors differ; None when some such tensor cannot be traced to its case."""
    inputs = [(entry, given) for entry in entries for given in entry.built.case.inputs]
    owners = {
        "output ": _output_owners(entries),
        "input ": [entry for entry, given in inputs if not given.weight],
        "weights.": [entry for entry, given in inputs if given.weight],
    }
    guilty = set()
    for name in (c.tensor for judgement in judgements for c in judgement.comparisons if c.mismatch):
        found = TENSOR.search(name)
        if not found or int(found[2]) >= len(owners[found[1]]):
            return None
        guilty.add(owners[found[1]][int(found[2])])
    return [entry for entry in entries if entry in guilty]


def stopping_cases(entries: Sequence[Entry], check: CallCheck, judgement: Judgement) -> list[Entry]:
    """Cases on which a pack crashed or hung, found by running halves of it on the side that did."""
    if not (judgement.failure and judgement.failure.blames_pipeline):
        return []
    cutter, runner = check.cutter, check.runner
    nodes = _nodes_by_case(entries, cutter)
    if judgement.failure.kind == "timeout":
        runner.shorten_deadlines()
    in_baseline = judgement.status == "error" and runner.run_baseline(cutter.whole()).failure

    def stops(some: Sequence[Entry]) -> bool:
        piece = cutter.cut([node for entry in some for node in nodes[entry]])
        run = runner.run_baseline(piece) if in_baseline else runner.run_candidate(piece, check.task.candidate)
        return run.failure is not None

    # Each death costs a new process. Once the first such case is told, its like are kept out of the pack.
    is_dear = judgement.failure.kind == "timeout" or judgement.failure.message.startswith(DIED)

    def among(some: Sequence[Entry]) -> list[Entry]:
        """`some` is known to stop."""
        if len(some) == 1:
            return list(some)
        first, second = some[: len(some) // 2], some[len(some) // 2 :]
        if not stops(first):
            return among(second)
        return among(first) + (among(second) if not is_dear and stops(second) else [])

    return among(entries)


def _nodes_by_case(entries: Sequence[Entry], cutter: Cutter) -> dict[Entry, set[int]]:
    found: dict[Entry, set[int]] = {entry: set() for entry in entries}
    for entry, value in zip(_output_owners(entries), cutter.graph.outputs, strict=False):
        pending = [cutter.owner(value)]
        while pending:
            if (node := pending.pop()) is not None and node not in found[entry]:
                found[entry].add(node)
                pending += cutter.producers(node)
    return found


def _output_owners(entries: Sequence[Entry]) -> list[Entry]:
    return [entry for entry in entries for _ in entry.built.case.outputs]
