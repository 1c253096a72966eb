"""Cuts runnable subgraphs out of a graph.

A *node* is an op that computes a tensor which something uses. Searches choose nodes; the constants and
plumbing that a node needs come with it. A *subgraph* is some nodes made runnable: the whole graph, a window
that checks a part of it, or a slice that holds a fault.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from .graph import Graph


@dataclass(frozen=True)
class Subgraph:
    """Ops to run, with the values to feed and the values to read."""

    ops: tuple[int, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    # The inputs whose gradients are read.
    gradients: tuple[int, ...] = ()
    # The inputs that the ops overwrite, read after the run.
    updated: tuple[int, ...] = ()

    def forward_only(self) -> Subgraph:
        """Return the subgraph without its gradients, so that no backward pass runs."""
        return replace(self, gradients=())


@dataclass(frozen=True)
class Reading:
    """One tensor that a run of a subgraph gives."""

    role: Literal["output", "gradient", "updated"]
    value: int


def readings(graph: Graph, subgraph: Subgraph) -> dict[str, Reading]:
    """Return the tensors that a subgraph gives, by the names that users see, in the order of a build."""
    return {
        **{graph.name(value): Reading("output", value) for value in subgraph.outputs},
        **{f"gradient of {graph.name(value)}": Reading("gradient", value) for value in subgraph.gradients},
        **{f"updated {graph.name(value)}": Reading("updated", value) for value in subgraph.updated},
    }


class Extractor:
    def __init__(self, graph: Graph, training: bool) -> None:
        self.graph = graph
        self.training = training
        self._producer = {value: index for index, op in enumerate(graph.ops) for value in op.outputs}
        self._writers: dict[int, list[int]] = defaultdict(list)
        self._unpackers: dict[int, list[int]] = defaultdict(list)
        self._owner: dict[int, int] = {}
        self.gives: dict[int, list[int]] = defaultdict(list)
        self._assign_owners()

        self.needs: dict[int, list[int]] = {}
        self._support: dict[int, set[int]] = {}
        self._readers: dict[int, list[int]] = defaultdict(list)
        self.nodes = self._find_live_nodes()

    def whole(self) -> Subgraph:
        """Return the whole, untouched graph, dead ops included."""
        ops = [index for index, op in enumerate(self.graph.ops) if op.role not in ("source", "sink")]
        outputs = [value for value in self.graph.outputs if self.graph.values[value].dtype]
        return self._subgraph(ops, outputs)

    def cut(self, nodes: Collection[int]) -> Subgraph:
        """Return the subgraph of these nodes.

        Its outputs are only the values that the rest of the graph reads, because more outputs would stop
        fusion.
        """
        chosen = set(nodes)
        outputs = []
        for node in sorted(chosen):
            used = self.used_results(node)
            outputs += [
                value
                for value in used
                if value in self.graph.outputs or not chosen.issuperset(self._readers[value])
            ]
            if not used:
                # The node is live only because it overwrites an input. Its first result holds the new value.
                outputs.append(self.gives[node][0])
        return self._subgraph(self._closure(chosen), outputs)

    def tap(self, nodes: Collection[int]) -> Subgraph:
        """Return a subgraph of these nodes whose outputs are all their values that some node reads."""
        outputs = [value for node in nodes for value in self.gives[node] if self._readers[value]]
        subgraph = self._subgraph(self._closure(nodes), outputs)
        return replace(subgraph, gradients=(), updated=())

    def gradient_names(self, subgraph: Subgraph) -> set[str]:
        return {name for name, read in readings(self.graph, subgraph).items() if read.role == "gradient"}

    def nodes_in(self, subgraph: Subgraph) -> list[int]:
        return [index for index in subgraph.ops if index in self.needs]

    def used_results(self, node: int) -> list[int]:
        """Return the node's results that another node reads or that the graph returns."""
        return [value for value in self.gives[node] if self._is_used(value)]

    @cached_property
    def learnt(self) -> set[int]:
        """Return the values that depend on a trainable weight. The other values are data."""
        found = {
            place for place, value in enumerate(self.graph.values) if value.parameter and value.differentiable
        }
        for op in self.graph.ops:
            if not found.isdisjoint(op.inputs):
                found.update(op.outputs)
        return found

    def owner(self, value: int) -> int | None:
        """Return the node that computes a value, or None for a value such as an input or a constant."""
        return self._owner.get(value)

    def producers(self, node: int) -> list[int]:
        """Return the nodes whose results this node reads."""
        return [self._owner[value] for value in self.needs[node] if value in self._owner]

    def consumers(self, node: int) -> list[int]:
        """Return the nodes that read this node's results."""
        return sorted({reader for value in self.gives[node] for reader in self._readers[value]})

    def siblings(self, node: int) -> list[int]:
        """Return the other nodes that read an input of this node."""
        return sorted({reader for value in self.needs[node] for reader in self._readers[value]} - {node})

    def _is_used(self, value: int) -> bool:
        """Return whether a node reads the value, or the graph returns it."""
        return bool(self._readers[value]) or value in self.graph.outputs

    def _assign_owners(self) -> None:
        """Record which node gives each tensor, and which ops overwrite or unpack values."""
        for index, op in enumerate(self.graph.ops):
            for value in op.mutates:
                self._writers[value].append(index)
            owner = index
            if op.role == "unpack" and self.graph.ops[self._producer[op.inputs[0]]].role == "compute":
                owner = self._producer[op.inputs[0]]
                self._unpackers[owner].append(index)
            elif op.role not in ("compute", "unpack"):
                continue
            for value in op.outputs:
                if self.graph.values[value].dtype:
                    self._owner[value] = owner
                    self.gives[owner].append(value)

    def _find_live_nodes(self) -> list[int]:
        """Return, in order, the nodes that overwrite an input or whose results are used.

        Also record what each of those nodes reads.
        """
        live = []
        for node in sorted(self.gives, reverse=True):
            if self.graph.ops[node].mutates or any(map(self._is_used, self.gives[node])):
                live.append(node)
                self._trace_support(node)
                for value in self.needs[node]:
                    self._readers[value].append(node)
        return live[::-1]

    def _trace_support(self, node: int) -> None:
        """Record the constants and plumbing ops that come with a node, and the values that it must be fed."""
        support = {node, *self._unpackers[node]}
        needs = []
        pending = [node]
        while pending:
            for value in self.graph.ops[pending.pop()].inputs:
                producer = self._producer.get(value)
                if value in self._owner or producer is None or self.graph.ops[producer].role == "source":
                    needs.append(value)
                    continue
                for helper in (producer, *(writer for writer in self._writers[value] if writer < node)):
                    if helper not in support:
                        support.add(helper)
                        pending.append(helper)
        self._support[node] = support
        self.needs[node] = list(dict.fromkeys(needs))

    def _closure(self, nodes: Iterable[int]) -> list[int]:
        """Return, in order, the ops of these nodes, with the constants and plumbing that they need."""
        return sorted({index for node in nodes for index in self._support[node]})

    def _subgraph(self, indices: list[int], outputs: list[int]) -> Subgraph:
        """Make a subgraph of these ops, and find its inputs.

        In training, also find the inputs that get a gradient or are overwritten.
        """
        ops = [self.graph.ops[index] for index in indices]
        made = {value for op in ops for value in op.outputs}
        read = dict.fromkeys([*(value for op in ops for value in op.inputs), *outputs])
        inputs = tuple(value for value in read if value not in made)
        subgraph = Subgraph(tuple(indices), inputs, tuple(outputs))
        if not self.training:
            return subgraph
        values = self.graph.values
        overwritten = {value for op in ops for value in op.mutates}
        return replace(
            subgraph,
            gradients=tuple(value for value in inputs if values[value].differentiable)
            if any(values[value].differentiable for value in outputs)
            else (),
            updated=tuple(value for value in inputs if value in overwritten and value not in self._owner),
        )


