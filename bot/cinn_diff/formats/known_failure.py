"""One entry of `known_failure` or `known_failures`, as it is written."""

from __future__ import annotations

from dataclasses import asdict
from typing import Annotated, Any

import yaml
from pydantic import AfterValidator, BeforeValidator, PositiveInt

from ..core.faults.known_failures import KnownFault
from ..core.results import Phase, Symptom
from .section import Section
from .sources import Word

PREFIX = "pd_op."


def one_or_many(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


OpName = Annotated[Word, AfterValidator(lambda op: op if "." in op else PREFIX + op)]
OneOrMany = BeforeValidator(one_or_many, json_schema_input_type=list[str] | str)


class KnownFailure(Section):
    op: OpName
    """With or without the `pd_op.` prefix."""
    reason: str = ""
    phase: Phase | None = None
    symptom: Symptom | None = None
    layer: str | None = None
    slice: Annotated[list[OpName], OneOrMany] = []
    """The ops of the smallest failing slice, in order."""
    message: str | None = None
    """Words of a crash's message."""
    places: PositiveInt | None = None
    """The most places of one model at which it is excused."""
    rows: Annotated[list[str], OneOrMany] = []
    """Only in the rows of these names."""
    cases: Annotated[list[str], OneOrMany] = []
    """Only in the cases with these labels."""

    @property
    def fault(self) -> KnownFault:
        scope = {"rows": frozenset(self.rows), "cases": frozenset(self.cases)}
        keys: dict[str, Any] = {**dict(self), **scope, "slice": tuple(self.slice)}
        return KnownFault(**keys)


def entry_text(entry: KnownFault) -> str:
    """As an item of a YAML list. Each row has a line of its own, so that a change to it is a small diff."""
    keys = {key: value for key, value in asdict(entry).items() if value}
    keys["op"] = keys["op"].removeprefix(PREFIX)
    if entry.slice:
        keys["slice"] = [op.removeprefix(PREFIX) for op in entry.slice]
    rows, cases = sorted(keys.pop("rows", ())), sorted(keys.pop("cases", ()))
    parts = ((key, value, None if isinstance(value, list) else False) for key, value in keys.items())
    text = "".join(
        yaml.safe_dump({key: value}, default_flow_style=style, width=100, allow_unicode=True)
        for key, value, style in (*parts, ("rows", rows, False), ("cases", cases, None))
        if value
    )
    return "- " + text.rstrip("\n").replace("\n", "\n  ") + "\n"
