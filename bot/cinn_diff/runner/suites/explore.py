"""Checks generated graphs with no config, for a number of graphs or of minutes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...cases.plans import GraphPlan
from ...core.errors import CannotJudge
from ...core.faults.known_failures import KnownFault
from ...core.results import Results
from ...formats.config_file import model_from_keys
from ..artifacts.output_folder import claim_output
from ..planning.case_supply import CaseSupply, for_minutes, graph_plans, in_batches
from ..planning.tasks import tasks_for
from ..processes.stopping import stop_on_signals
from .run import RunOptions, ShowProgress, measure

NAME = "explore"


@dataclass(frozen=True)
class ExploreOptions:
    candidate: str
    baseline: str = "static"
    passes: tuple[str, ...] = ()
    # With none, it trains if both pipelines can.
    mode: str | None = None
    # Each graph holds one of these.
    ops: tuple[str, ...] = ()
    seed: int = 0
    # Exactly one of the two.
    count: int | None = None
    minutes: float | None = None
    # The labels of earlier graphs to run first.
    again: tuple[str, ...] = ()
    out: Path = RunOptions.out
    python: str | None = None
    base_python: str | None = None
    jobs: int | None = None
    # Faults that are not searched again, wherever they were accepted.
    known: tuple[KnownFault, ...] = ()
    origin: Mapping[str, str] = field(default_factory=dict)
    # Further keys of the model, such as `known_failure` or `timeout`.
    settings: Mapping[str, Any] = field(default_factory=dict)


def explore(options: ExploreOptions, show_progress: ShowProgress) -> Results:
    out = options.out.resolve()
    with claim_output(out), stop_on_signals():
        keys = {key: getattr(options, key) for key in ("candidate", "baseline", "passes", "mode", "seed")}
        generated = {"count": 1, "ops": options.ops}
        model = model_from_keys({**options.settings, **keys, "name": NAME, "generated": generated}, NAME)
        assert model.generated
        (task,) = tasks_for(model, Path.cwd())
        # A graph is none of the rows, cases and places in which a fault was accepted.
        unscoped = (
            replace(it, rows=frozenset(), cases=frozenset(), layer=None, places=None, max_error=None)
            for it in options.known
        )
        supply = _supply(options, model.generated.ops)
        task = replace(task, cases=supply, known_failures=tuple(unscoped), diagnoses_known=False)
        results = Results([], selected=[NAME], origin=dict(options.origin))
        run = RunOptions(out=out, python=options.python, base_python=options.base_python, jobs=options.jobs)
        # The count or the minutes are the budget.
        measure([task], results, run, math.inf, show_progress)
    return results


def _supply(options: ExploreOptions, centres: list[str]) -> CaseSupply:
    if (options.count is None) == (options.minutes is None):
        raise CannotJudge("Give one of --count N and --minutes M.")
    again = list(dict.fromkeys(map(GraphPlan.labelled, options.again)))
    fresh = (plan for plan in graph_plans(options.seed, centres) if plan not in again)
    watched = frozenset(plan.label for plan in again)
    if options.minutes is None:
        plans = [*again, *itertools.islice(fresh, options.count)]
        return CaseSupply(in_batches(plans), len(plans), len(plans), watched=watched)
    if not 0 < options.minutes < math.inf:
        raise CannotJudge("--minutes must be a number above 0.")
    return CaseSupply(
        for_minutes(itertools.chain(again, fresh), options.minutes), None, None, watched=watched
    )
