"""Remembers that the windows of a `noise` row passed, for later runs that give exactly the same results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from pydantic import NonNegativeInt, TypeAdapter

from ...core.arrays import digest_of
from ...core.compare.probe import WholeGraphRuns
from ...core.compare.verdict import gradients_vanish
from ...core.graphs.subgraphs import structure
from .cache_entry import CacheEntry

_SCHEMA = TypeAdapter(tuple[str, NonNegativeInt])


@dataclass(frozen=True)
class CachedProof:
    """The proof for one input set of a call."""

    input_set: int
    # Returns what must be equal for a proof to hold, or None if this call can have no proof.
    identity: Callable[[], object | None]

    def read(self) -> int | None:
        """Return how many windows passed in an earlier run, or None if there is no proof."""
        identity = self.identity()
        return CacheEntry(_SCHEMA, identity, self.input_set).read() if identity else None

    def write(self, windows: int) -> None:
        """Record that this many windows passed, if the call can have a proof."""
        if identity := self.identity():
            CacheEntry(_SCHEMA, identity, self.input_set).write(windows)


def cached_proofs(settings: object, input_sets: Sequence[WholeGraphRuns]) -> list[CachedProof]:
    """Return a proof for each input set. Each proof depends on the results of all the input sets."""

    @cache
    def identity() -> object | None:
        """Return the graph, settings and digests that a proof depends on, or None for no proof."""
        digests = [_digest(runs) for runs in input_sets]
        extractor = input_sets[0].extractor
        return (structure(extractor.graph, extractor.whole()), settings, digests) if all(digests) else None

    return [CachedProof(number, identity) for number in range(len(input_sets))]


def _digest(runs: WholeGraphRuns) -> str | None:
    """Digest one input set with both sides' results. Return None if the results cannot support a proof."""
    whole = runs.extractor.whole()
    baseline = runs.baseline()
    # Equal gradients say nothing about the backward ops when all of the gradients are zero.
    if baseline.failure or gradients_vanish(runs.extractor.gradient_names(whole), baseline):
        return None
    candidate = runs.candidate()
    if candidate.failure or candidate.varied:
        return None
    inputs = (array for value in whole.inputs if (array := runs.runner.read(value)) is not None)
    results = [digest_of(run.tensors.values()) for run in (baseline, candidate)]
    return f"{runs.runner.seed} {digest_of(inputs)} {results}"