def live_subgraph(graph: Graph, training: bool) -> Subgraph:
    """Return the program as it really runs, with its random ops and its collectives."""
    ops = [
        at
        for at, op in enumerate(graph.ops)
        if op.draws or op.collective or op.role not in ("source", "sink")
    ]
    outputs = [value for value in graph.returned if graph.values[value].dtype]
    subgraph = Extractor(graph, training)._subgraph(ops, outputs)
    return replace(subgraph, inputs=tuple(value for value in subgraph.inputs if value not in graph.draws))


def drawing_subgraph(extractor: Extractor, inputs: Iterable[int]) -> Subgraph:
    """Return the whole graph with its random ops, whose draws are to be recorded."""
    whole = extractor.whole()
    ops = {*whole.ops, *(index for index, op in enumerate(extractor.graph.ops) if op.draws)}
    return Subgraph(tuple(sorted(ops)), tuple(inputs), whole.outputs)


def structure(graph: Graph, subgraph: Subgraph) -> tuple[object, ...]:
    """Return a value that is equal for two subgraphs that are the same program, wherever they were cut."""
    made = [value for index in subgraph.ops for value in graph.ops[index].outputs]
    position = {value: place for place, value in enumerate((*subgraph.inputs, *made))}

    def places(values: Iterable[int]) -> tuple[int, ...]:
        return tuple(position[value] for value in values)

    fed = [graph.values[value] for value in subgraph.inputs]
    return (
        tuple((tuple(value.shape), value.stop_gradient, value.parameter) for value in fed),
        tuple((graph.ops[index].fingerprint, places(graph.ops[index].inputs)) for index in subgraph.ops),
        places(subgraph.outputs),
        places(subgraph.gradients),
        places(subgraph.updated),
    )


def repeated_outputs(graph: Graph, subgraph: Subgraph) -> dict[int, int]:
    """Count, for each output that only the cut adds, the other outputs before it that are computed alike."""
    numbers: dict[object, int] = {}
    number = {value: -1 - place for place, value in enumerate(subgraph.inputs)}
    for op in (graph.ops[index] for index in subgraph.ops):
        for place, value in enumerate(op.outputs):
            recipe = (op.fingerprint, place, *(number[read] for read in op.inputs))
            number[value] = numbers.setdefault(recipe, len(numbers))
    seen = Counter(number[value] for value in subgraph.outputs if value in graph.outputs)
    repeats = {}
    for value in (value for value in subgraph.outputs if value not in graph.outputs):
        repeats[value] = seen[number[value]]
        seen[number[value]] += 1
    return repeats
