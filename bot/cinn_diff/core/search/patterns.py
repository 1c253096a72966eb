"""Recognises a fault that was located before, so that its next place costs a probe and not a search.

A *pattern* is a located fault's slice without its data: which ops, how they are wired, and how they failed.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ..compare.probe import Probe, Prober
from ..compare.runs import Failure
from ..graphs.subgraphs import Extractor
from ..results import Phase, Symptom

# With more places to try than this, a search is as cheap.
MAX_TRIES = 3
MAX_PATTERN_LENGTH = 5


@dataclass(frozen=True)
class FaultPattern:
    ops: tuple[str, ...]
    # For each op, the places of the ops that it reads.
    wiring: tuple[tuple[int, ...], ...]
    culprit: int
    phase: Phase | None
    symptom: Symptom | None
    # For a crash, its signature. For a mismatch, whether it is in a gradient.
    sign: str | bool


def pattern_of(
    extractor: Extractor, nodes: Sequence[int], culprit: int, phase: Phase | None, probe: Probe
) -> FaultPattern | None:
    """Return the pattern of a located fault, or None if its failing subgraph has too many nodes."""
    if len(nodes) > MAX_PATTERN_LENGTH:
        return None
    names = tuple(extractor.graph.ops[node].name for node in nodes)
    sign = _sign(extractor, nodes, probe)
    return FaultPattern(names, _wiring(extractor, nodes), nodes.index(culprit), phase, probe.symptom, sign)


def confirmed_place(
    patterns: Iterable[FaultPattern], prober: Prober, suspects: Sequence[int], seen: Probe
) -> tuple[FaultPattern, tuple[int, ...]] | None:
    """Return a pattern and nodes that match it and, run alone, fail in the same way.

    Return None otherwise.
    """
    signs = (seen.failure.signature,) if seen.failure else (False, True)
    alike = (pattern for pattern in patterns if pattern.sign in signs)
    places = ((pattern, nodes) for pattern in alike for nodes in _places(prober.extractor, pattern, suspects))
    for pattern, nodes in itertools.islice(places, MAX_TRIES):
        probe = prober.probe(nodes)
        if (probe.symptom, _sign(prober.extractor, nodes, probe)) == (pattern.symptom, pattern.sign):
            return pattern, nodes
    return None


def has_failed_before(patterns: Iterable[FaultPattern], extractor: Extractor, failure: Failure) -> bool:
    """Return whether the graph holds a pattern that has failed in this way."""
    alike = (pattern for pattern in patterns if pattern.sign == failure.signature)
    return any(next(_places(extractor, pattern, extractor.nodes), None) for pattern in alike)


def match_pattern(
    extractor: Extractor, pattern: Sequence[int], anchor: int, start: int
) -> tuple[int, ...] | None:
    """Return the nodes around `start` that are named and wired as `pattern` is around `anchor`, or None."""
    ops = extractor.graph.ops
    if ops[start].name != ops[anchor].name:
        return None
    matched = {anchor: start}
    order = [anchor]
    for node in order:
        for side in (extractor.producers, extractor.consumers):
            for wanted in side(node):
                if wanted in pattern and wanted not in matched:
                    free = (other for other in side(matched[node]) if other not in matched.values())
                    found = next((other for other in free if ops[other].name == ops[wanted].name), None)
                    if found is None:
                        return None
                    matched[wanted] = found
                    order.append(wanted)
    return tuple(sorted(matched.values())) if len(matched) == len(pattern) else None


def _places(
    extractor: Extractor, pattern: FaultPattern, suspects: Sequence[int]
) -> Iterator[tuple[int, ...]]:
    """Yield each group of suspects that has the pattern's ops, in the same order and with the same wiring."""
    choices = [[node for node in suspects if extractor.graph.ops[node].name == name] for name in pattern.ops]
    for nodes in itertools.product(*choices):
        if all(a < b for a, b in itertools.pairwise(nodes)) and _wiring(extractor, nodes) == pattern.wiring:
            yield nodes


def _wiring(extractor: Extractor, nodes: Sequence[int]) -> tuple[tuple[int, ...], ...]:
    """Return, for each node, the places in `nodes` of the nodes whose results it reads."""
    return tuple(
        tuple(sorted({nodes.index(other) for other in extractor.producers(node) if other in nodes}))
        for node in nodes
    )


def _sign(extractor: Extractor, nodes: Sequence[int], probe: Probe) -> str | bool:
    """Return the signature of a probe's crash or, for a mismatch, whether the wrong tensor is a gradient."""
    if probe.mismatch:
        return probe.mismatch.tensor in extractor.gradient_names(extractor.cut(nodes))
    return probe.failure.signature if probe.failure else ""
