"""Draws the plots of the full report as inline SVG. The page's style sheet gives them their colours."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from xml.etree import ElementTree

import leather
from markupsafe import Markup

from ..core.results import LossCurve, ModelResult, SubgraphError, TensorError
from . import numbers
from .safe_text import one_line

WIDTH = 520
HEIGHT = 260
MAX_TICKS = 5
# An error outside these powers of ten is drawn at the edge.
LOWEST_POWER = -6
HIGHEST_POWER = 9
LOWEST_GAP_POWER = -8
# Beyond this, the range of an axis would overflow.
MAX_LOSS = 1e30
SPEED_ROW_HEIGHT = 24
MAX_LABEL_LENGTH = 16

BLUE = "#0969da"
RED = "#cf222e"
GREEN = "#1a7f37"
GREY = "#8c959f"

Point = tuple[float | None, float | None]
# A line is not drawn across this point.
GAP: Point = (None, None)


class _ErrorAxis:
    """A logarithmic axis in multiples of the tolerance, with a place for 0 below and for NaN above."""

    def __init__(self, errors: Sequence[float | None]) -> None:
        powers = [_power(error) for error in errors if error and error > 0]
        self._low = math.floor(min([-1.0, *powers]))
        self._high = math.ceil(max([1.0, *powers]))
        self._step = math.ceil((self._high - self._low) / MAX_TICKS)
        self._zero = self._low - self._step
        self._nan = self._high + self._step if None in errors else None

    def place(self, error: float | None) -> float:
        if error is None:
            return self._nan or self._high
        return _power(error) if error > 0 else self._zero

    def add_to(self, chart: leather.Chart) -> None:
        labels = {self._zero: "0"}
        for power in range(self._low, self._high + 1):
            if power % self._step == 0:
                labels[power] = f"{10.0**power:g}×" if abs(power) < 4 else f"1e{power}×"
        if self._nan:
            labels[self._nan] = "n/a"
        chart.add_y_scale(self._zero - 0.3 * self._step, (self._nan or self._high) + 0.3 * self._step)
        chart.add_y_axis(ticks=list(labels), tick_formatter=_labelled(labels.__getitem__))


def tensor_plot(row: ModelResult) -> Markup:
    """Plot the error of each output and gradient against its tolerance and its noise."""
    points = row.tensor_errors
    noisy = [(place, point) for place, point in enumerate(points, 1) if point.noise]
    axis = _ErrorAxis([*(point.error for point in points), *(point.noise for _, point in noisy)])
    chart = _error_chart(axis, len(points))
    if noisy:
        chart.add_dots(
            [(place, axis.place(point.noise)) for place, point in noisy], fill_color=GREY, radius=2
        )
    chart.add_dots(
        [(place, axis.place(point.error)) for place, point in enumerate(points, 1)],
        fill_color=lambda datum: RED if _is_wrong(points[datum.i], row) else BLUE,
    )
    hints = [f"noise of {point.tensor}: {numbers.share(point.noise)}" for _, point in noisy]
    hints += [f"{point.tensor}: {_share_words(point.error)}" for point in points]
    return _svg(chart, "The error of each tensor", hints)


def subgraph_plot(row: ModelResult) -> Markup:
    """Plot the error of each subgraph that ran, over the ops that it holds."""
    points = row.subgraph_errors
    axis = _ErrorAxis([point.error for point in points])
    chart = _error_chart(axis, max(point.last for point in points) + 1)
    for fails, colour in ((False, BLUE), (True, RED)):
        if chosen := [point for point in points if point.fails == fails]:
            chart.add_line([end for point in chosen for end in _segment(point, axis)], stroke_color=colour)
    chart.add_dots(
        [(1 + (point.first + point.last) / 2, axis.place(point.error)) for point in points],
        fill_color=lambda datum: RED if points[datum.i].fails else BLUE,
    )
    hints = [f"ops {point.first + 1} to {point.last + 1}: {_share_words(point.error)}" for point in points]
    return _svg(chart, "The error along the graph", hints)


def loss_plot(curve: LossCurve) -> Markup:
    """Plot both loss curves, each as far as it is finite."""
    sides = [finite_start(curve.baseline), finite_start(curve.candidate)]
    losses = [_bounded(loss) for side in sides for loss in side] or [0.0]
    margin = 0.05 * (max(losses) - min(losses)) or 0.05 * abs(losses[0]) or 1
    low = min(losses) - margin
    high = max(losses) + margin
    chart = _step_chart(curve, low, high)
    ticks = [low + margin + (high - low - 2 * margin) * part / 4 for part in range(5)]
    chart.add_y_axis(ticks=ticks, tick_formatter=_labelled("{:.3g}".format))
    for side, colour, dashes in zip(sides, (BLUE, RED), (None, "6 5"), strict=True):
        if points := list(enumerate(map(_bounded, side))):
            chart.add_line(points, stroke_color=colour, stroke_dasharray=dashes)
    return _svg(chart, "The loss at each step", [])


def gap_plot(curve: LossCurve) -> Markup:
    """Plot the relative gap between the loss curves, on a logarithmic axis."""
    pairs = zip(finite_start(curve.baseline), finite_start(curve.candidate), strict=False)
    gaps = (abs(_bounded(old) - _bounded(new)) / (max(abs(old), abs(new)) or 1) for old, new in pairs)
    powers = [math.log10(max(gap, 10.0**LOWEST_GAP_POWER)) for gap in gaps]
    chart = _step_chart(curve, LOWEST_GAP_POWER - 0.5, 0.5)
    chart.add_y_axis(ticks=list(range(LOWEST_GAP_POWER, 1, 2)), tick_formatter=_labelled("1e{}".format))
    if powers:
        chart.add_line(list(enumerate(powers)), stroke_color=BLUE)
    return _svg(chart, "The gap between the losses", [])


def finite_start(losses: Sequence[float | None]) -> list[float]:
    return [loss for loss in takewhile(lambda loss: loss is not None, losses) if loss is not None]


def _bounded(loss: float) -> float:
    return min(max(loss, -MAX_LOSS), MAX_LOSS)


def _step_chart(curve: LossCurve, low: float, high: float) -> leather.Chart:
    """Return a chart over the training steps, with a line at the first wrong step."""
    length = max(len(curve.baseline), len(curve.candidate), 1)
    chart = leather.Chart()
    chart.add_x_scale(0, length)
    chart.add_x_axis(ticks=list(range(0, length, math.ceil(length / MAX_TICKS))))
    chart.add_y_scale(low, high)
    # A chart needs a line even when no loss is finite, so always draw one along the axis.
    chart.add_line([(0, low), (length, low)], stroke_color=GREY, width=0.5)
    if (step := curve.first_wrong_step) is not None and 0 <= step < length:
        chart.add_line([(step, low), (step, high)], stroke_color=GREY, width=1.5)
    return chart


def speed_plot(rows: Sequence[ModelResult]) -> Markup:
    """Plot each row's relative speed with its interval."""
    ratios = [row.speed.relative for row in rows if row.speed and row.speed.relative]
    places = range(len(rows), 0, -1)
    labels = {place: one_line(row.name, MAX_LABEL_LENGTH) for place, row in zip(places, rows, strict=True)}
    fastest = min(max(1.5, *(ratio.high for ratio in ratios)), 100)

    def bounded(speed: float) -> float:
        return min(max(speed, 0), fastest)

    chart = leather.Chart()
    chart.add_x_scale(0, fastest * 1.05)
    step = math.ceil(2 * fastest / MAX_TICKS) / 2
    ticks = [step * number for number in range(int(fastest / step) + 1)]
    chart.add_x_axis(ticks=ticks, tick_formatter=_labelled("{:g}×".format))
    chart.add_y_scale(0.4, len(rows) + 0.6)
    chart.add_y_axis(ticks=list(labels), tick_formatter=_labelled(labels.__getitem__))
    chart.add_line([(1, 0.4), (1, len(rows) + 0.6)], stroke_color=GREEN, width=1, stroke_dasharray="5 4")
    placed = list(zip(places, ratios, strict=True))
    ends = [
        end
        for place, ratio in placed
        for end in ((bounded(ratio.low), place), (bounded(ratio.high), place), GAP)
    ]
    chart.add_line(ends, stroke_color=BLUE)
    chart.add_dots([(bounded(ratio.value), place) for place, ratio in placed], fill_color=BLUE)
    hints = [f"{ratio.value:.2f}× ({ratio.low:.2f} to {ratio.high:.2f})" for ratio in ratios]
    return _svg(chart, "Relative speed", hints, 100 + SPEED_ROW_HEIGHT * len(rows))


