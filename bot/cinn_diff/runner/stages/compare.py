"""The third stage: compares the candidate with the baseline, on each call and each set of inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...core.checks import CheckName
from .other_inputs import compare_branch, compare_second_inputs, compare_small_inputs, count_branches
from .validate import Checked, Validation
from .whole_graph import compare_whole_graph

# The checks of one call, in order.
STEPS: tuple[CheckName, ...] = ("eager", "results", "second_inputs", "small_inputs")


@dataclass(frozen=True)
class DueCheck:
    check: CheckName
    validation: Validation
    branch: int = 0


@dataclass(frozen=True)
class GraphChecks:
    """The checks of one graph. They stop at the first that does not pass, to save time."""

    done: Sequence[Checked]
    # The checks that are still due if the last one turns out to be an expected failure.
    waiting: Sequence[DueCheck]


def compare(validations: Sequence[Validation], past_failures: bool = False) -> list[GraphChecks]:
    """Run the checks of all calls, and return them grouped by graph. A script calls a graph at every step."""
    graphs: dict[object, list[DueCheck]] = {}
    for validation in validations:
        steps = graphs.setdefault(validation.replay.call.folder, [])
        # A graph has the same branches at each call. If it has no branches, one check records that.
        branches = () if steps else range(max(1, count_branches(validation.replay)))
        steps += [DueCheck(check, validation) for check in STEPS]
        steps += [DueCheck("branches", validation, number) for number in branches]
    return [resume(GraphChecks([], steps), past_failures) for steps in graphs.values()]


def resume(graph_checks: GraphChecks, past_failures: bool = False) -> GraphChecks:
    """Run the waiting checks in order, and stop after the first that does not pass."""
    done = list(graph_checks.done)
    for place, step in enumerate(graph_checks.waiting):
        done.append(checked := _check(step, done))
        if not (checked.agrees or _only_later_calls_differ(checked) or (past_failures and checked.is_wrong)):
            return GraphChecks(done, graph_checks.waiting[place + 1 :])
    return GraphChecks(done, [])


def _only_later_calls_differ(checked: Checked) -> bool:
    """Return whether the model differs from eager mode only after its first call.

    The replay is of the first call, so it can still be compared then.
    """
    call = checked.difference.call if checked.difference else None
    return (
        checked.comparison.by_reference and call is not None and call > 1 and bool(checked.replay.graph.ops)
    )


def _check(step: DueCheck, earlier: Sequence[Checked]) -> Checked:
    """Run a due check of a call. `earlier` holds the graph's checks so far."""
    validation = step.validation
    replay = validation.replay
    # The other checks are on made-up inputs, which no training step has.
    training_step = (replay.call.step or 0) if replay.call.training and replay.task.training_steps else None
    if step.check == "eager":
        return replace(validation.eager, step=training_step)
    if step.check == "results":
        return replace(compare_whole_graph(validation), step=training_step)
    results = next(checked for checked in reversed(earlier) if checked.check == "results")
    if results.comparison.failure and (len(replay.extractor.nodes) == 1 or results.difference):
        # No part of the graph is left that could hide a fault, and each crash may cost a process.
        return Checked(step.check, exemption="nothing_to_check", replay=replay)
    if step.check == "second_inputs":
        return compare_second_inputs(validation)
    if step.check == "small_inputs":
        return compare_small_inputs(validation)
    return compare_branch(validation, step.branch)
