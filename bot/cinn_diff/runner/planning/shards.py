"""Splits a suite into balanced shards, and joins their results again."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from ...core.code.diff import join_diffs
from ...core.errors import CannotJudge
from ...core.results import Environment, ModelResult, Results
from ...core.rows.case_row import join_shards
from ...core.rows.coverage import areas_of, changed_ops_of, join_coverage, named_change_of
from ...formats.config import Config, ModelConfig


def parse_shard(text: str) -> tuple[int, int]:
    """Return the shard's number and the shard count from `K/N`, or raise CannotJudge."""
    found = re.fullmatch(r"(\d{1,4})/(\d{1,4})", text.strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise CannotJudge(f"{text!r} is not a shard. Write K/N with K from 1 to N, such as 2/4.")
    return int(found[1]), int(found[2])


def shard_of(models: Sequence[ModelConfig], number: int, count: int) -> list[ModelConfig]:
    """Return the models of shard `number` out of `count`.

    The slowest remaining model goes to the shard with the least work. Only the config is used, so every
    runner gets the same split. A model that is made of cases is in every shard, and each shard runs a part of
    its cases.
    """
    loads = [0.0] * count
    chosen = {model.name for model in models if model.source_kind.is_cases}
    whole = [model for model in models if model.name not in chosen]
    for model in sorted(whole, key=lambda model: -model.expected_seconds):
        lightest = loads.index(min(loads))
        loads[lightest] += model.expected_seconds
        if lightest == number - 1:
            chosen.add(model.name)
    return [model for model in models if model.name in chosen]


def merge_results(shards: Sequence[Results], config: Config | None) -> Results:
    """Join the results of shards into one run. A model whose shard gave no results becomes `missing`."""
    _require_one_run(shards, config)
    first = shards[0] if shards else Results([], config_digest=config.digest if config else None)
    configured = {model.name: model for model in config.models} if config else {}
    selected = list(dict.fromkeys(name for shard in shards for name in shard.selected)) or [
        model.name
        for model in (config.models_to_run(changed_ops_of(first), areas_of(first)) if config else ())
    ]
    rows = [row for shard in shards for row in shard.models if not row.cases]
    shares = [row for shard in shards for row in shard.models if row.cases]
    for name in dict.fromkeys(row.name for row in shares):
        rows.append(join_shards([row for row in shares if row.name == name]))
    present = {row.model or row.name for row in rows}
    for name in selected:
        if name not in present:
            names = configured[name].row_names() if name in configured else None
            message = "The shard that ran this model gave no results. See its log, and run it again."
            rows += [ModelResult(row, "missing", name, message=message) for row in names or [name]]
    rows += _lost_code_diffs(shards, rows)
    order = {name: place for place, name in enumerate(selected)}
    environments = [shard.environment for shard in shards if shard.environment.paddle]
    return replace(
        first,
        models=sorted(rows, key=lambda row: order.get(row.model or row.name, len(order))),
        environment=max(environments, key=lambda found: found.device == "gpu", default=first.environment),
        base_environment=next((shard.base_environment for shard in shards if shard.base_environment), None),
        partial=any(
            shard.overrides or (shard.partial and not (shard.shard and shard.selected)) for shard in shards
        ),
        shard=None,
        selected=selected,
        notes=list(dict.fromkeys(note for shard in shards for note in shard.notes)),
        seconds=max((shard.seconds for shard in shards), default=0.0),
        base_diff=join_diffs(shard.base_diff for shard in shards),
        coverage=join_coverage(shard.coverage for shard in shards),
    )


def _lost_code_diffs(shards: Sequence[Results], rows: Sequence[ModelResult]) -> list[ModelResult]:
    """Return a `missing` row for each lost shard whose loss no other row shows.

    Each shard compares its own ops with the base's, so a lost shard leaves a gap even if it had no model.
    """
    splits = [parse_shard(shard.shard) for shard in shards if shard.shard]
    follows_change = any(shard.base_diff and changed_ops_of(shard) is not None for shard in shards)
    if not (splits and follows_change) or any(row.status == "missing" for row in rows):
        return []
    count = splits[0][1]
    message = (
        "This shard gave no results, so its ops were not compared with the base's. "
        "See its log, and run it again."
    )
    lost = (number for number in range(1, count + 1) if (number, count) not in splits)
    return [ModelResult(f"shard {number}/{count}", "missing", message=message) for number in lost]


def _builds(environments: Iterable[Environment | None]) -> set[tuple[str | None, ...]]:
    """Return the identity of each distinct Paddle build. A shard that ran no Paddle adds none."""
    return {
        (found.paddle, found.commit, found.content_digest) for found in environments if found and found.paddle
    }


def _require_one_run(shards: Sequence[Results], config: Config | None) -> None:
    """Raise CannotJudge if the shards come from different runs, or if a row appears twice."""
    digests = {shard.config_digest for shard in shards} | ({config.digest} if config else set())
    agreement: dict[str, Collection[object]] = {
        "configs": digests,
        "Paddle builds": _builds(shard.environment for shard in shards),
        "builds of the base's Paddle": _builds(shard.base_environment for shard in shards),
        "options": {tuple(sorted(shard.overrides.items())) for shard in shards},
        "model or calls files": {tuple(sorted(shard.file_digests.items())) for shard in shards},
        "changes": set(map(named_change_of, shards)),
        "origins": {tuple(sorted(shard.origin.items())) for shard in shards},
    }
    for what, values in agreement.items():
        if len(values) > 1:
            raise CannotJudge(f"These shards come from different {what}. Merge the shards of one run.")
    seen: set[tuple[str, str | None]] = set()
    ways = len({(shard.shard or "").partition("/")[2] for shard in shards})
    for label, row in ((shard.shard, row) for shard in shards for row in shard.models):
        # Shards of one split hold different cases of a row.
        if (key := (row.name, label if row.cases and ways == 1 else None)) in seen:
            raise CannotJudge(f"Two shards hold a row named {row.name!r}. Give each shard once.")
        seen.add(key)