def _error_chart(axis: _ErrorAxis, length: int) -> leather.Chart:
    """Return a chart of the places from 1 to `length`, with the tolerance as a line."""
    length = max(length, 1)
    chart = leather.Chart()
    chart.add_x_scale(0.5, length + 0.5)
    chart.add_x_axis(ticks=list(range(1, length + 1, math.ceil(length / MAX_TICKS))))
    axis.add_to(chart)
    chart.add_line([(0.5, 0), (length + 0.5, 0)], stroke_color=GREEN, width=1.5, stroke_dasharray="5 4")
    return chart


def _segment(point: SubgraphError, axis: _ErrorAxis) -> list[Point]:
    height = axis.place(point.error)
    return [(point.first + 0.6, height), (point.last + 1.4, height), GAP]


def _is_wrong(point: TensorError, row: ModelResult) -> bool:
    is_outside = point.error is None or point.error > 1
    return is_outside and not point.noise and row.status not in ("pass", "noise")


def _power(error: float) -> float:
    return min(max(math.log10(error), LOWEST_POWER), HIGHEST_POWER)


def _share_words(error: float | None) -> str:
    return "no figure" if error is None else f"{numbers.share(error)} of the tolerance"


def _labelled(label: Callable[..., str]) -> Callable[[float, int, int], str]:
    """Return a tick formatter that ignores leather's other arguments, the tick's index and count."""
    return lambda value, place, count: label(value)


def _svg(chart: leather.Chart, label: str, hints: Iterable[str], height: int = HEIGHT) -> Markup:
    """Return a chart as SVG. `hints` are the tooltips, one for each dot in the order they were added."""
    group = chart.to_svg_group(WIDTH, height)
    background, body = group
    group.remove(background)
    # Leather's legend does not wrap on a phone, so the page explains the colours in words instead.
    legend, axes = body
    body.remove(legend)
    body.attrib.clear()
    axes.attrib.clear()
    for dot, hint in zip(axes.iter("circle"), hints, strict=True):
        dot.attrib.update({name: f"{float(dot.attrib[name]):.1f}" for name in ("cx", "cy")})
        ElementTree.SubElement(dot, "title").text = one_line(hint)
    size = f"-8 -8 {WIDTH - 24} {height - 56}"
    root = ElementTree.Element("svg", {"viewBox": size, "role": "img", "aria-label": label})
    root.append(group)
    return Markup(ElementTree.tostring(root, encoding="unicode"))
