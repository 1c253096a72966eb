"""Finds out what a change touches: what its text names, and the ops whose compiled code is not the base's."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...cases.recipes import RECIPES
from ...changes.git import Change
from ...core.code.diff import FILE, ProgramDiff, diff_text, join_diffs, summary_of
from ...core.errors import CannotJudge
from ...core.results import BaseDiff, Results
from ...core.rows.coverage import bare_name
from ...formats.config import ModelConfig
from ..cases.op_diff import OnProgress, diff_ops
from ..planning.tasks import Task, cases_task

NO_BASE = (
    "With a base Paddle (`paddle.base`, or --base-python), this would also test every op whose compiled code "
    "changed, and tell new faults from old ones."
)


@dataclass
class Aim:
    # None when nothing is known of a change, as for a release.
    change: Change | None
    diffs: list[ProgramDiff] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def moved_ops(self) -> frozenset[str]:
        return frozenset(op for it in self.diffs if it.code_changed or it.results_changed for op in it.ops)

    def summary(self, shard: tuple[int, int] | None) -> tuple[BaseDiff | None, list[ProgramDiff]]:
        """Each shard compiles all the cases, to know the ops, and reports its share of them."""
        share = self.diffs[shard[0] - 1 :: shard[1]] if shard else self.diffs
        ops = sorted({op for it in self.diffs if it.code_changed for op in it.ops})
        return replace(summary_of(share), ops=ops) if self.diffs else None, share


def aim(
    models: Sequence[ModelConfig],
    root: Path,
    change: Change | None,
    pythons: tuple[str, str | None],
    on_progress: OnProgress,
) -> Aim:
    found, (python, base) = Aim(change), pythons
    follows_change = any(model.ops == "changed" for model in models)
    if not base:
        return Aim(change, notes=[NO_BASE] if follows_change else [])
    # Models that are compiled alike share their cases.
    wanted: dict[object, tuple[Task, dict[str, None]]] = {}
    for model in (model for model in models if model.ops and not isinstance(model.skip, str)):
        task = cases_task(model, root)
        _, ops = wanted.setdefault((task.candidate, task.model.mode, task.model.seed), (task, {}))
        ops |= dict.fromkeys(model.swept_ops(list(RECIPES)))
    for task, ops in wanted.values():
        try:
            found.diffs += diff_ops(task, list(ops), (python, base), on_progress)
        except CannotJudge as problem:
            found.notes.append(f"The compiled code of the ops was not compared with the base's. {problem}")
    if found.diffs and follows_change:
        change = change or Change([], [], {})
        reached = {op for it in found.diffs if it.code_changed for op in it.ops}
        found.change = replace(change, ops=[*change.ops, *sorted(reached.difference(change.ops))])
    return found


def add_diffs(results: Results, summary: BaseDiff | None, diffs: Sequence[ProgramDiff], out: Path) -> None:
    """A full disk costs the file alone."""
    if summary:
        results.base_diff = join_diffs([results.base_diff, summary])
        with suppress(OSError), (out / FILE).open("a", encoding="utf-8", errors="replace") as file:
            file.write(diff_text(diffs))


def add_places(results: Results, change: Change | None) -> None:
    """Gives each fault the places in the change that belong to its op or its pass."""
    for fault in (fault for row in results.models for fault in row.faults if change):
        assert change
        names = (bare_name(fault.op or ""), fault.guilty_pass or "")
        fault.changed_in = list(
            dict.fromkeys(place for name in names for place in change.places.get(name, ()))
        )
