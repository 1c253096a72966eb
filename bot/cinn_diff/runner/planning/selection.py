"""Chooses the models, and the rows or the cases of them, that `--models` names."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from ...core.errors import CannotJudge
from ...core.names import did_you_mean, name_matches
from ...formats.config import Config, ModelConfig
from .tasks import Task


@dataclass
class Selection:
    whole: set[str] = field(default_factory=set)
    # For each pattern that names part of a model: the models that it may be in.
    parts: dict[str, list[ModelConfig]] = field(default_factory=dict)

    def holds(self, model: ModelConfig) -> bool:
        """Return whether the model is chosen, as a whole or in part."""
        return model.name in self.whole or bool(self.patterns(model))

    def patterns(self, model: ModelConfig) -> list[str]:
        """Return the patterns of the model's chosen rows or cases, or none if the whole model is chosen."""
        if model.name in self.whole:
            return []
        found = [
            pattern
            for pattern, models in self.parts.items()
            if any(other.name == model.name for other in models)
        ]
        return [_inside(model, pattern) for pattern in found] if model.source_kind.is_cases else found

    def of_rows(self, tasks: Sequence[Task]) -> list[Task]:
        """Return the tasks that have a chosen row, case or test."""
        chosen = []
        for task in tasks:
            patterns = self.patterns(task.model) or ["*"]
            if task.source.is_cases or _has_row(task, patterns):
                chosen.append(task)
            elif _may_have_test(task, patterns):
                chosen.append(replace(task, chosen_tests=tuple(patterns)))
        return chosen

    def require_each_used(
        self, config: Config, tasks_of: Callable[[ModelConfig, list[str]], list[Task]]
    ) -> None:
        """Raise CannotJudge if a pattern of `--models` matches nothing."""
        for pattern, models in self.parts.items():
            tasks = [task for model in models for task in tasks_of(model, [_inside(model, pattern)])]
            if any(
                task.cases or _has_row(task, [pattern]) or _may_have_test(task, [pattern]) for task in tasks
            ):
                continue
            if tasks:
                raise CannotJudge(
                    f"--models: no row is named {pattern!r}. Use a row's name, such as {tasks[0].rows[0]!r}."
                )
            names = [model.name for model in config.models]
            hint = did_you_mean(pattern, names, repr) or f"Its first model is {names[0]!r}."
            raise CannotJudge(
                f"--models: the config has no model{', op or case' * bool(models)} named {pattern!r}. {hint}"
            )


def choose(config: Config, wanted: Sequence[str]) -> Selection:
    """Return what the patterns of `--models` select. With no patterns, select every model."""
    names = {model.name: model for model in config.models}
    chosen = Selection(set() if wanted else set(names))
    for entry in wanted:
        listed = [name.strip() for name in entry.split(",") if name.strip()]
        for pattern in listed if listed and entry not in names else [entry]:
            if (
                found := [pattern]
                if pattern in names
                else [name for name in names if name_matches(name, pattern)]
            ):
                chosen.whole.update(found)
            elif model := names.get(pattern.partition("[")[0]):
                chosen.parts[pattern] = [model]
            else:
                chosen.parts[pattern] = [model for model in config.models if model.source_kind.is_cases]
    return chosen


def _inside(model: ModelConfig, pattern: str) -> str:
    """Remove the model's name from a pattern: `sweep[lerp]` becomes `lerp` for the model `sweep`."""
    return pattern[len(model.name) + 1 : -1] if pattern.startswith(f"{model.name}[") else pattern


def _has_row(task: Task, patterns: Sequence[str]) -> bool:
    """Return whether any pattern matches the name of one of the task's rows."""
    return any(name_matches(row, pattern) for row in task.rows for pattern in patterns)


def _may_have_test(task: Task, patterns: Sequence[str]) -> bool:
    """Return whether a pattern can match a test of a unittest file, given the prefix of the tests' rows."""
    prefix = task.test_prefix or ""
    starts = (pattern[:end] for pattern in patterns for end in range(1, len(pattern)))
    return bool(prefix) and any(name_matches(prefix, start) for start in starts)
