"""Decides a row's status from its *ledger*, which lists its checks and the outcome of each."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from .compare.runs import Failure
from .results import Outcome, Status

CheckName = Literal[
    "capture",
    "eager",
    "eager_gradients",
    "inner_gradients",
    "later_calls",
    "later_graphs",
    "results",
    "random_ops",
    "windows",
    "hidden_floats",
    "second_inputs",
    "small_inputs",
    "branches",
    "later_steps",
    "compiled",
    "speed",
    "cases",
]
# These are parts of other checks, and are listed only when that part could not be made.
PARTS: tuple[CheckName, ...] = (
    "eager_gradients",
    "inner_gradients",
    "later_calls",
    "later_graphs",
    "random_ops",
)
# Every row of a model needs an outcome for each of these.
MODEL_CHECKS: tuple[CheckName, ...] = tuple(
    name for name in get_args(CheckName) if name not in (*PARTS, "cases")
)

# The only reasons for which a check that was not made lets a row pass. docs/verdict.md explains each.
Exemption = Literal["switched_off", "nothing_to_check", "no_eager_model", "no_right_value", "invalid_input"]

# When a check was made several times, its outcome is the one that comes last in this list.
OUTCOMES: tuple[Outcome, ...] = ("not_applicable", "passed", "unresolved", "failed")


@dataclass(frozen=True)
class Check:
    name: CheckName
    outcome: Outcome
    # The exemption of a check that is not applicable. Otherwise a sentence that names the cause and the fix.
    reason: str | None = None
    # The row's status if this check decides. A failed speed gate has none, since the numbers agree.
    status: Status | None = None
    # The check failed, and all of its faults are known failures or allowed as pre-existing.
    expected: bool = False
    failure: Failure | None = None
    # The check is unresolved because the model or the baseline gives no reference, whatever the candidate
    # does.
    by_reference: bool = False


def passed(name: CheckName) -> Check:
    """Return a check with the outcome `passed`, for a row's ledger."""
    return Check(name, "passed", status="pass")


def unresolved(
    name: CheckName, reason: str, failure: Failure | None = None, by_reference: bool = True
) -> Check:
    """Return a check that could not be made, which keeps its row from passing."""
    return Check(name, "unresolved", reason, "error", failure=failure, by_reference=by_reference)


def not_applicable(name: CheckName, exemption: Exemption) -> Check:
    """Return a check that was not made, with the exemption that still lets its row pass."""
    return Check(name, "not_applicable", exemption)


def completed(checks: Sequence[Check], required: Collection[CheckName] = MODEL_CHECKS) -> list[Check]:
    """Return the ledger with each required check that it lacks as unresolved, so that none can be dropped."""
    made = {check.name for check in checks}
    missing = (name for name in required if name not in made)
    return [*checks, *(unresolved(name, f"The check `{name}` was not made.") for name in missing)]


def decide(checks: Sequence[Check]) -> Check:
    """Return the check that gives the row its status: the first of the most severe."""
    deciding = (check for check in checks if check.status)
    return max(deciding, key=severity, default=unresolved("results", "No check was made."))


def severity(check: Check) -> int:
    """Return a rank that is higher for a worse outcome.

    An expected failure lets a row pass, so it ranks below a check that could not be made.
    """
    if check.outcome == "failed":
        return 2 if check.expected else 4
    if check.outcome == "unresolved":
        return 3
    return 1 if check.status == "noise" else 0


def lets_pass(check: Check) -> bool:
    """Return whether the check allows its row to pass: it passed, does not apply, or failed as expected."""
    return check.expected or check.outcome in ("passed", "not_applicable")


def outcomes(entries: Iterable[tuple[str, Outcome]]) -> dict[str, Outcome]:
    """Return a row's `checks` in results.json, from each name and outcome in its ledger."""
    found: dict[str, Outcome] = {}
    for name, outcome in entries:
        found[name] = max(outcome, found.get(name, outcome), key=OUTCOMES.index)
    order = {name: place for place, name in enumerate(get_args(CheckName))}
    return dict(sorted(found.items(), key=lambda entry: order.get(entry[0], len(order))))
