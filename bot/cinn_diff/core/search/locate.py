"""Finds the faults of a failing graph.

A fault's *slice*, or failing subgraph, is a smallest set of nodes on which the two sides disagree. Its
*culprit* is the first of those nodes to go wrong. To *bypass* a culprit is to take its result from the
baseline.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from ..compare.probe import Probe, Prober
from ..compare.shrink import OutOfTime, shrink
from ..compare.verdict import Comparison, compare_rest
from ..faults.classify import expected_because
from ..faults.error_size import largest_by_place
from ..faults.key import greatest, key_of
from ..faults.known_failures import KnownFault, first_match
from ..graphs.subgraphs import readings
from ..results import CANDIDATE_WRONG, WITHIN_TOLERANCE, ErrorSize, Fault, Phase, SliceOp, SliceValue
from .on_base import BaseCall, measure, place_of
from .patterns import FaultPattern, confirmed_place, match_pattern, pattern_of
from .tensor_names import describe_tensor

# The search stops at this many new faults. Finding more would cost GPU time and add little.
MAX_NEW_FAULTS = 3
MAX_OPS_DRAWN = 12


@dataclass(frozen=True)
class Located:
    fault: Fault
    nodes: tuple[int, ...]
    culprit: int | None
    probe: Probe
    # For a crash that a wrong result led to: the probe that shows that result.
    cause: Probe | None = None
    # The known failure that names the fault. The fault may still be worse than that entry allows.
    matched: KnownFault | None = None
    # None for a fault that one probe could not confirm.
    pattern: FaultPattern | None = None

    def is_same(self, other: Located) -> bool:
        """Return whether two located faults are the same.

        The failing pass is not known yet, so only their slices distinguish two faults of one op.
        """
        ours, theirs = (
            (key_of(located.fault), located.fault.slice, located.fault.on_base, located.matched)
            for located in (self, other)
        )
        return ours == theirs and (self.fault.op is not None or self.fault.on_base == "fail")

    def joined_with(self, other: Located, occurrences: int) -> Located:
        """Return this fault with the larger errors of the two, and the given number of occurrences."""
        fault = replace(
            self.fault,
            occurrences=occurrences,
            largest_error=greatest(self.fault.largest_error, other.fault.largest_error),
            sizes=largest_by_place([self.fault.sizes, other.fault.sizes]),
        )
        return replace(self, fault=fault)


@dataclass(frozen=True)
class SearchResult:
    located: Sequence[Located] = ()
    # With every located fault bypassed, what is left is within tolerance.
    rest_passes: bool = False
    rest_rewrites: int = 0
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Search:
    """How far faults are followed, and which of them are expected."""

    has_time: Callable[[], bool] = lambda: True
    known: Sequence[KnownFault] = ()
    excuse_base_faults: bool = False
    # The patterns of faults that were located before. They are tried before any search.
    patterns: Collection[FaultPattern] = ()
    # The search goes on past any number of new faults.
    exhaustive: bool = False
    # Whether earlier faults and known failures may shorten the search. Such a shortcut may stop at another
    # failing subgraph, so the op that it finds depends on what ran before.
    takes_shortcuts: bool = True
    # Gives the name under which the size of a fault at this place is listed, or None to list no size.
    name_place: Callable[[str], str | None] = lambda place: None

    def expects(self, located: Located) -> bool:
        """Return whether the located fault is an expected failure."""
        return expected_because(located.fault, located.matched, self.excuse_base_faults) is not None


class Reducer:
    def __init__(self, prober: Prober, search: Search, base: BaseCall | None = None) -> None:
        self.prober = prober
        self.extractor = prober.extractor
        self.search = search
        self.base = base
        self._patterns = sorted(search.patterns, key=lambda pattern: len(pattern.ops))
        self._max_new = math.inf if search.exhaustive else MAX_NEW_FAULTS
        # Whether an expected failure passes must not depend on the budget, which only new faults use up.
        base_fails = base is not None and base.comparison.status in CANDIDATE_WRONG
        self._may_be_expected = bool(search.known) or (search.excuse_base_faults and base_fails)
        self._unstable = False

    def has_time(self) -> bool:
        """Return whether the search may go on. There is no time limit while all faults may be expected."""
        return self._may_be_expected or self.search.has_time()

    def find_faults(
        self, comparison: Comparison, compare_without: Callable[[Collection[int]], Comparison] | None = None
    ) -> SearchResult:
        """Return every fault in a failing graph.

        Each round locates one fault, takes its op out and compares the rest, until the rest passes.
        `compare_without` compares what is left without some nodes. By default that is the rest of the graph.
        """
        faults: list[Located] = []
        culprits: list[int] = []
        latest: Located | None = None
        # A stored op and symptom cannot describe a case whose results vary, so `accept` must know.
        varies = self.search.exhaustive and comparison.status == "mismatch" and self.prober.candidate_varies()
        while comparison.probe and comparison.suspects:
            self._unstable = varies or comparison.status == "unstable"
            # The rest still fails, most likely because the last fault recurs in it.
            found = list(self._other_occurrences(latest, self._rest(culprits))) if latest else []
            latest = None if found else self.locate(comparison.suspects, comparison.probe)
            for located in [latest] if latest else found:
                faults = _with_fault(faults, located)
                culprits += [] if located.culprit is None else [located.culprit]
            self._may_be_expected &= all(map(self.search.expects, faults))
            if reason := self._reason_to_stop(faults):
                return SearchResult(faults, notes=[reason])
            comparison = (compare_without or self._compare_without)(culprits)
        # A later op may magnify an earlier one's error, and so be found first.
        faults.sort(key=lambda located: (located.fault.phase == "backward", located.culprit or 0))
        rewrites = comparison.compile_stats.rewrites
        if comparison.status not in WITHIN_TOLERANCE:
            note = (
                f"The rest of the graph does not pass, even without the located faults. {comparison.message}"
            )
            return SearchResult(faults, False, rewrites, [note] if faults else [])
        if not compare_without and self._is_worse_than_on_base(faults, culprits):
            faults = [replace(fault, fault=replace(fault.fault, on_base="pass")) for fault in faults]
            note = "Run alone, these ops are equally wrong on the base, but the whole graph is now worse."
            return SearchResult(faults, True, rewrites, [note])
        return SearchResult(faults, True, rewrites)

    def _rest(self, bypassed: Collection[int]) -> list[int]:
        """Return the graph's nodes without those that are bypassed."""
        return [node for node in self.extractor.nodes if node not in bypassed]

    def _compare_without(self, bypassed: Collection[int]) -> Comparison:
        rest = self._rest(bypassed)
        return compare_rest(self.prober, rest) if rest else Comparison("pass")

    def _is_worse_than_on_base(self, faults: Sequence[Located], culprits: Sequence[int]) -> bool:
        """Return whether all faults are pre-existing, but do not explain the whole graph's error."""
        all_are_pre_existing = bool(faults) and all(fault.fault.on_base == "fail" for fault in faults)
        if not (self.base and all_are_pre_existing and len(self.extractor.nodes) > 1):
            return False
        return not self.base.explains_whole_graph(self.prober, culprits)

    def _reason_to_stop(self, faults: Sequence[Located]) -> str | None:
        """Return a note that says why the search must stop now, or None if it can go on."""
        if not self.has_time():
            return "The search ran out of time; raise search_budget to let it finish."
        if faults[-1].culprit is None:
            return "The search could not locate the fault, because it did not come back in a subgraph."
        if sum(not self.search.expects(located) for located in faults) >= self._max_new:
            return "The rest of the model was not checked, so it may hold more faults."
        return None

    def _probe(self, nodes: Sequence[int]) -> Probe:
        """Probe these nodes, or raise OutOfTime if the search has no time left."""
        if not self.has_time():
            raise OutOfTime
        return self.prober.probe(nodes)

    def _gives_no_result(self, nodes: Sequence[int]) -> bool:
        """Return whether the candidate crashes or hangs on these nodes. Return False if no time is left."""
        if not self.has_time():
            return False
        probe = self.prober.probe(nodes)
        return probe.outcome == "bad" and probe.failure is not None

    def locate(self, suspects: Sequence[int], evidence: Probe) -> Located:
        """Shrink the suspects to a failing subgraph that fails as `evidence` does, and find its culprit."""
        if self.search.takes_shortcuts and self.has_time():
            if seen := confirmed_place(self._patterns, self.prober, suspects, evidence):
                pattern, nodes = seen
                return self._describe(nodes, self.prober.probe(nodes), nodes[pattern.culprit], pattern.phase)
            suspects = self._known_op_that_fails(suspects, evidence) or suspects
        shrunk = shrink(self.extractor, suspects, lambda nodes: self._probe(nodes).kind == evidence.kind)
        has_failed_again = shrunk.finished and self.prober.probe(shrunk.nodes).kind == evidence.kind
        if (
            shrunk.finished
            and not has_failed_again
            and evidence.failure
            and self._gives_no_result(shrunk.nodes)
        ):
            # Threads and damaged memory can give one fault another message each time, or make it hang.
            shrunk = shrink(self.extractor, shrunk.nodes, self._gives_no_result)
            has_failed_again = shrunk.finished
        nodes = shrunk.nodes
        if not has_failed_again:
            self._unstable |= self.search.exhaustive and shrunk.finished and self.prober.candidate_varies()
            probe = evidence if len(nodes) == len(suspects) else self.prober.probe(nodes)
            return self._describe(nodes, probe, None, None)
        probe = self.prober.probe(nodes)
        culprit, phase = self._first_to_go_wrong(nodes, probe)
        if probe.failure:
            # When a later op only crashes on the culprit's result, that result is the smaller evidence.
            place = nodes.index(culprit)
            cause = nodes[: place + 1] if phase == "forward" else nodes[place:]
            if (wrong := self.prober.probe(cause)).mismatch:
                return self._describe(cause, probe, culprit, phase, wrong)
        return self._describe(nodes, probe, culprit, phase)

    def _known_op_that_fails(self, suspects: Sequence[int], evidence: Probe) -> list[int] | None:
        """Return a suspect whose op has a known failure, if that suspect alone fails as `evidence` does."""
        known_ops = {entry.op for entry in self.search.known if self.search.exhaustive}
        hints = ([node] for node in suspects if self.extractor.graph.ops[node].name in known_ops)
        return next((hint for hint in hints if self.prober.probe(hint).kind == evidence.kind), None)

    def _first_to_go_wrong(self, nodes: tuple[int, ...], probe: Probe) -> tuple[int, Phase]:
        """Return the culprit of a slice, and the phase in which it goes wrong.

        The culprit need not be the last op, which may only magnify the error or crash on it.
        """
        for count in range(1, len(nodes)):
            if self.prober.spoils(nodes[:count], nodes[count:]):
                return nodes[count - 1], "forward"
        subgraph = self.extractor.cut(nodes)
        wrong = (
            readings(self.extractor.graph, subgraph).get(probe.mismatch.tensor) if probe.mismatch else None
        )
        if wrong and wrong.role == "output" and (maker := self.extractor.owner(wrong.value)) in nodes:
            # The output was right before the last op was added. If that op reads the output, it has
            # overwritten it.
            return (nodes[-1] if maker in self.extractor.producers(nodes[-1]) else maker), "forward"
        if not subgraph.gradients or (wrong and wrong.role != "gradient"):
            return nodes[-1], "forward"
        if probe.failure and self.prober.probe_subgraph(subgraph.forward_only()).outcome == "bad":
            return nodes[-1], "forward"
        for start in range(len(nodes) - 1, 0, -1):
            if self.prober.probe(nodes[start:]).outcome == "bad":
                return nodes[start], "backward"
        return nodes[0] if probe.mismatch else nodes[-1], "backward"

    def _other_occurrences(self, located: Located, remaining: Sequence[int]) -> Iterator[Located]:
        """Yield the other places among `remaining` that have the same fault.

        A compiler's fault recurs wherever its pattern does, so each place costs one probe and not a search.
        """
        allowed = set(remaining)
        assert located.culprit is not None
        for node in remaining:
            matched = match_pattern(self.extractor, located.nodes, located.culprit, node)
            if matched and allowed.issuperset(matched) and self.has_time():
                probe = self.prober.probe(matched)
                if probe.symptom == (located.cause or located.probe).symptom:
                    allowed.remove(node)
                    seen, cause = (located.probe, probe) if located.cause else (probe, None)
                    yield self._describe(matched, seen, node, located.fault.phase, cause)

    def _describe(
        self,
        nodes: tuple[int, ...],
        probe: Probe,
        culprit: int | None,
        phase: Phase | None,
        cause: Probe | None = None,
    ) -> Located:
        """Build the fault of a failing subgraph, and look for it on the base and in the known failures."""
        ops = self.extractor.graph.ops
        mismatch = (cause or probe).mismatch
        shown = [node for node in nodes if node == culprit or self.extractor.needs[node]]
        fault = Fault(
            op=None,
            phase=phase,
            slice=[ops[node].name for node in shown],
            symptom=probe.symptom,
            minimal=culprit is not None,
            unstable=self._unstable,
            mismatch=mismatch,
            largest_error=mismatch.passing_tolerance if mismatch else None,
            message=probe.failure.message if probe.failure else None,
            graph=[self._draw(node, node == culprit) for node in shown if len(shown) <= MAX_OPS_DRAWN],
        )
        if culprit is None:
            base_passes = self.base is not None and self.base.comparison.status in WITHIN_TOLERANCE
            fault = replace(fault, on_base="pass" if base_passes else None)
            return Located(fault, nodes, None, probe, matched=first_match(self.search.known, fault))
        op = ops[culprit]
        wrong = (
            readings(self.extractor.graph, self.extractor.cut(nodes)).get(mismatch.tensor)
            if mismatch
            else None
        )
        place = self.search.name_place(place_of(self.extractor)[culprit])
        fault = replace(
            fault,
            op=op.name,
            layer=op.layer,
            source=op.source,
            tensor=describe_tensor(self.extractor, nodes, wrong) if wrong else None,
            on_base=self.base.has_fault(self.prober, nodes) if self.base else None,
            sizes={place: self._sizes(nodes) if mismatch else {}} if place else {},
        )
        pattern = None if cause else pattern_of(self.extractor, nodes, culprit, phase, probe)
        return Located(fault, nodes, culprit, probe, cause, first_match(self.search.known, fault), pattern)

    def _sizes(self, nodes: Sequence[int]) -> dict[str, ErrorSize]:
        """Run these nodes on both sides, and measure their errors by kind of tensor."""
        prober = self.prober
        subgraph = self.extractor.cut(nodes)
        baseline = prober.runner.run_baseline(subgraph)
        candidate = prober.runner.run_candidate(subgraph, prober.candidate, twice=True)
        return measure(prober, subgraph, baseline, candidate, prober.rules)

    def _draw(self, node: int, culprit: bool) -> SliceOp:
        """Describe a node with its inputs and outputs, for the report's picture of the failing subgraph."""
        graph = self.extractor.graph

        def drawn(ids: Sequence[int]) -> list[SliceValue]:
            return [
                SliceValue(value_id, graph.values[value_id].shape, str(graph.values[value_id].dtype))
                for value_id in ids
            ]

        used = self.extractor.cut([node]).outputs
        return SliceOp(graph.ops[node].name, drawn(self.extractor.needs[node]), drawn(used), culprit)


def _with_fault(faults: Sequence[Located], new: Located) -> list[Located]:
    """Add a place of a fault. At more places than a known failure allows, the fault is new."""
    if not any(map(new.is_same, faults)):
        return [*faults, new]
    return [old.joined_with(new, old.fault.occurrences + 1) if new.is_same(old) else old for old in faults]
