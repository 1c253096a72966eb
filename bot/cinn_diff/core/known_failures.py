"""Matches located faults with the config's known failures."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from .results import Fault


@dataclass(frozen=True)
class KnownFault:
    op: str
    reason: str = ""
    phase: str | None = None
    symptom: str | None = None
    # A run of whole parts of the layer path; wildcards are allowed.
    layer: str | None = None

    def matches(self, fault: Fault) -> bool:
        return (
            self.op == fault.op
            and self.phase in (None, fault.phase)
            and self.symptom in (None, fault.symptom)
            and (self.layer is None or fnmatchcase(f"/{fault.layer or ''}/", f"*/{self.layer.strip('/')}/*"))
        )


def first_match(known: Iterable[KnownFault], fault: Fault) -> KnownFault | None:
    return next((entry for entry in known if entry.matches(fault)), None)
