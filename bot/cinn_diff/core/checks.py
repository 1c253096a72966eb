"""A row's ledger: each check ends in one of four outcomes, and no check is dropped."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from .results import Outcome

CheckName = Literal[
    "capture",
    "eager",
    "compiled",
    "results",
    "hidden_floats",
    "windows",
    "second_inputs",
    "small_inputs",
    "branches",
    "speed",
]

# The only reasons for which a check that was not made lets a row pass. docs/verdict.md explains each.
Exemption = Literal["switched_off", "nothing_to_check", "no_eager_model", "no_right_value", "invalid_input"]


@dataclass(frozen=True)
class Check:
    name: CheckName
    outcome: Outcome
    # The exemption of a check that is not applicable. Otherwise a sentence that names the cause and the fix.
    reason: str | None = None


def passed(name: CheckName) -> Check:
    return Check(name, "passed")


def unresolved(name: CheckName, reason: str) -> Check:
    return Check(name, "unresolved", reason)


def not_applicable(name: CheckName, exemption: Exemption) -> Check:
    return Check(name, "not_applicable", exemption)
