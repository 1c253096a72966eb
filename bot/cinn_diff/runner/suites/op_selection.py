"""Selects the ops that `ops: changed` tests: those that the change names, and those that the code diff finds.

Each op is compared with the base's once in a run, by the one shard that it belongs to. That shard then
tests it, so no two shards have to agree on what they found.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...cases.recipes import RECIPES
from ...changes.git import Change
from ...core.code.diff import ProgramDiff, ops_to_test
from ...core.errors import CannotJudge
from ...core.results import Fault, ModelResult
from ...core.rows.coverage import bare_name
from ...formats.config import ModelConfig
from ..cases.code_diff import OnProgress, diff_ops
from ..planning.tasks import OpSelection, Task, cases_task

NO_BASE = (
    "With a base Paddle (`paddle.base`, or --base-python), this would also test every op whose compiled code "
    "changed, and separate new faults from pre-existing failures."
)


@dataclass(frozen=True)
class OpDiff:
    """The result of comparing this shard's ops with the base's."""

    selection: OpSelection
    diffs: Sequence[ProgramDiff] = ()
    notes: Sequence[str] = ()

    @property
    def changed_ops(self) -> frozenset[str]:
        """Return the ops whose compiled code or results differ from the base's."""
        return frozenset(
            op for diff in self.diffs if diff.code_changed or diff.results_changed for op in diff.ops
        )


def select_ops(
    models: Sequence[ModelConfig],
    root: Path,
    change: Change | None,
    shard: tuple[int, int] | None,
    pythons: tuple[str, str | None],
    on_progress: OnProgress,
) -> OpDiff:
    """Compare this shard's ops with the base's, and return the diffs and the ops to test."""
    python, base = pythons
    named = OpSelection(tuple(change.ops), tuple(change.areas)) if change else OpSelection()
    models = [model for model in models if model.ops and not isinstance(model.skip, str)]
    follows_change = any(model.ops == "changed" for model in models)
    if not base:
        return OpDiff(named, notes=[NO_BASE] if follows_change else [])
    number, count = shard or (1, 1)
    diffs: list[ProgramDiff] = []
    suspects: set[str] = set()
    problems = []
    for task, ops in _ops_by_pipeline(models, root):
        if not (own := ops[number - 1 :: count]):
            continue
        try:
            compared, uncompared = diff_ops(task, own, (python, base), on_progress)
        except CannotJudge as problem:
            problems.append(f"The compiled code of the ops was not compared with the base's. {problem}")
            continue
        diffs += compared
        suspects |= uncompared | ops_to_test(compared)
    if not follows_change:
        return OpDiff(named, diffs, problems)
    found = tuple(sorted(suspects.difference(named.named or ())))
    return OpDiff(OpSelection(named.named or (), named.areas, found, next(iter(problems), None)), diffs)


def with_changed_places(row: ModelResult, change: Change) -> ModelResult:
    """Give each fault the places in the change that belong to its op or its pass."""

    def places_of(fault: Fault) -> list[str]:
        """Return the changed places that belong to the fault's op or failing pass."""
        names = (bare_name(fault.op or ""), fault.guilty_pass or "")
        return list(dict.fromkeys(place for name in names for place in change.places.get(name, ())))

    return row.with_faults([replace(fault, changed_in=places_of(fault)) for fault in row.faults])


def _ops_by_pipeline(models: Sequence[ModelConfig], root: Path) -> list[tuple[Task, list[str]]]:
    """Return one task with its ops for each group of models that are compiled in the same way."""
    groups: dict[object, tuple[Task, dict[str, None]]] = {}
    for model in models:
        task = cases_task(model, root)
        _, ops = groups.setdefault((task.candidate, task.model.mode, task.model.seed), (task, {}))
        ops |= dict.fromkeys(model.swept_ops(list(RECIPES)))
    return [(task, list(ops)) for task, ops in groups.values()]
