"""Finds out whether the base's Paddle has a fault too. A pre-existing failure must not hide a new one.

The same ops run on both Paddles. The fault is the base's too if each element that is wrong on the head is
wrong in the same way on the base.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..arrays import HALF_PRECISION, Array, dtype_name, is_float, narrow, widen
from ..compare.agreement import Rules
from ..compare.half import one_ulp
from ..compare.probe import Prober
from ..compare.runs import Failure, Run
from ..compare.tensors import compare_all
from ..compare.verdict import Comparison, compare_rest, whole_graph_rules
from ..faults.classify import OnBase, status_on_base
from ..faults.error_size import is_within, sizes_of
from ..graphs.subgraphs import Extractor, Subgraph, readings
from ..results import CANDIDATE_WRONG, ErrorSize

# Where the two Paddles get different data, only the sizes of their errors can be compared, and loosely.
MAX_GROWTH_ON_OTHER_DATA = 2.0


@dataclass(frozen=True)
class BaseCall:
    """The call on the base's Paddle that has the same inputs as a failing call on the head."""

    prober: Prober
    comparison: Comparison
    # Replaces the candidate's worker on both Paddles.
    restart: Callable[[], None] = lambda: None

    def has_fault(self, head: Prober, nodes: Sequence[int]) -> OnBase:
        """Return whether the base has the fault that these nodes have on the head. None means unknown."""
        whole_call = status_on_base(self.comparison.status)
        if whole_call != "fail":
            return whole_call
        matched = matching_base_nodes(head.extractor, self.prober.extractor, nodes)
        if not matched:
            return None
        return self._compare(head, head.extractor.cut(nodes), self.prober.extractor.cut(matched), head.rules)

    def explains_whole_graph(self, head: Prober, culprits: Sequence[int]) -> bool:
        """Return whether pre-existing failures explain the error of the whole graph.

        An op with a pre-existing failure may have a new fault where it is fused with its neighbours. The
        whole graph shows that, unless the base has further faults, which the head has fixed.
        """
        extractor = self.prober.extractor
        if self._compare(head, head.extractor.whole(), extractor.whole(), whole_graph_rules(head)) == "fail":
            return True
        bypassed = matching_base_nodes(head.extractor, extractor, culprits)
        rest = [node for node in extractor.nodes if node not in bypassed]
        return bool(rest) and compare_rest(self.prober, rest).status in CANDIDATE_WRONG

    def _compare(self, head: Prober, subgraph: Subgraph, base_subgraph: Subgraph, rules: Rules) -> OnBase:
        """Run a subgraph on both Paddles, and return `fail` if the base has the head's fault.

        Return `pass` if it does not, or None if that is unknown.
        """
        base_runs = _Runs.of(self.prober, base_subgraph)
        found = _same_fault(_Runs.of(head, subgraph), [base_runs], rules)
        if found == "pass" and not base_runs.candidate.failure and base_runs.sizes(rules):
            # A kernel that reads stale memory gives other values in each process.
            self.restart()
            return _same_fault(
                _Runs.of(head, subgraph), [base_runs, _Runs.of(self.prober, base_subgraph)], rules
            )
        return found


@dataclass(frozen=True)
class _Runs:
    """Both sides of one Paddle on one subgraph."""

    prober: Prober
    subgraph: Subgraph
    baseline: Run
    candidate: Run

    @classmethod
    def of(cls, prober: Prober, subgraph: Subgraph) -> _Runs:
        """Run the subgraph under the prober's baseline and candidate."""
        return cls(
            prober,
            subgraph,
            prober.runner.run_baseline(subgraph),
            prober.runner.run_candidate(subgraph, prober.candidate, twice=True),
        )

    @property
    def results(self) -> list[Mapping[str, Array]]:
        """Return the tensors of the candidate's first run, and of its second run if that differs."""
        first = self.candidate.tensors
        varied = self.candidate.varied
        return [first, {**first, **varied}] if varied else [first]

    def sizes(self, rules: Rules) -> dict[str, ErrorSize]:
        """Measure the candidate's errors in these runs, by kind of tensor."""
        return measure(self.prober, self.subgraph, self.baseline, self.candidate, rules)

    def named_as(self, other: _Runs, tensors: Mapping[str, Array]) -> dict[str, Array]:
        """Return the tensors under the names that `other` uses.

        Tensors are named by their place in a graph, which two Paddles may trace differently.
        """
        own, others = (readings(runs.prober.extractor.graph, runs.subgraph) for runs in (self, other))
        return {new: tensors[old] for old, new in zip(own, others, strict=False) if old in tensors}


def measure(
    prober: Prober, subgraph: Subgraph, baseline: Run, candidate: Run, rules: Rules
) -> dict[str, ErrorSize]:
    """Measure the errors of a subgraph that neither the tolerance nor the noise explains."""
    if baseline.failure or candidate.failure:
        return {}
    reads = readings(prober.extractor.graph, subgraph)
    mismatches = prober.noise_check.compare_runs(subgraph, baseline, candidate, rules).mismatches
    wrong = {mismatch.tensor: reads[mismatch.tensor].role for mismatch in mismatches}
    # A half-precision result can be wrong within its tolerance.
    tolerances = {**rules.tolerances, **{dtype: one_ulp(dtype) for dtype in HALF_PRECISION}}
    return sizes_of(wrong, baseline.tensors, {**candidate.tensors, **candidate.varied}, tolerances)


