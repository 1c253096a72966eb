"""An *exploration* is a run of generated graphs, for a number of graphs or of minutes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...cases.plans import GraphPlan
from ...core.errors import CannotJudge
from ...formats.config import Config, ModelConfig
from ...formats.config_file import model_from_keys
from ...formats.known_failure import KnownFailure
from ..planning.case_queue import CaseQueue, for_minutes, graph_plans, in_batches
from ..planning.tasks import Task

NAME = "explore"
# The top-level keys of a suite that also apply to its generated graphs.
SUITE_KEYS = ("device", "deny_ops", "tolerance", "timeout", "env", "baseline_env", "candidate_env")


@dataclass(frozen=True)
class Exploration:
    # Exactly one of `count` and `minutes` is set.
    count: int | None = None
    minutes: float | None = None
    # The labels of earlier graphs to run first.
    again: tuple[str, ...] = ()

    def applied_to(self, task: Task) -> Task:
        """Return the task with the exploration's graphs.

        Known failures apply to all, and are not diagnosed. An entry with `any_fault` describes only its own
        cases, and no fault that another graph could have.
        """
        known = tuple(entry.everywhere() for entry in task.known_failures if not entry.any_fault)
        return replace(task, cases=self._case_queue(task.model), known_failures=known, diagnoses_known=False)

    def _case_queue(self, model: ModelConfig) -> CaseQueue:
        """Return the queue of graphs: those to run again, then new graphs up to the limit."""
        assert model.generated
        if (self.count is None) == (self.minutes is None):
            raise CannotJudge("Give one of --count N and --minutes M.")
        again = list(dict.fromkeys(map(GraphPlan.labelled, self.again)))
        fresh = (plan for plan in graph_plans(model.seed, model.generated.ops) if plan not in again)
        watched = frozenset(plan.label for plan in again)
        if self.minutes is None:
            plans = [*again, *itertools.islice(fresh, self.count)]
            return CaseQueue(in_batches(plans), len(plans), len(plans), watched=watched)
        if not 0 < self.minutes < math.inf:
            raise CannotJudge("--minutes must be a number above 0.")
        return CaseQueue(
            for_minutes(itertools.chain(again, fresh), self.minutes), None, None, watched=watched
        )


def exploring_config(keys: Mapping[str, Any], ops: Sequence[str], known: Sequence[KnownFailure]) -> Config:
    """Return a config with one model of generated graphs, each around one of `ops` if any are given."""
    model = model_from_keys({**keys, "name": NAME, "generated": {"count": 1, "ops": ops}}, NAME)
    # The count or the minutes limit the run, so the search needs no budget of its own.
    return Config.model_construct(models=[model], known_failures=list(known), search_budget=math.inf)


def exploring_under(suite: Config, seed: int) -> Config:
    """Return the config for a nightly exploration, with a suite's settings and known failures."""
    keys = {key: getattr(suite, key) for key in SUITE_KEYS if key in suite.model_fields_set}
    keys |= {"candidate": suite.candidate, "baseline": suite.baseline, "passes": suite.passes, "seed": seed}
    alike = (model for model in suite.models if model.candidate == suite.candidate)
    return exploring_config(
        keys, (), [*suite.known_entries, *(entry for model in alike for entry in model.known_failure)]
    )
