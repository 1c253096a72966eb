"""The fourth stage: reduces each failure to its faults, and tries each fault on the base's Paddle.

Once the faults of a failure are located, the comparison goes on, since another fault may hide behind them.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from ...core.compare.comparison import Comparison
from ...core.compare.verdict import compare_alone
from ...core.faults.classify import OnBase, status_on_base
from ...core.faults.error_size import is_within
from ...core.faults.known_failures import first_match, place_in_row
from ...core.results import Fault
from ...core.search.eager_difference import as_findings
from ...core.search.locate import Reducer, Search, SearchResult
from ...core.search.on_base import BaseCall, crash_on_base
from ...core.search.patterns import FaultPattern
from ..planning.search_budget import SearchBudget
from .capture import capture
from .compare import GraphChecks, resume
from .replay import Replay
from .validate import Checked, validate_call

# A pack with more cases than this is not searched, because it would use the search budget of the whole run.
MAX_CASES_SEARCHED = 8
MAX_OPS_OF_SMALL_CASE = 12


def reduce(
    comparisons: Sequence[GraphChecks],
    on_base: Sequence[Checked],
    budget: SearchBudget,
    patterns: Collection[FaultPattern] = (),
) -> list[Checked]:
    """Locate the faults of each failed check, and return every check that was made, with its findings."""
    reduced: list[Checked] = []
    seen = list(patterns)
    for graph_checks in comparisons:
        for_graph: list[Checked] = []
        while len(for_graph) < len(graph_checks.done):
            checked = graph_checks.done[len(for_graph)]
            if checked.is_wrong:
                with budget.spending():
                    search = _search(checked, budget, seen)
                    checked = replace(
                        checked, findings=_findings(checked, _same_check_on_base(checked, on_base), search)
                    )
                found = (located.pattern for located in checked.findings.located if located.pattern)
                seen = list(dict.fromkeys([*seen, *found]))
            for_graph.append(checked)
            if len(for_graph) == len(graph_checks.done) and _may_go_on(checked, budget):
                graph_checks = resume(graph_checks)
        reduced += for_graph
    return reduced


def _search(checked: Checked, budget: SearchBudget, patterns: Collection[FaultPattern]) -> Search:
    """Return the settings for searching this check's faults."""
    task = checked.replay.task

    def name_place(place: str) -> str | None:
        """Return the name under which the error size at a place is recorded, or None."""
        if not task.program:
            return place_in_row(task.rows[0], place)
        # Cases meet in a pack by chance, so no error size is recorded for a fault that needs several cases.
        return None if task.program[1:] else task.program[0].label

    return Search(
        partial(_has_time, checked, budget),
        task.known,
        task.model.excuse_base_faults,
        patterns,
        # A case is small, and `accept` needs all of its faults at once.
        exhaustive=bool(task.program),
        takes_shortcuts=not _is_small_case(checked),
        name_place=name_place,
    )


def _is_small_case(checked: Checked) -> bool:
    """Return whether the checked graph is a case, or a pack of cases, with few ops.

    Its search is cheap, so it has no time limit and takes no shortcuts. Then `accept` can list every fault of
    a sweep, each with the op that the next run will find.
    """
    replay = checked.replay
    return bool(replay.task.program) and len(replay.extractor.nodes) <= MAX_OPS_OF_SMALL_CASE


def _has_time(checked: Checked, budget: SearchBudget) -> bool:
    """Return whether the search of this check may go on. A small case has no time limit."""
    is_searched = len(checked.replay.task.program) <= MAX_CASES_SEARCHED
    return is_searched and (_is_small_case(checked) or budget.has_time())


def _may_go_on(checked: Checked, budget: SearchBudget) -> bool:
    """Return whether the graph's remaining checks should run after this one.

    They run after a new fault too, because `accept` needs the size of its error on all the inputs.
    """
    task = checked.replay.task
    if checked.is_expected(task.spec(task.rows[0])):
        return True
    return checked.findings.rest_passes and (
        bool(task.program) or (budget.has_time() and not checked.comparison.failure)
    )


def _same_check_on_base(checked: Checked, on_base: Sequence[Checked]) -> Checked | None:
    """Return the same check of the same call on the base's Paddle."""

    def identity(check: Checked) -> tuple[object, ...]:
        """Return the key that is equal for the same check on the head and on the base."""
        call = check.replay.call
        return check.check, check.step, call.rank, call.order, call.branch

    return next((other for other in on_base if identity(other) == identity(checked)), None)


