"""How numbers, shapes and op names are written, in the comment and in the terminal alike."""

from __future__ import annotations

from collections.abc import Sequence

MAX_DIMENSIONS = 9


def error(value: float | None) -> str:
    """Return two significant digits, with an exponent only for a very small or large error."""
    if value is None:
        return ""
    if value == 0:
        return "0"
    if 9.95 <= value < 1e4:
        return f"{float(f'{value:.2g}'):.0f}"
    return f"{value:#.2g}" if 0.01 <= value < 1e4 else f"{value:.1e}"


def number(value: float | None) -> str:
    """Return three significant digits, without an exponent for the usual range of timings."""
    if value is None:
        return ""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"


def share(value: float | None) -> str:
    """Return a share of the tolerance: as a percentage up to 1, and as a multiple above 1."""
    if value is None:
        return ""
    if value >= 1e6:
        return f"{value:.0e}×"
    if value >= 100:
        return f"{value:,.0f}×"
    if value > 1:
        return f"{max(value, 1.01):.3g}×"
    return "under 1%" if 0 < value < 0.01 else f"{value:.0%}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(min(seconds, 1e9)), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes > 0 else f"{number(round(seconds, 1))} s"


def shape(dimensions: Sequence[int]) -> str:
    return "×".join("?" if size < 0 else str(size) for size in dimensions[:MAX_DIMENSIONS]) or "scalar"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def op_name(op: str) -> str:
    return op.removeprefix("pd_op.")
