"""Measures how much of the compiler a run exercised.

An op is *exercised* when it was in a graph whose results were compared. Coverage asks this of the ops that
have a decomposition rule in the Paddle under test, and of the ops that the change under test touches.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from ..graphs.subgraphs import Extractor
from ..results import ChangedOp, Coverage, Results, RuleCoverage, ScheduleCoverage
from .model_row import CallResult

# Ops that carry constants, inputs and outputs. Nearly every pattern mentions them, and none is about them.
PLUMBING = frozenset({"data", "feed", "fetch", "full", "full_int_array", "shadow_feed"})


def bare_name(op: str) -> str:
    """Return the name that an op shares with its gradients and in-place form.

    For example, `pd_op.relu_grad_` gives `relu`.
    """
    return re.sub(r"((_double|_triple)?_grad)*$", "", op.rpartition(".")[2].rstrip("_"))


def exercised_ops(extractor: Extractor, result: CallResult) -> set[str]:
    """Return the bare names of the ops that a call compared.

    Dead ops do not count. Random ops do not either, because their recorded draws were fed in their place.
    """
    names = [located.fault.op for located in result.findings.located if located.fault.op]
    if result.comparison.tensors and (result.agrees or result.is_wrong):
        live = (extractor.graph.ops[index] for index in extractor.cut(extractor.nodes).ops)
        names += [name for op in live if not op.draws for name in (op.name, *op.nested)]
    return set(map(bare_name, names))


def coverage_of(
    exercised: Collection[str],
    with_rules: Collection[str] | None,
    changed: Sequence[str] | None,
    areas: Sequence[str] | None = None,
    schedules: ScheduleCoverage | None = None,
    added: Mapping[str, int] | None = None,
    found: Collection[str] = (),
) -> Coverage:
    """Return the coverage of a run. An argument that is None is unknown, and is None in the result too.

    All ops are given by bare name. `found` are the ops in `changed` that only the code diff found.
    """
    rules = None
    if with_rules is not None:
        rules = _rule_coverage(len(with_rules), {op for op in with_rules if op not in exercised})
    return Coverage(
        rules,
        None if changed is None else [ChangedOp(op, op in exercised, op not in found) for op in changed],
        None if areas is None else list(areas),
        schedules,
        dict(added or {}),
    )


def join_coverage(parts: Iterable[Coverage | None]) -> Coverage | None:
    """Return the joint coverage of several parts of one run."""
    given = [part for part in parts if part]
    rules = [part.rules for part in given if part.rules]
    changed = [part.changed for part in given if part.changed is not None]
    covered = {entry.op for entries in changed for entry in entries if entry.covered}
    every = {entry.op: entry for entries in changed for entry in entries}.values()
    if not given:
        return None
    return Coverage(
        _rule_coverage(rules[0].total, set.intersection(*(set(rule.missing) for rule in rules)))
        if rules
        else None,
        [replace(entry, covered=entry.op in covered) for entry in every] if changed else None,
        next((part.areas for part in given if part.areas is not None), None),
        _joined_schedules([part.schedules for part in given if part.schedules]),
        # Each part counts the added cases of the whole run, except a part that got none of them.
        next((part.added for part in given if part.added), {}),
    )


def changed_ops_of(results: Results) -> list[str] | None:
    """Return the ops that the change touches according to the run, or None if it was given no change."""
    changed = results.coverage.changed if results.coverage else None
    return None if changed is None else [entry.op for entry in changed]


def named_change_of(results: Results) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the ops and areas that the change's text touches. All the shards of a run share those."""
    coverage = results.coverage or Coverage()
    return tuple(entry.op for entry in coverage.changed or () if entry.named), tuple(coverage.areas or ())


def areas_of(results: Results) -> list[str] | None:
    """Return the areas of the compiler that the change touches, or None if the run was given no change."""
    return results.coverage.areas if results.coverage else None


def _joined_schedules(parts: Sequence[ScheduleCoverage]) -> ScheduleCoverage | None:
    """Join the schedule coverage of several parts. A regime is missing only if every part misses it."""
    if not parts:
        return None
    missing = [name for name in parts[0].missing if all(name in part.missing for part in parts)]
    return ScheduleCoverage(parts[0].total, parts[0].total - len(missing), missing)


def _rule_coverage(total: int, missing: Collection[str]) -> RuleCoverage:
    """Return the coverage of `total` ops with a decomposition rule, given those not exercised."""
    return RuleCoverage(total, total - len(missing), sorted(missing))
