"""One or more built cases make a *program*, which goes through the stages as any model does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...cases.case import BuiltCase
from ...cases.plans import Plan, names_of
from ...cases.printing import case_lines
from ...core.results import Fault


@dataclass(frozen=True, eq=False)
class Entry:
    plan: Plan
    built: BuiltCase

    @property
    def label(self) -> str:
        return self.plan.label

    @property
    def names(self) -> tuple[str, ...]:
        """Return the names by which the config can refer to this case, label first."""
        return names_of(self.plan)

    @property
    def size(self) -> tuple[int, int]:
        """Return the case's size for sorting, which orders cases in the same way as `case_size`."""
        case = self.built.case
        return len(case.inputs) + len(case.steps), case.elements

    def first_steps(self, count: int) -> Entry:
        """Return the entry with its case cut to the first `count` steps."""
        return replace(self, built=replace(self.built, case=self.built.case.first_steps(count)))


def label_of(entries: Sequence[Entry]) -> str:
    """Return the first case's label, with the size of the pack if there are several cases."""
    return entries[0].label + (f" in a pack of {len(entries)}" if entries[1:] else "")


def in_cases(fault: Fault, entries: Sequence[Entry]) -> Fault:
    """Return the fault with the cases that show it. In a row of cases, a fault counts once for a program."""
    return replace(
        fault,
        occurrences=1,
        layer=None,
        source=None,
        case=[line for entry in entries for line in case_lines(entry.built.case, fault.second_set)],
        case_label=label_of(entries),
        case_labels=[entry.label for entry in entries],
        case_elements=sum(entry.built.case.elements for entry in entries),
        in_a_pack=len(entries) > 1,
    )
