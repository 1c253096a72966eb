"""Writes a row's loss curves as a Mermaid chart, which GitHub draws in a comment. It holds only numbers."""

from __future__ import annotations

import json
import math

from ..core.results import LossCurve
from .plots import BLUE, RED, finite_start

# More labels than this run into each other.
MAX_POINTS = 25
# Mermaid reads no exponent, so the losses are given in a unit that is a power of ten.
PLAIN_POWERS = range(-2, 4)
STYLE = {"xyChart": {"height": 260}, "themeVariables": {"xyChart": {"plotColorPalette": f"{BLUE}, {RED}"}}}


def loss_chart(curve: LossCurve | None) -> str:
    """Return the chart of the steps at which both losses are finite, or nothing if there are too few."""
    if not curve:
        return ""
    sides = [finite_start(curve.baseline), finite_start(curve.candidate)]
    length = min(map(len, sides))
    if length < 2:
        return ""
    steps = sorted({*range(0, length, math.ceil(length / MAX_POINTS)), length - 1})
    largest = max(abs(losses[step]) for losses in sides for step in steps)
    power = math.floor(math.log10(largest)) if largest > 1e-300 else 0
    power = 0 if power in PLAIN_POWERS else power
    lines = [", ".join(f"{losses[step] / 10.0**power:.5f}" for step in steps) for losses in sides]
    return "\n".join(
        [
            f"%%{{init: {json.dumps(STYLE)}}}%%",
            "xychart-beta",
            f'  x-axis "step" [{", ".join(map(str, steps))}]',
            f'  y-axis "loss{f" / 1e{power}" if power else ""}"',
            *(f"  line [{line}]" for line in lines),
        ]
    )


def loss_caption(curve: LossCurve) -> str:
    """Say what the chart's colours mean, and why a curve ends early."""
    sentences = ["Loss: 🔵 baseline, 🔴 candidate."]
    for side, losses in (("baseline", curve.baseline), ("candidate", curve.candidate)):
        if None in losses:
            sentences.append(f"The {side}'s loss is NaN from step {losses.index(None)}.")
    if len(curve.candidate) < len(curve.baseline):
        sentences.append(f"The candidate stopped at step {len(curve.candidate)}.")
    return " ".join(sentences)
