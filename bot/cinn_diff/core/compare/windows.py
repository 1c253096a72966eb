"""Checks a graph in parts. Noise can hide a fault, so a graph whose noise is tolerated needs this too.

A *window* is a short run of nodes, fed with the baseline's values, in which little noise can build up.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from ..graphs.discrete import is_discrete
from ..graphs.half_paths import has_half_precision
from ..graphs.subgraphs import structure
from .noise_check import MAX_STEADY_HALF_OPS
from .probe import Prober, WindowCheck

# The first size is long enough for the patterns that compilers fuse. A window that passes only because noise
# was tolerated is checked again in windows of the next size, in which less noise builds up.
WINDOW_SIZES = (24, 8, MAX_STEADY_HALF_OPS)


def windows(nodes: Sequence[int], size: int = WINDOW_SIZES[0]) -> Iterator[tuple[int, ...]]:
    """Return runs of nodes that overlap by a quarter, so that each short pattern is whole in some run."""
    last = max(0, len(nodes) - size)
    return (tuple(nodes[start : start + size]) for start in (*range(0, last, size * 3 // 4), last))


def check_windows(prober: Prober, nodes: Sequence[int], alone_only: bool = False) -> WindowCheck:
    """Check the windows once for both input sets. `alone_only` skips the windows that hold half precision.

    The second input set is tried first. Its zero weights are moved, so they cannot hide a wrong op. The first
    input set is used if the second finds a fault, leaves nodes unchecked or gives no numbers.
    """
    if second := prober.second_set:
        found = check_windows(second, nodes, alone_only)
        if not (found.wrong or found.uncovered or found.blank):
            return found
    known = prober.ops_alone if alone_only else prober.windows
    if tuple(nodes) not in known:
        known[tuple(nodes)] = _check_ops_alone(prober, nodes) if alone_only else _check_windows(prober, nodes)
    return known[tuple(nodes)]


def _check_ops_alone(prober: Prober, nodes: Sequence[int]) -> WindowCheck:
    """Check one op of each kind alone, and the float32 ops of a half-precision graph in windows."""
    return _check_parts(prober, _one_of_each_kind(prober, nodes), [*_full_precision_windows(prober, nodes)])


def _full_precision_windows(prober: Prober, nodes: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Return windows of the ops that compute in float32, in a graph that also has half precision.

    A compiler may fuse a widening cast into the ops behind the cast, and compute those in the half type.
    No op shows that alone, and a window that holds a half-precision op has too wide a tolerance.
    """
    extractor = prober.extractor
    wide = [node for node in nodes if not has_half_precision(extractor.graph, [node])]
    if len(wide) == len(nodes):
        return iter(())
    return windows([node for node in wide if not is_discrete(extractor, node)])


def _check_windows(prober: Prober, nodes: Sequence[int]) -> WindowCheck:
    """Check the nodes in windows, and some of them alone.

    A window may damp a wrong op, so one op of each kind also runs alone, as does any op that no window
    covers. A discrete op runs only alone, because inside a window noise could flip its result.
    """
    smooth = [node for node in nodes if not is_discrete(prober.extractor, node)]
    alone = sorted({*_one_of_each_kind(prober, smooth), *set(nodes).difference(smooth)})
    return _check_parts(prober, alone, [*windows(smooth), *_full_precision_windows(prober, nodes)])


def _check_parts(prober: Prober, alone: Sequence[int], wanted: Sequence[tuple[int, ...]]) -> WindowCheck:
    """Check these nodes alone, and these windows.

    A window that is noisy or cannot run is split. A node that no window covers in the end runs alone.
    """
    found = WindowCheck(set(alone).union(*wanted))
    doubtful = _check(prober, [*((node,) for node in alone), *wanted], found)
    for size in WINDOW_SIZES[1:]:
        doubtful = _check(prober, (part for window in doubtful for part in windows(window, size)), found)
    _check(prober, [(node,) for node in sorted(found.uncovered.difference(alone))], found)
    return found


def _one_of_each_kind(prober: Prober, nodes: Sequence[int]) -> list[int]:
    """Return the first node of each combination of op, attributes and shapes."""
    extractor = prober.extractor
    return sorted(
        {structure(extractor.graph, extractor.cut([node])): node for node in reversed(nodes)}.values()
    )


def _check(prober: Prober, wanted: Iterable[tuple[int, ...]], found: WindowCheck) -> list[tuple[int, ...]]:
    """Probe windows until one is wrong. Return those that could not run, or passed only as noise."""
    by_subgraph = {prober.extractor.cut(window): window for window in wanted if window and not found.wrong}
    doubtful = []
    for subgraph, probe in prober.probe_together(list(by_subgraph)):
        window = by_subgraph[subgraph]
        if probe.outcome != "good" and not probe.mismatch:
            probe = prober.retry_with_concrete_shapes(subgraph) or probe
        if probe.outcome == "bad":
            found.wrong = window, probe
            break
        if probe.outcome == "good" and not probe.all_nan:
            found.uncovered.difference_update(window)
            found.passed += len(window) > 1
            found.blank |= probe.blank
        if (probe.tolerated or probe.outcome == "unusable") and len(window) > WINDOW_SIZES[-1]:
            doubtful.append(window)
        found.failure = probe.failure or found.failure
    return doubtful
