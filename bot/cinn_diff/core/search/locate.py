"""From a failing graph to its faults.

A *fault* is a smallest set of nodes on which the two sides disagree, its *slice*, with the first of them to
go wrong, its *culprit*. To *bypass* a culprit is to take its result from the baseline.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from ..faults.key import greatest, key_of
from ..faults.known_failures import KnownFault, first_match
from ..graphs.cut import readings
from ..judge.probe import Probe, Prober
from ..judge.shrink import OutOfTime, shrink
from ..judge.verdict import Judgement, judge_rest
from ..results import WITHIN_TOLERANCE, Fault, Phase, SliceOp, SliceValue
from .patterns import Pattern, confirmed_place, match_pattern, pattern_of

# Past this many, a model is broken enough that more would cost GPU time and tell little.
MOST_NEW_FAULTS = 3
MOST_OPS_DRAWN = 12


@dataclass
class Located:
    fault: Fault
    nodes: tuple[int, ...]
    culprit: int | None
    probe: Probe
    # For a crash that a wrong result led to: the probe that shows that result.
    cause: Probe | None = None
    matched: KnownFault | None = None
    # None for a fault that one probe could not confirm.
    pattern: Pattern | None = None

    def is_same(self, other: Located) -> bool:
        """Until they are blamed, their slices are all that tells two faults of one op apart."""
        ours, theirs = ((key_of(it.fault), it.fault.slice, it.matched) for it in (self, other))
        return self.fault.op is not None and ours == theirs

    @property
    def known(self) -> KnownFault | None:
        """The entry that excuses it."""
        return self.matched if self.matched and self.matched.allows(self.fault) else None


@dataclass
class Findings:
    located: list[Located] = field(default_factory=list)
    # With every located fault bypassed, what is left is within tolerance.
    rest_passes: bool = False
    rest_rewrites: int = 0
    notes: list[str] = field(default_factory=list)


class Locator:
    def __init__(
        self,
        prober: Prober,
        known: Sequence[KnownFault],
        has_time: Callable[[], bool],
        patterns: Iterable[Pattern] = (),
        exhaustive: bool = False,
    ) -> None:
        """`patterns` are tried before any search. Unless `exhaustive`, it stops after a few new faults."""
        self.prober = prober
        self.cutter = prober.cutter
        self.known = known
        self._has_time = has_time
        self._patterns = sorted(patterns, key=lambda pattern: len(pattern.ops))
        self._most_new = math.inf if exhaustive else MOST_NEW_FAULTS
        # Whether a known failure passes must not depend on the budget, so only a new fault ends its search.
        self._may_be_excused = bool(known)
        self._unstable = False

    def has_time(self) -> bool:
        return self._may_be_excused or self._has_time()

    def find_faults(self, judgement: Judgement) -> Findings:
        """Locates a fault, bypasses it and judges the rest, until the rest passes."""
        findings = Findings()
        remaining = list(self.cutter.nodes)
        latest: Located | None = None
        while judgement.probe and judgement.suspects:
            self._unstable = judgement.status == "unstable"
            # The rest still fails, most likely because the last fault recurs in it.
            found = list(self._failing_twins(latest, remaining)) if latest else []
            latest = None if found else self.locate(judgement.suspects, judgement.probe)
            for located in [latest] if latest else found:
                self._may_be_excused &= _add(findings, located).known is not None
                remaining = [node for node in remaining if node != located.culprit]
            if reason := self._reason_to_stop(findings):
                findings.notes.append(reason)
                return findings
            judgement = judge_rest(self.prober, remaining) if remaining else Judgement("pass")
        findings.rest_passes = judgement.status in WITHIN_TOLERANCE
        findings.rest_rewrites = judgement.engagement.rewrites
        if not findings.rest_passes and findings.located:
            findings.notes.append(f"With its faults bypassed, the rest does not pass. {judgement.message}")
        return findings

    def _reason_to_stop(self, findings: Findings) -> str | None:
        if not self.has_time():
            return "The search ran out of time; raise search_budget to let it finish."
        if findings.located[-1].culprit is None:
            return "The search lost the fault: it did not come back in a slice."
        if sum(found.known is None for found in findings.located) >= self._most_new:
            return "The rest of the model was not checked, so it may hold more faults."
        return None

    def _probe(self, nodes: Sequence[int]) -> Probe:
        if not self.has_time():
            raise OutOfTime
        return self.prober.probe(nodes)

    def locate(self, suspects: Sequence[int], evidence: Probe) -> Located:
        if self.has_time() and (seen := confirmed_place(self._patterns, self.prober, suspects, evidence)):
            pattern, nodes = seen
            return self._describe(nodes, self.prober.probe(nodes), nodes[pattern.culprit], pattern.phase)
        # In a small program, an op that is known to fail is worth a probe before any search.
        known_ops = {entry.op for entry in self.known if self._most_new == math.inf}
        hints = ([node] for node in suspects if self.cutter.graph.ops[node].name in known_ops)
        suspects = next((it for it in hints if self.prober.probe(it).kind == evidence.kind), suspects)
        shrunk = shrink(self.cutter, suspects, lambda nodes: self._probe(nodes).kind == evidence.kind)
        nodes = shrunk.nodes
        if not shrunk.finished or (probe := self.prober.probe(nodes)).kind != evidence.kind:
            probe = evidence if len(nodes) == len(suspects) else self.prober.probe(nodes)
            return self._describe(nodes, probe, None, None)
        culprit, phase = self._first_to_go_wrong(nodes, probe)
        if probe.failure:
            # When a later op only crashes on the culprit's result, that result is the smaller evidence.
            place = nodes.index(culprit)
            cause = nodes[: place + 1] if phase == "forward" else nodes[place:]
            if (wrong := self.prober.probe(cause)).mismatch:
                return self._describe(cause, probe, culprit, phase, wrong)
        return self._describe(nodes, probe, culprit, phase)

    def _first_to_go_wrong(self, nodes: tuple[int, ...], probe: Probe) -> tuple[int, Phase]:
        """A slice may end in an innocent op that only magnifies the error, or crashes on it."""
        for count in range(1, len(nodes)):
            if self.prober.spoils(nodes[:count], nodes[count:]):
                return nodes[count - 1], "forward"
        piece = self.cutter.cut(nodes)
        wrong = readings(self.cutter.graph, piece).get(probe.mismatch.tensor) if probe.mismatch else None
        if wrong and wrong.role == "output" and (maker := self.cutter.owner(wrong.value)) in nodes:
            # It was right before the last op came. If that op reads it, it has overwritten it.
            return (nodes[-1] if maker in self.cutter.producers(nodes[-1]) else maker), "forward"
        if not piece.gradients or (wrong and wrong.role != "gradient"):
            return nodes[-1], "forward"
        if probe.failure and self.prober.probe_piece(piece.forward_only()).outcome == "bad":
            return nodes[-1], "forward"
        for start in range(len(nodes) - 1, 0, -1):
            if self.prober.probe(nodes[start:]).outcome == "bad":
                return nodes[start], "backward"
        return nodes[0] if probe.mismatch else nodes[-1], "backward"

    def _failing_twins(self, located: Located, remaining: Sequence[int]) -> Iterator[Located]:
        """A compiler's fault recurs wherever its pattern does; each place costs one probe, not a search."""
        allowed = set(remaining)
        assert located.culprit is not None
        for node in remaining:
            twin = match_pattern(self.cutter, located.nodes, located.culprit, node)
            if twin and allowed.issuperset(twin) and self.has_time():
                probe = self.prober.probe(twin)
                if probe.symptom == (located.cause or located.probe).symptom:
                    allowed.remove(node)
                    seen, cause = (located.probe, probe) if located.cause else (probe, None)
                    yield self._describe(twin, seen, node, located.fault.phase, cause)

    def _describe(
        self,
        nodes: tuple[int, ...],
        probe: Probe,
        culprit: int | None,
        phase: Phase | None,
        cause: Probe | None = None,
    ) -> Located:
        ops, mismatch = self.cutter.graph.ops, (cause or probe).mismatch
        shown = [node for node in nodes if node == culprit or self.cutter.needs[node]]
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
            graph=[self._draw(node, node == culprit) for node in shown if len(shown) <= MOST_OPS_DRAWN],
        )
        if culprit is None:
            return Located(fault, nodes, None, probe)
        fault = replace(fault, op=ops[culprit].name, layer=ops[culprit].layer, source=ops[culprit].source)
        pattern = None if cause else pattern_of(self.cutter, nodes, culprit, phase, probe)
        return Located(fault, nodes, culprit, probe, cause, first_match(self.known, fault), pattern)

    def _draw(self, node: int, culprit: bool) -> SliceOp:
        graph = self.cutter.graph

        def drawn(ids: Sequence[int]) -> list[SliceValue]:
            return [SliceValue(i, graph.values[i].shape, str(graph.values[i].dtype)) for i in ids]

        used = self.cutter.cut([node]).outputs
        return SliceOp(graph.ops[node].name, drawn(self.cutter.needs[node]), drawn(used), culprit)


def _add(findings: Findings, located: Located) -> Located:
    """Gives the entry that stands for it. At more places than a known failure allows, the fault is new."""
    for earlier in filter(located.is_same, findings.located):
        earlier.fault.occurrences += 1
        earlier.fault.largest_error = greatest(earlier.fault.largest_error, located.fault.largest_error)
        return earlier
    findings.located.append(located)
    return located
