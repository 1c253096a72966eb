"""Decides whether a run is still valid after the config's expected failures have changed.

The expected failures of a config are its known failures and `skip` entries. Adding one does not invalidate an
earlier run.
"""

from __future__ import annotations

from dataclasses import replace

from ...core.faults.accepting import covers
from ...core.faults.known_failures import KnownFault
from ...core.results import SKIPPED, Fault, ModelResult, Results
from ...formats.config import Config, ModelConfig


def differs_in_unused_known_failures(results: Results, config: Config) -> bool:
    """Return whether the run's config differs from `config` only in expected failures that do not matter.

    The run must have measured what `config` measures, and `config` must still list every known failure and
    `skip` that the run relied on.
    """
    if config.measuring_digest not in (results.measuring_digest, results.config_digest):
        return False
    models = {model.name: model for model in config.models}
    return all(_still_expected(row, models.get(row.model or row.name), config) for row in results.models)


def _still_expected(row: ModelResult, model: ModelConfig | None, config: Config) -> bool:
    """Return whether `config` still has every `skip` and known failure that this row relied on."""
    skip = model.skip if model else None
    allowed = set(skip.values()) if isinstance(skip, dict) else {skip}
    unsupported = [entry.reason for entry in row.cases.set_aside] if row.cases else []
    used = {reason.removeprefix(SKIPPED) for reason in unsupported if reason.startswith(SKIPPED)}
    if not used <= allowed or (row.status == "skipped" and (row.message or "") not in allowed):
        return False
    known = [*(entry.fault for entry in (model.known_failure if model else ())), *config.known]
    return not row.known or all(_is_known(fault, row, known) for fault in row.faults)


def _is_known(fault: Fault, row: ModelResult, known: list[KnownFault]) -> bool:
    """Return whether the entries cover the fault. Different entries may cover different cases of it."""
    parts = [replace(fault, case_labels=[label]) for label in fault.case_labels] or [fault]
    return all(any(covers(entry, row, part) for entry in known) for part in parts)
