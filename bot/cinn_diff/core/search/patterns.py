"""Recognises a fault that was already told, so that its next case costs a probe and not a search.

A *pattern* is a located fault's slice without its data: which ops, how they are wired, and how they failed. A
case shows a told fault when it holds the pattern and that part of it, run alone, fails in the same way.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from ..faults.known_failures import KnownFault
from ..graphs.cut import Cutter
from ..judge.probe import Probe, Prober
from ..judge.runs import Failure
from ..results import Phase, Symptom
from .locate import Located, Locator

# With more places to try than this, a search is as cheap.
MOST_TRIES = 3
LONGEST_PATTERN = 5
# How the message of a crash starts when the process ended, and did not merely raise.
DIED = "The process "


@dataclass(frozen=True)
class Pattern:
    ops: tuple[str, ...]
    # For each op, the places of the ops that it reads.
    wiring: tuple[tuple[int, ...], ...]
    culprit: int
    phase: Phase | None
    symptom: Symptom | None
    # For a crash, its message; for a mismatch, whether it is in a gradient.
    sign: str | bool


def pattern_of(cutter: Cutter, located: Located) -> Pattern | None:
    """None for a fault that one probe could not confirm."""
    nodes = located.nodes
    if located.culprit is None or located.cause or len(nodes) > LONGEST_PATTERN:
        return None
    return Pattern(
        _names(cutter, nodes),
        _wiring(cutter, nodes),
        nodes.index(located.culprit),
        located.fault.phase,
        located.probe.symptom,
        _sign(cutter, nodes, located.probe),
    )


class ToldLocator(Locator):
    """Tries the told patterns before it searches."""

    def __init__(
        self,
        told: Iterable[Pattern],
        prober: Prober,
        known: Sequence[KnownFault],
        has_time: Callable[[], bool],
    ) -> None:
        super().__init__(prober, known, has_time)
        self.told = sorted(told, key=lambda pattern: len(pattern.ops))

    def locate(self, suspects: Sequence[int], evidence: Probe) -> Located:
        places = (
            (pattern, nodes)
            for pattern in self.told
            if _may_explain(pattern, evidence)
            for nodes in _places(self.cutter, pattern, suspects)
        )
        for pattern, nodes in itertools.islice(places, MOST_TRIES):
            probe = self.prober.probe(nodes)
            if (probe.symptom, _sign(self.cutter, nodes, probe)) == (pattern.symptom, pattern.sign):
                return self._describe(nodes, probe, nodes[pattern.culprit], pattern.phase)
        return super().locate(suspects, evidence)


def is_told_crash(told: Iterable[Pattern], cutter: Cutter, failure: Failure) -> bool:
    """Whether the graph holds a pattern that has failed with this message before."""
    alike = (pattern for pattern in told if pattern.sign == without_numbers(failure.message))
    return any(next(_places(cutter, pattern, cutter.nodes), None) for pattern in alike)


def without_numbers(message: str) -> str:
    """One cause reads the same whatever the sizes in it."""
    return re.sub(r"-?\b\d+\b(, -?\d+\b)*", "N", message)


def _may_explain(pattern: Pattern, evidence: Probe) -> bool:
    if evidence.failure:
        return pattern.sign == without_numbers(evidence.failure.message)
    return isinstance(pattern.sign, bool)


def _places(cutter: Cutter, pattern: Pattern, suspects: Sequence[int]) -> Iterator[tuple[int, ...]]:
    choices = [[node for node in suspects if cutter.graph.ops[node].name == name] for name in pattern.ops]
    for nodes in itertools.product(*choices):
        if all(a < b for a, b in itertools.pairwise(nodes)) and _wiring(cutter, nodes) == pattern.wiring:
            yield nodes


def _names(cutter: Cutter, nodes: Sequence[int]) -> tuple[str, ...]:
    return tuple(cutter.graph.ops[node].name for node in nodes)


def _wiring(cutter: Cutter, nodes: Sequence[int]) -> tuple[tuple[int, ...], ...]:
    return tuple(
        tuple(sorted({nodes.index(other) for other in cutter.producers(node) if other in nodes}))
        for node in nodes
    )


def _sign(cutter: Cutter, nodes: Sequence[int], probe: Probe) -> str | bool:
    if probe.mismatch:
        return probe.mismatch.tensor in cutter.gradient_names(cutter.cut(nodes))
    return without_numbers(probe.failure.message) if probe.failure else ""
