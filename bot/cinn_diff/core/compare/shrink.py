"""Shrinks a failing set of nodes to a small one. It knows only the dataflow and a predicate."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

T = TypeVar("T")

# What a bisection step keeps before its half, so that a pattern which straddles the cut stays whole.
CONTEXT_NODES = 24
CONTEXT_DEPTH = 4
# Paddle's time to build a program grows faster than its size, so a large graph is walked in parts of this
# many nodes, or in this many parts, before the failing one is halved.
PART_NODES = 512
MAX_PARTS = 8
NEIGHBOURHOOD_SIZES = (1, 2, 4, 8, 16, 32)
# From this size down, dropping one at a time costs fewer probes than dropping halves.
DROP_SINGLY = 8


class Dataflow(Protocol):
    def producers(self, node: int) -> list[int]:
        """Return the nodes whose results this node reads."""
        ...

    def consumers(self, node: int) -> list[int]:
        """Return the nodes that read this node's results."""
        ...

    def siblings(self, node: int) -> list[int]:
        """Return the other nodes that read an input of this node."""
        ...


class OutOfTime(Exception):
    """Raised by a predicate to stop the search."""


@dataclass(frozen=True)
class Shrunk:
    nodes: tuple[int, ...]
    finished: bool


def shrink(flow: Dataflow, failing: Sequence[int], fails: Callable[[tuple[int, ...]], bool]) -> Shrunk:
    """Return `failing`, or a subset of it that still fails, from which no single node could be dropped.

    A fault among a few connected nodes costs at most 2·log2(n) + 10 probes. The probes walk a large graph
    once and then shrink by halves, so that the work is linear in n.
    """
    smallest = tuple(failing)

    def attempt(nodes: Iterable[int]) -> bool:
        """Return whether these nodes fail, and remember the smallest set that has failed."""
        nonlocal smallest
        chosen = tuple(sorted(nodes))
        if not fails(chosen):
            return False
        smallest = min(chosen, smallest, key=len)
        return True

    try:
        last, suspects = _find_end(flow, failing, attempt)
        nearest_first = _by_distance(flow, last, suspects)
        sizes = (size for size in NEIGHBOURHOOD_SIZES if size < len(nearest_first))
        size = next((size for size in sizes if attempt(nearest_first[:size])), len(nearest_first))
        kept = drop_unneeded(nearest_first[:size], attempt)
    except OutOfTime:
        return Shrunk(smallest, finished=False)
    return Shrunk(tuple(sorted(kept)), finished=True)


def drop_unneeded(items: Sequence[T], holds: Callable[[list[T]], bool]) -> list[T]:
    """Return the items that are needed for `holds` to stay true, and at least one. The last go first."""
    kept = list(items)
    step = len(kept)
    while step > 1:
        step = 1 if len(kept) <= DROP_SINGLY else min(step, len(kept)) // 2
        for start in reversed(range(0, len(kept), step)):
            rest = kept[:start] + kept[start + step :]
            if rest and holds(rest):
                kept = rest
    return kept


def _find_end(
    flow: Dataflow, nodes: Sequence[int], attempt: Callable[[Iterable[int]], bool]
) -> tuple[int, set[int]]:
    """Return the node that completes the earliest fault, and a failing set that ends with that node."""
    allowed = set(nodes)
    failing = allowed
    # As far as the probes show, no fault ends within nodes[:low]. Some fault ends within nodes[:high].
    low = 0
    high = len(nodes)
    max_step = max(PART_NODES, len(nodes) // MAX_PARTS)
    while high - low > 1:
        middle = low + min((high - low) // 2, max_step)
        part = set(nodes[low:middle])
        for _ in range(CONTEXT_DEPTH):
            part |= {producer for node in part for producer in flow.producers(node)} & allowed
        part.update(nodes[max(0, low - CONTEXT_NODES) : low])
        if attempt(part):
            high = middle
            failing = part
        else:
            low = middle
    return nodes[high - 1], failing


def _by_distance(flow: Dataflow, start: int, nodes: set[int]) -> list[int]:
    """Order the nodes by their distance from `start` in the dataflow. Unconnected nodes come last."""
    nearest_first = [start]
    left = nodes - {start}
    for node in nearest_first:
        for neighbour in (*flow.producers(node), *flow.consumers(node), *flow.siblings(node)):
            if neighbour in left:
                left.remove(neighbour)
                nearest_first.append(neighbour)
    return nearest_first + sorted(left, reverse=True)
