"""Chooses the models, and the rows of them, that `--models` names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...core.errors import CannotJudge
from ...core.names import did_you_mean, name_matches
from ...formats.config import Config
from .tasks import Task


def choose_models(config: Config, wanted: Sequence[str]) -> dict[str, list[str]]:
    """For each chosen model, the patterns of its chosen rows; none when they are all chosen."""
    names = dict.fromkeys(model.name for model in config.models)
    whole: set[str] = set() if wanted else set(names)
    chosen: dict[str, list[str]] = {}
    for entry in wanted:
        listed = [name.strip() for name in entry.split(",") if name.strip()]
        for pattern in listed if listed and entry not in names else [entry]:
            model = pattern.partition("[")[0]
            if found := [pattern] if pattern in names else [it for it in names if name_matches(it, pattern)]:
                whole.update(found)
            elif model in names:
                chosen.setdefault(model, []).append(pattern)
            else:
                hint = did_you_mean(pattern, names, repr) or f"Its first is {config.models[0].name!r}."
                raise CannotJudge(f"--models: the config has no model named {pattern!r}. {hint}")
    return chosen | {name: [] for name in whole}


def choose_tasks(tasks: Sequence[Task], chosen: Mapping[str, Sequence[str]]) -> list[Task]:
    unused = {(task.model.name, pattern): task for task in tasks for pattern in chosen[task.model.name]}
    found = []
    for task in tasks:
        patterns = chosen[task.model.name]
        matching = [it for it in patterns if any(name_matches(row, it) for row in task.rows)]
        if matching or not patterns:
            found.append(task)
        for pattern in matching:
            unused.pop((task.model.name, pattern), None)
    for (_, pattern), task in unused.items():
        raise CannotJudge(f"--models: no row is named {pattern!r}. One that exists is {task.rows[0]!r}.")
    return found