def _findings(checked: Checked, base: Checked | None, search: Search) -> SearchResult:
    """Search a failed check for its faults, and try them on the base if `base` is given."""
    comparison = checked.comparison
    replay = checked.replay
    if checked.difference:
        findings = _eager_fault(checked, base, search)
    elif not comparison.probe:
        findings = SearchResult()
    elif search.excuse_base_faults and _is_identical(checked, base):
        findings = _identical_fault(checked)
    else:
        if comparison.status == "timeout":
            replay.runner.shorten_deadlines()
        reducer = Reducer(replay.prober, search, _base_call(replay, base) if base else None)
        findings = reducer.find_faults(comparison, partial(_others_alone, checked) if checked.alone else None)
    located = [
        replace(found, fault=replace(found.fault, rank=replay.call.rank)) for found in findings.located
    ]
    return replace(findings, located=located)


def _is_identical(checked: Checked, base: Checked | None) -> bool:
    """Return whether both sides give the same bits as on the base, with no NaN to hide a new fault."""
    comparison = checked.comparison
    if not (base and comparison.digest and comparison.digest == base.comparison.digest and comparison.probe):
        return False
    return comparison.probe.symptom != "nan" or len(checked.replay.extractor.nodes) == 1


def _identical_fault(checked: Checked) -> SearchResult:
    """Return a pre-existing failure without a search, since the change did not cause it.

    The fault names an op only if there is a single suspect.
    """
    comparison = checked.comparison
    assert comparison.probe
    located = Reducer(checked.replay.prober, Search(lambda: False)).locate(
        comparison.suspects, comparison.probe
    )
    # With no nodes the fault is not diagnosed.
    pre_existing = replace(located, fault=replace(located.fault, on_base="fail"), nodes=())
    return SearchResult([pre_existing], rest_passes=True, rest_rewrites=comparison.compile_stats.rewrites)


def _base_call(head: Replay, base: Checked) -> BaseCall:
    """Return what the search needs to try a failing subgraph on the base's Paddle."""

    def restart() -> None:
        """Close the candidate's workers on head and base, so that the next run gets new processes."""
        for replay in (head, base.replay):
            replay.runner.pool.worker("candidate", replay.task.candidate, replay.task.setup.device).close()

    return BaseCall(base.replay.prober, base.comparison, restart)


def _others_alone(checked: Checked, bypassed: Collection[int]) -> Comparison:
    """Compare the check's nodes alone again, leaving out the `bypassed` nodes."""
    rest = [node for node in checked.alone if node not in bypassed]
    return compare_alone(checked.replay.prober, rest, with_gradients=checked.check == "branches")


def _eager_fault(checked: Checked, base: Checked | None, search: Search) -> SearchResult:
    """Return the fault for a difference from eager mode.

    Eager mode has no subgraphs, so there is no failing subgraph to search for or to bypass.
    """
    assert checked.difference
    replay = checked.replay
    (located,) = as_findings(checked.difference).located
    fault = replace(located.fault, on_base=_difference_on_base(checked, base))
    if replay.task.program and not fault.op:
        op = _first_op_to_differ(replay)
        fault = replace(fault, op=op, slice=[op] if op else [])
    if checked.check == "eager" and not replay.task.setup.baseline.kind.is_eager:
        fault = replace(fault, wrong_side="baseline", side_evidence="It disagrees with eager mode.")
    if place := search.name_place("the whole model"):
        fault = replace(fault, sizes={place: dict(checked.sizes)})
    located = replace(located, fault=fault, matched=first_match(search.known, fault))
    return SearchResult([located], rest_passes=_leaves_nothing_unchecked(fault, replay))


def _leaves_nothing_unchecked(fault: Fault, replay: Replay) -> bool:
    """Return whether everything else was checked in spite of this fault.

    A crash hides the later ops of a model. After a wrong result, every tensor was still compared.
    """
    return bool(replay.task.program) or (fault.symptom != "crash" and bool(replay.graph.ops))


def _difference_on_base(checked: Checked, base: Checked | None) -> OnBase:
    """Return how the base behaves on the check that differs from eager mode here."""
    if not (base and base.is_wrong):
        return status_on_base(base.comparison.status if base else None)
    probes = (checked.comparison.probe, base.comparison.probe)
    failure, old_failure = (probe.failure if probe else None for probe in probes)
    if failure or old_failure:
        return crash_on_base(failure, old_failure)
    return "fail" if base.difference and is_within(checked.sizes, base.sizes) else "pass"


def _first_op_to_differ(replay: Replay) -> str | None:
    """Return the last op of the shortest prefix of a case that differs from eager mode."""
    task = replay.task
    if task.program[1:]:
        return None
    (entry,) = task.program
    for length in range(1, len(entry.built.case.steps) + 1):
        with capture(task.of_cases([entry.first_steps(length)]), replay.runner.pool) as (row,):
            for call in row.calls:
                names = [call.replay.graph.ops[node].name for node in call.replay.extractor.nodes]
                # A faulty to_static may have added ops that the case does not call.
                names = [name for name in names if name in entry.built.ops] or names
                if names and validate_call(call).agreement.mismatches:
                    return names[-1]
    return entry.built.ops[-1]
