"""The values of the `ops`, `generated` and `schedules` keys."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from ..cases.recipes import RECIPES
from ..cases.schedules import REGIMES, USUAL_REGIMES
from ..core.names import did_you_mean
from ..core.rows.coverage import bare_name
from .section import Section
from .settings import separated

MAX_CASES = 1_000_000


def _with_recipes(value: Any) -> Any:
    """Return the op names in a value, normalised. Raise ValueError for an op that has no recipe."""
    written = separated(value)
    if not isinstance(written, list) or not all(isinstance(name, str) for name in written):
        raise ValueError("write a list of op names, such as [p_norm, lerp].")
    names = list(dict.fromkeys(bare_name(name.lower()) for name in written))
    for name in names:
        if name not in RECIPES:
            hint = did_you_mean(name, RECIPES) or "See docs/sweep.md."
            raise ValueError(f"the sweep has no recipe for an op named {name[:60]!r}. {hint}")
    return names


def _swept(value: Any) -> Any:
    """Return the value of `ops` as `all`, `changed` or a list of op names."""
    # `all` is also the name of an op, so `[all]` means a list with only that op.
    if isinstance(value, str) and value.strip().lower() in ("all", "changed"):
        return value.strip().lower()
    if not (names := _with_recipes(value)):
        raise ValueError("write `all`, `changed`, or a list of op names, such as [p_norm, lerp].")
    return names


def _regimes(value: Any) -> Any:
    """Return the value of `schedules` as `all` or a list of regime names."""
    written = separated(value)
    if not written or not isinstance(written, list) or not all(isinstance(name, str) for name in written):
        raise ValueError("write `all`, or a list of regimes, such as [warp-reduce, grid-reduce].")
    names = [name.strip().lower().replace("_", "-") for name in written]
    if names == ["all"]:
        return "all"
    for name in names:
        if name not in (*REGIMES, "all"):
            hint = did_you_mean(name, REGIMES) or "See docs/cinn.md."
            raise ValueError(f"there is no regime named {name[:60]!r}. {hint}")
    regimes = (regime for name in names for regime in (USUAL_REGIMES if name == "all" else [name]))
    return list(dict.fromkeys(regimes))


class Generated(Section):
    """Seeded graphs of 2 to 12 ops. A plain number is the count."""

    count: Annotated[int, Field(ge=1, le=MAX_CASES)] = 200
    seed: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    """By default, the model's own seed."""
    ops: Annotated[list[str], BeforeValidator(_with_recipes, json_schema_input_type=list[str] | str)] = []
    """Each graph then holds one of these ops."""


SweptOps = Annotated[
    Literal["all", "changed"] | list[str], BeforeValidator(_swept, json_schema_input_type=list[str] | str)
]
Schedules = Annotated[
    Literal["all"] | list[str], BeforeValidator(_regimes, json_schema_input_type=list[str] | str)
]
GeneratedGraphs = Annotated[
    Generated,
    BeforeValidator(
        lambda value: {"count": value} if isinstance(value, str | int) else value,
        json_schema_input_type=Generated | int,
    ),
]
