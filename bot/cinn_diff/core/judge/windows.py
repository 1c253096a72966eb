"""Noise can hide a real fault, so a graph that needs it excused must also pass in parts.

A *window* is a short run of nodes, fed with the baseline's values, in which little noise can build up.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ..graphs.discrete import is_discrete
from .probe import Probe, Prober
from .runs import Failure

# Long enough for the patterns that compilers fuse.
WINDOW_SIZES = (24,)
# Where a window needed noise excused, shorter ones are tried, in which less builds up. Then shorter still,
# where one of those magnifies rounding so much that a fault beside it could hide.
SHORT_SIZES = (8,)
SHORTEST_SIZES = (2, 4)


@dataclass
class WindowCheck:
    # The nodes that no window could check.
    uncovered: set[int]
    # How many windows of several nodes passed.
    passed: int = 0
    failure: Failure | None = None
    wrong: tuple[tuple[int, ...], Probe] | None = None


def windows(nodes: Sequence[int], sizes: Sequence[int] = WINDOW_SIZES) -> Iterator[tuple[int, ...]]:
    """Overlapping runs of nodes, such that any run of half a window lies whole in one."""
    for size in sizes:
        last = max(0, len(nodes) - size)
        for start in (*range(0, last, size // 2), last):
            yield tuple(nodes[start : start + size])


def check_windows(prober: Prober, nodes: Sequence[int]) -> WindowCheck:
    """Each op alone, then in windows. A discrete op is checked only alone, where nothing may flip."""
    smooth = [node for node in nodes if not is_discrete(prober.cutter, node)]
    found = WindowCheck(set(nodes))
    passed = _check(prober, [*((node,) for node in nodes), *windows(smooth)], found)
    passed |= _check(prober, _inside([it for it in passed if passed[it].excused], SHORT_SIZES), found)
    strained = [it for it in passed if passed[it].strained and len(it) <= max(SHORT_SIZES)]
    _check(prober, _inside(strained, SHORTEST_SIZES), found)
    return found


def _inside(wide: Iterable[tuple[int, ...]], sizes: Sequence[int]) -> Iterator[tuple[int, ...]]:
    return (part for window in wide for part in windows(window, sizes) if part != window)


def _check(
    prober: Prober, wanted: Iterable[tuple[int, ...]], found: WindowCheck
) -> dict[tuple[int, ...], Probe]:
    """Returns those that passed. It stops at the first that is wrong."""
    by_piece = {prober.cutter.cut(window): window for window in wanted if window and not found.wrong}
    passed = {}
    for piece, probe in prober.probe_together(list(by_piece)):
        window = by_piece[piece]
        if probe.outcome != "good" and not probe.mismatch:
            probe = prober.retry_with_concrete_shapes(piece) or probe
        if probe.mismatch:
            found.wrong = window, probe
            break
        if probe.outcome == "good":
            found.uncovered.difference_update(window)
            found.passed += len(window) > 1
            passed[window] = probe
        found.failure = probe.failure or found.failure
    return passed
