"""The plans of an `ops`, `generated`, `calls` or `schedules` model, in batches.

A *batch* is the plans that one job takes at a time, and packs into one program if it can. Shards take the
batches in turn.
"""

from __future__ import annotations

import itertools
import math
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...cases.generator import FUSIONS, fusions_holding
from ...cases.pass_patterns import PATTERNS, pattern_plans
from ...cases.plans import CornerPlan, FusionPlan, GraphPlan, Plan, SweepPlan, in_half
from ...cases.recipes import RECIPES
from ...cases.schedule_plans import SchedulePlan, schedule_plans
from ...cases.schedules import USUAL_REGIMES
from ...formats.config import ModelConfig
from .area_cases import plans_for_areas
from .calls_file import traced_plans

BATCH = 64
# A change to a few ops gets this many times the usual cases. With more, each gets less, down to the usual.
DEEPEST = 4
OPS_AT_FULL_DEPTH = 10
CASES_PER_FUSION = 64


@dataclass
class CaseQueue:
    batches: Iterator[Sequence[Plan]]
    # The number of all the model's cases, and of those in this run. Both are None in a time-limited run.
    total: int | None
    planned: int | None
    # A problem with the model's calls file. If there is one, the row cannot pass.
    problem: str | None = None
    # The labels of the cases whose individual verdicts must be reported.
    watched: frozenset[str] = field(default_factory=frozenset)
    # How many cases of each kind were added for the areas that a change touches.
    added: dict[str, int] = field(default_factory=dict)
    has_schedules: bool = False
    # How many cases only this shard has, because its part of the code diff selected them.
    selected_here: int = 0

    @property
    def max_jobs(self) -> int:
        """Return how many jobs the queue can keep busy: one for each batch."""
        return sys.maxsize if self.planned is None else math.ceil(self.planned / BATCH)


def queue_for(
    model: ModelConfig, path: Path, changed_ops: Sequence[str] | None, areas: Sequence[str] = ()
) -> CaseQueue:
    """Return the queue of a model's cases, with those added for the changed areas."""
    own, problem = traced_plans(model, path) if model.calls else (_drawn(model, changed_ops), None)
    added = plans_for_areas(areas, model.swept_ops(changed_ops), model.seed) if model.ops == "changed" else {}
    # A case that is there already runs once.
    plans = list(dict.fromkeys(itertools.chain(own, *added.values()))) if added else own
    if model.dtype:
        plans = [in_half(plan, model.dtype) for plan in plans]
    return CaseQueue(
        in_batches(plans),
        len(plans),
        len(plans),
        problem,
        added={kind: len(some) for kind, some in added.items()},
        has_schedules=any(isinstance(plan, SchedulePlan) for plan in plans),
    )


def for_minutes(plans: Iterable[Plan], minutes: float) -> Iterator[Sequence[Plan]]:
    """Yield batches until the time is up.

    The clock starts at the first batch, and a started batch finishes.
    """
    end = time.monotonic() + 60 * minutes
    for batch in in_batches(plans):
        yield batch
        if time.monotonic() >= end:
            return


def in_batches(plans: Iterable[Plan]) -> Iterator[Sequence[Plan]]:
    rest = iter(plans)
    return iter(lambda: list(itertools.islice(rest, BATCH)), [])


def graph_plans(seed: int, centres: Sequence[str]) -> Iterator[Plan]:
    """Return an endless series of graph plans. Each graph is built around the next op in `centres`."""
    around: Sequence[str | None] = centres or [None]
    return (GraphPlan(seed, index, around[index % len(around)]) for index in itertools.count())


def _drawn(model: ModelConfig, changed_ops: Sequence[str] | None) -> list[Plan]:
    """Return the plans that a `schedules`, `generated` or `ops` model asks for."""
    if model.schedules:
        return list(
            schedule_plans(USUAL_REGIMES if model.schedules == "all" else model.schedules, model.seed)
        )
    if generated := model.generated:
        seed = model.seed if generated.seed is None else generated.seed
        return list(itertools.islice(graph_plans(seed, generated.ops), generated.count))
    ops = model.swept_ops(changed_ops)
    is_change = model.ops == "changed"
    if not ops:
        return []
    depth = max(1, min(DEEPEST, OPS_AT_FULL_DEPTH * DEEPEST // len(ops))) if is_change else 1
    # The cases are grouped by op, so that a faulty op affects few packs.
    alone: list[Plan] = [
        SweepPlan(op, model.seed, index)
        for op in ops
        for index in range(model.cases_per_op or depth * RECIPES[op].cases)
    ]
    # A config that gives its own count gets that many cases of an op, and no others.
    corners = [] if model.cases_per_op else _corner_plans(ops, model.seed, depth)
    if not is_change and model.ops != "all":
        return [*alone, *corners]
    names = dict.fromkeys(name for op in ops for name in fusions_holding(op)) if is_change else FUSIONS
    indexes = range(model.cases_per_op or CASES_PER_FUSION)
    fused = [FusionPlan(name, model.seed, index) for name in names for index in indexes]
    patterns = [] if model.cases_per_op else _pattern_plans(ops, model.seed)
    graphs = itertools.islice(graph_plans(model.seed, ops), len(alone) // 3 if is_change else 0)
    return [*alone, *fused, *graphs, *corners, *patterns]


def _corner_plans(ops: Sequence[str], seed: int, depth: int) -> list[Plan]:
    """Return the plans of each op's corner cases, `depth` times the usual number."""
    return [CornerPlan(op, seed, index) for op in ops for index in range(depth * RECIPES[op].corner_cases)]


def _pattern_plans(ops: Sequence[str], seed: int) -> list[Plan]:
    """Return the plans of every pattern that contains any of these ops."""
    names = [name for name, pattern in PATTERNS.items() if not pattern.ops.isdisjoint(ops)]
    return [plan for name in names for plan in pattern_plans(name, seed)]
