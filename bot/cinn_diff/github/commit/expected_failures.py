"""Known failures and `skip` are a config's *excuses*. Adding one leaves an earlier run as good as it was."""

from __future__ import annotations

from dataclasses import replace

from ...core.faults.accepting import covers
from ...core.faults.known_failures import KnownFault
from ...core.results import SKIPPED, Fault, ModelResult, Results
from ...formats.config import Config, ModelConfig


def differs_in_unused_known_failures(results: Results, config: Config) -> bool:
    """The run measured what `config` measures, and relied on no excuse that `config` lacks."""
    if config.measuring_digest not in (results.measuring_digest, results.config_digest):
        return False
    models = {model.name: model for model in config.models}
    return all(_still_expected(row, models.get(row.model or row.name), config) for row in results.models)


def _still_expected(row: ModelResult, model: ModelConfig | None, config: Config) -> bool:
    skip = model.skip if model else None
    allowed = set(skip.values()) if isinstance(skip, dict) else {skip}
    set_aside = [one.reason for one in row.cases.set_aside] if row.cases else []
    used = {reason.removeprefix(SKIPPED) for reason in set_aside if reason.startswith(SKIPPED)}
    if not used <= allowed or (row.status == "skipped" and (row.message or "") not in allowed):
        return False
    known = [*(entry.fault for entry in (model.known_failure if model else ())), *config.known]
    return not row.known or all(_is_known(fault, row, known) for fault in row.faults)


def _is_known(fault: Fault, row: ModelResult, known: list[KnownFault]) -> bool:
    """Several entries may share a fault's cases between them."""
    parts = [replace(fault, case_labels=[label]) for label in fault.case_labels] or [fault]
    return all(any(covers(entry, row, part) for entry in known) for part in parts)
