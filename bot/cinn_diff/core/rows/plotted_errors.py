"""Chooses the errors of a row that the full report plots. They decide nothing."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TypeVar

from ..compare.comparison import Comparison
from ..compare.tensors import tolerance_used
from ..results import SubgraphError, TensorError

# A plot cannot show more points than this separately.
MAX_POINTS = 400
Point = TypeVar("Point", TensorError, SubgraphError)


def tensor_errors(comparisons_of_calls: Iterable[Comparison]) -> list[TensorError]:
    """Return the worst error of each tensor over these comparisons, in the order of the first."""
    worst: dict[str, TensorError] = {}
    for comparison in comparisons_of_calls:
        for tensor_comparison in comparison.tensors:
            error = tolerance_used([tensor_comparison])
            ratio = comparison.noise_ratios.get(tensor_comparison.tensor)
            noise = error / ratio if error and ratio else None
            point = TensorError(tensor_comparison.tensor, _rounded(error), _rounded(noise))
            worst[point.tensor] = max(worst.get(point.tensor, point), point, key=_height)
    return _thinned(list(worst.values()))


def subgraph_errors(measured: Iterable[SubgraphError]) -> list[SubgraphError]:
    """Return the worst error of each subgraph, in graph order."""
    worst: dict[tuple[int, int], SubgraphError] = {}
    for found in measured:
        span = found.first, found.last
        point = SubgraphError(*span, _rounded(found.error), found.fails)
        worst[span] = max(worst.get(span, point), point, key=lambda error: (error.fails, _height(error)))
    return _thinned([worst[span] for span in sorted(worst)])


def _thinned(points: Sequence[Point]) -> list[Point]:
    """Reduce the points to at most `MAX_POINTS`, by keeping the worst of each group of neighbours."""
    step = math.ceil(len(points) / MAX_POINTS) or 1
    return [max(points[start : start + step], key=_height) for start in range(0, len(points), step)]


def _height(point: TensorError | SubgraphError) -> float:
    """Return a point's error for ranking. An error with no figure, such as a crash, ranks highest."""
    return math.inf if point.error is None else point.error


def _rounded(number: float | None) -> float | None:
    """Round to three significant digits, and keep None."""
    return None if number is None else float(f"{number:.3g}")
