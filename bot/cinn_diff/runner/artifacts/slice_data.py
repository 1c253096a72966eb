"""Saves a failing subgraph with its data, and the other places at which its fault occurred.

A fix may work for only one shape or one attribute. So a reproducer keeps each different program that failed.
"""

from __future__ import annotations

import hashlib
import itertools
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ...core.compare.probe import Prober
from ...core.compare.runs import Failure
from ...core.graphs.subgraphs import structure
from ...core.search.locate import Located
from ...core.search.patterns import match_pattern
from ...wire.capture_files import GRAPH, PROGRAM, TENSORS, Call, write_call
from ...wire.tensors import append_tensor
from ..processes.subgraph_runner import WorkerSubgraphRunner
from .reproduce import OTHER_PLACES, Reproduction

# Each place costs a copy of its graph and its inputs.
MAX_OTHER_PLACES = 16


def write_subgraph(runner: WorkerSubgraphRunner, reproduction: Reproduction, data: Path) -> bool:
    """Write the failing subgraph into the folder `data`.

    Return False if the baseline cannot give its inputs.
    """
    inputs = runner.extractor.cut(reproduction.nodes).inputs
    sets = [input_set.feeds(inputs) for input_set in (runner.first_set, runner) if input_set]
    usable = [feeds for feeds in sets if not isinstance(feeds, Failure)]
    if len(usable) < len(sets):
        return False
    data.mkdir(parents=True, exist_ok=True)
    for name in (PROGRAM, GRAPH):
        shutil.copyfile(runner.call.folder / name, data / name)
    copies = {
        at: append_tensor(data / TENSORS, at.read())
        for at in dict.fromkeys(at for feeds in usable for at in feeds.values())
    }
    first, *second = (
        Call(data, {value: copies[at] for value, at in feeds.items()}, {}, runner.call.training, runner.seed)
        for feeds in usable
    )
    write_call(replace(first, second=second[0] if second else None, branch=runner.call.branch))
    reproduction.write(data)
    return True


class SavedPlaces:
    """Saves the other places at which a fault occurs into the data of its reproducer."""

    def __init__(self, data: Path, runner: WorkerSubgraphRunner, first: Reproduction) -> None:
        self._folder = data / OTHER_PLACES
        self._seen = {_program_name(runner, first)}

    def add(self, runner: WorkerSubgraphRunner, reproduction: Reproduction, located: Located) -> None:
        """Save the failing subgraph, and other failing subgraphs with the same ops.

        Skip those already saved.
        """
        prober = Prober(runner, runner.extractor, reproduction.candidate, reproduction.rules)
        for nodes in itertools.chain([reproduction.nodes], _other_occurrences(runner, located)):
            place = replace(reproduction, nodes=nodes)
            name = _program_name(runner, place)
            if name in self._seen or len(list(self._folder.glob("*"))) >= MAX_OTHER_PLACES:
                continue
            if nodes == reproduction.nodes or prober.probe(nodes).outcome == "bad":
                self._seen.add(name)
                write_subgraph(runner, place, self._folder / name)


def _other_occurrences(runner: WorkerSubgraphRunner, located: Located) -> Iterator[tuple[int, ...]]:
    """Yield the other subgraphs with the same ops, if the search found the fault more than once."""
    if located.culprit is not None and located.fault.occurrences > 1:
        for node in runner.extractor.nodes:
            if matched := match_pattern(runner.extractor, located.nodes, located.culprit, node):
                yield matched


def _program_name(runner: WorkerSubgraphRunner, reproduction: Reproduction) -> str:
    """Return a name that is equal for two subgraphs with the same ops, attributes, types and sizes."""
    subgraph = runner.extractor.cut(reproduction.nodes)
    feeds = runner.feeds(subgraph.inputs)
    sizes = None if isinstance(feeds, Failure) else [(at.shape, at.dtype) for at in feeds.values()]
    return hashlib.sha256(repr((structure(runner.extractor.graph, subgraph), sizes)).encode()).hexdigest()[:8]
