"""The fifth stage: classifies each fault as new, known or pre-existing, and finds the fixed faults."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...core.faults.key import key_of
from ...core.results import Fault
from ...core.rows.model_row import RowSpec, distinct_faults
from ...core.search.locate import Located
from ..planning.case_program import in_cases
from ..planning.search_budget import SearchBudget
from .compare import GraphChecks
from .reduce import reduce
from .validate import Checked


@dataclass(frozen=True)
class ClassifiedFault:
    """A classified fault, with the first check that showed it."""

    checked: Checked
    located: Located


@dataclass(frozen=True)
class Classification:
    findings: Sequence[ClassifiedFault]
    # The faults that only the base's Paddle has.
    fixed: Sequence[Fault]

    @property
    def faults(self) -> list[Fault]:
        return [finding.located.fault for finding in self.findings]


def classify(
    spec: RowSpec, checks: Sequence[Checked], on_base: Sequence[Checked], budget: SearchBudget
) -> Classification:
    """Return a row's distinct faults, and the base's faults that the change has fixed."""
    findings = _findings(spec, checks)
    if not _may_have_fixed_some(checks, on_base):
        return Classification(findings, [])
    here = {key_of(finding.located.fault)[:2] for finding in findings}
    base_faults = Classification(_findings(spec, reduce([GraphChecks(on_base, [])], [], budget)), []).faults
    return Classification(
        findings, [fault for fault in base_faults if fault.op and key_of(fault)[:2] not in here]
    )


def _findings(spec: RowSpec, checks: Sequence[Checked]) -> list[ClassifiedFault]:
    """Return each distinct fault of the checks, with its cases if the task runs cases."""
    findings = []
    for checked, located in distinct_faults(checks, spec):
        if program := checked.replay.task.program:
            located = replace(located, fault=in_cases(located.fault, program))
        findings.append(ClassifiedFault(checked, located))
    return findings


def _may_have_fixed_some(checks: Sequence[Checked], on_base: Sequence[Checked]) -> bool:
    """Return whether a fault may have been fixed.

    That needs a row that was checked completely, and a failure on the base that differs from the results
    here.
    """
    if not checks or not all(checked.agrees or checked.findings.rest_passes for checked in checks):
        return False
    digests = {checked.comparison.digest for checked in checks} - {None}
    return any(checked.is_wrong and checked.comparison.digest not in digests for checked in on_base)