def crash_on_base(on_head: Failure | None, on_base: Failure | None) -> OnBase:
    """Return `fail` if both Paddles crash with the same error."""
    return "fail" if on_head and on_base and on_head.signature == on_base.signature else "pass"


def _same_fault(head: _Runs, bases: Sequence[_Runs], rules: Rules) -> OnBase:
    """Return `fail` if the base has the head's fault, `pass` if it does not, or None if that is unknown.

    `bases` are runs of the same subgraph on the base, each in a process of its own.
    """
    base = bases[-1]
    failure = head.candidate.failure
    base_failure = base.candidate.failure
    if head.baseline.failure or base.baseline.failure or (base_failure and not base_failure.blames_pipeline):
        return None
    if failure or base_failure:
        return crash_on_base(failure, base_failure)
    expected = head.baseline.tensors
    base_expected = base.named_as(head, base.baseline.tensors)
    if any(
        found.mismatch for found in compare_all(expected, base_expected, rules.tolerances, detailed=False)
    ):
        is_alike = is_within(head.sizes(rules), base.sizes(rules), MAX_GROWTH_ON_OTHER_DATA)
        return "fail" if is_alike else "pass"
    base_results = [base.named_as(head, tensors) for runs in bases for tensors in runs.results]
    for results in head.results:
        without_base_errors = _without_base_errors(expected, results, base_results)
        if head.prober.noise_check.compare(head.subgraph, expected, without_base_errors, rules).mismatches:
            return "pass"
    return "fail"


def _without_base_errors(
    baseline: Mapping[str, Array], head: Mapping[str, Array], bases: Sequence[Mapping[str, Array]]
) -> dict[str, Array]:
    """Return the head's results with the errors taken out that the base's results have too."""
    found = {}
    for name in {**baseline, **head}:
        base_results = [base[name] for base in bases if name in base]
        if name in baseline and name in head and base_results:
            found[name] = without_base_error(baseline[name], head[name], base_results)
        elif (name in head) == bool(base_results):
            # The same tensor is missing, or extra, on both Paddles.
            found |= {name: baseline[name]} if name in baseline else {}
        elif name in head:
            found[name] = head[name]
    return found


def without_base_error(baseline: Array, head: Array, base_results: Sequence[Array]) -> Array:
    """Take the base's error out of each element, unless the element is nearer to the baseline as it is.

    `base_results` are the base's results in several runs. An element in which they differ may hold anything.
    """
    base = base_results[-1]
    if _form(head) != _form(base):
        return head
    if _form(head) != _form(baseline):
        # Results of a wrong shape or dtype cannot be compared with the baseline, only with each other.
        return baseline if np.allclose(widen(head), widen(base), rtol=1e-3, equal_nan=True) else head
    is_pre_existing = _equal(head, base)
    for other in (other for other in base_results[:-1] if _form(other) == _form(base)):
        is_pre_existing |= ~_equal(other, base)
    if not is_float(head):
        return np.where(is_pre_existing, baseline, head)
    right = widen(baseline)
    now = widen(head)
    before = widen(base)
    with np.errstate(all="ignore"):
        # A wrong result may be far larger than the right one, and then has its own rounding.
        is_pre_existing |= np.isclose(now, before, rtol=1e-5, atol=0)
        shifted = right + (now - before)
        nearest = np.where(np.abs(shifted - right) < np.abs(now - right), shifted, now)
        return narrow(np.where(is_pre_existing, right, nearest), dtype_name(head))


def _form(array: Array) -> tuple[object, ...]:
    """Return the array's shape and dtype."""
    return array.shape, array.dtype


def _equal(first: Array, second: Array) -> Array:
    """Return a mask of the elements that are equal, counting two NaNs as equal."""
    return np.asarray((first == second) | (np.isnan(widen(first)) & np.isnan(widen(second))))


def place_of(extractor: Extractor) -> dict[int, str]:
    """Name each node by its layer and its number among that layer's ops of its name.

    An edit to another layer, or to other ops, leaves the name as it is.
    """
    counts: Counter[tuple[str | None, str]] = Counter()
    places = {}
    for node in extractor.nodes:
        op = extractor.graph.ops[node]
        counts[op.layer, op.name] += 1
        name = f"{op.name.partition('.')[2]} {counts[op.layer, op.name]}"
        places[node] = f"{op.layer}/{name}" if op.layer else name
    return places


def matching_base_nodes(head: Extractor, base: Extractor, nodes: Sequence[int]) -> list[int]:
    """Return the base's nodes at the same places, or none if one of them is not there."""
    places = place_of(head)
    base_nodes = {place: node for node, place in place_of(base).items()}
    matched = [base_nodes[places[node]] for node in nodes if places[node] in base_nodes]
    return matched if len(matched) == len(nodes) else []
