"""Compares a graph on generated inputs, to expose faults that the model's own inputs hide."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace

from ...core.arrays import all_finite, all_nan
from ...core.checks import Exemption
from ...core.compare.comparison import Comparison, error, lack_of_evidence, no_longer_finite
from ...core.compare.runs import Failure
from ...core.compare.verdict import compare_alone
from ...core.graphs.graph import Op
from ...core.graphs.made_up_data import scaled_down, small_inputs
from ...core.names import some_of
from ...wire.tensors import Stored
from .capture import CapturedCall
from .replay import Replay
from .validate import Checked, Validation, validate_call
from .whole_graph import compare_whole_graph

# Each try is one run of the baseline, with no new compile.
MAX_TRIES = 32
NO_SECOND_SET = (
    "No second input set could be made on which the baseline runs and gives finite numbers. "
    "Give the model `other_inputs`, or set second_set: off."
)


class _BaselineTrouble(Exception):
    """The baseline failed for a reason that says nothing about its inputs, such as a full disk."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def compare_second_inputs(own: Validation) -> Checked:
    """Compare the graph on the second input set.

    The generated data may be invalid for the model. Then only the part that the baseline accepts is used.
    """
    replay = own.replay
    if not replay.second:
        exemption: Exemption = "nothing_to_check" if replay.task.model.second_set else "switched_off"
        return Checked("second_inputs", exemption=exemption, replay=replay)
    second = validate_call(CapturedCall(replay.second))
    checked = _compare_second(second)
    if _is_conclusive(own, second, checked):
        return checked
    try:
        feeds = _valid_feeds(own, replay.second)
    except _BaselineTrouble as trouble:
        return replace(checked, comparison=error("No second input set could be made", trouble.failure))
    if feeds:
        return _compare_milder(own, replay.second, feeds)
    if checked.agrees and not lack_of_evidence([checked.comparison.evidence]):
        return checked
    failure = second.baseline.failure
    message = f"{NO_SECOND_SET} {failure.message}" if failure else NO_SECOND_SET
    return replace(checked, comparison=Comparison("error", message=message, by_reference=True))


def compare_small_inputs(own: Validation) -> Checked:
    """Compare each op that has an epsilon alone, on small inputs.

    With a variance near 1, the effect of a wrong epsilon stays within the tolerance.
    """
    replay = own.replay
    if not replay.task.model.second_set:
        return Checked("small_inputs", exemption="switched_off", replay=replay)
    nodes, inputs = small_inputs(replay.extractor, replay.call.seed, replay.runner.read)
    if not nodes:
        return Checked("small_inputs", exemption="nothing_to_check", replay=replay)
    small = _for_nodes(replay, nodes, replay.store(inputs))
    if isinstance(small, Failure):
        return Checked("small_inputs", error("No small inputs could be made", small, True), replay=replay)
    return Checked("small_inputs", compare_alone(small.prober, nodes, False), replay=small, alone=nodes)


def count_branches(replay: Replay) -> int:
    """Return the largest number of branches that any single op of the graph has."""
    return max((replay.graph.ops[node].branch_count for node in replay.extractor.nodes), default=0)


def compare_branch(own: Validation, number: int) -> Checked:
    """Compare each control-flow op alone, and force it to take the branch with this number."""
    replay = own.replay
    nodes = [node for node in replay.extractor.nodes if replay.graph.ops[node].branch_count > number]
    if not nodes:
        return Checked("branches", exemption="nothing_to_check", replay=replay)
    other = _for_nodes(replay, nodes, {}, number)
    if isinstance(other, Failure):
        comparison = error("The inputs of the model's branches could not be computed", other, True)
        return Checked("branches", comparison, replay=replay)
    skipped = [node for node in nodes if _rejects_its_inputs(other, node)]
    notes = [_skipped_branch(replay.graph.ops[node]) for node in skipped]
    nodes = [node for node in nodes if node not in skipped]
    if not nodes:
        return Checked("branches", Comparison("pass", notes=notes), "invalid_input", replay=other)
    comparison = replace(compare_alone(other.prober, nodes, True), notes=notes)
    if comparison.probe:
        comparison = replace(comparison, message="A branch that the model's own inputs do not take is wrong.")
    return Checked("branches", comparison, replay=other, alone=nodes)


def _skipped_branch(op: Op) -> str:
    """Return the note for an op whose forced branch could not be compared."""
    place = f"{op.name} at {op.source}" if op.source else op.name
    return f"A branch of {place} was not compared, since the baseline gives no result there on these inputs."


def _compare_second(second: Validation) -> Checked:
    """Compare the sides on the second input set, or return its failed eager check."""
    checked = compare_whole_graph(second) if second.eager.agrees else second.eager
    return replace(checked, check="second_inputs")


def _compare_milder(own: Validation, second: Replay, feeds: dict[int, Stored]) -> Checked:
    """Compare on `feeds`, which are the part of the second input set that the baseline accepts."""
    replay = own.replay
    checked = _compare_second(validate_call(CapturedCall(replay.with_feeds(feeds, as_second_set=True))))
    names = [replay.graph.name(value) for value in _changed_feeds(own, second) if value not in feeds]
    if not names:
        return checked
    note = (
        f"The baseline accepts no other values for {some_of(names)}, "
        "so the second input set leaves them unchanged."
    )
    return replace(checked, comparison=replace(checked.comparison, notes=[*checked.comparison.notes, note]))


def _changed_feeds(own: Validation, second: Replay) -> dict[int, Stored]:
    """Return the inputs and weights of the second input set that differ from the first."""
    first = own.replay.call.feeds
    return {value: stored for value, stored in second.call.feeds.items() if stored != first.get(value)}


def _is_conclusive(own: Validation, second: Validation, checked: Checked) -> bool:
    """Return whether the result can be trusted, although the data may be outside the model's valid range."""
    if failure := second.baseline.failure:
        # If eager mode is the baseline, the candidate may have been compared with eager mode instead.
        return second.eager.agrees or not failure.blames_pipeline
    comparison = checked.comparison
    # An element that is NaN on both sides is not compared. Other elements that differ are still a fault.
    if comparison.probe and comparison.probe.symptom == "values":
        return True
    doubtful = comparison.evidence.uncompared if checked.agrees else list(second.baseline.tensors)
    return not no_longer_finite(
        own.baseline.tensors, {name: second.baseline.tensors[name] for name in doubtful}
    )


def _valid_feeds(own: Validation, second: Replay) -> dict[int, Stored]:
    """Return the largest part of the second input set on which the baseline runs and stays finite."""
    replay = own.replay

    def is_valid(feeds: dict[int, Stored]) -> bool:
        """Return whether the baseline runs on these feeds, and its finite results stay finite."""
        trial = replay.with_feeds(feeds, as_second_set=True)
        run = trial.runner.run_baseline(replay.extractor.whole())
        if run.failure and not run.failure.blames_pipeline:
            raise _BaselineTrouble(run.failure)
        return not (run.failure or no_longer_finite(own.baseline.tensors, run.tensors))

    changed = _changed_feeds(own, second)
    kept = _largest_valid_part(changed, is_valid)
    left = (value for value in changed if value not in kept and value in replay.call.feeds)
    scaled = {value: scaled_down(replay.call.feeds[value].read()) for value in left}
    nearer = replay.store({value: array for value, array in scaled.items() if array is not None})
    return kept | nearer if nearer and is_valid(kept | nearer) else kept


def _largest_valid_part(
    feeds: dict[int, Stored], is_valid: Callable[[dict[int, Stored]], bool]
) -> dict[int, Stored]:
    """Return as many of `feeds` as are valid together, found by halving. All of them together are invalid."""
    kept: dict[int, Stored] = {}
    invalid = deque([list(feeds)])
    for _ in range(MAX_TRIES // 2):
        while invalid and len(invalid[0]) < 2:
            invalid.popleft()
        if not invalid:
            break
        values = invalid.popleft()
        for half in (values[: len(values) // 2], values[len(values) // 2 :]):
            trial = kept | {value: feeds[value] for value in half}
            if is_valid(trial):
                kept = trial
            else:
                invalid.append(half)
    return kept


def _for_nodes(
    replay: Replay, nodes: Sequence[int], made_up: dict[int, Stored], branch: int | None = None
) -> Replay | Failure:
    """Return a replay that gives these nodes the `made_up` values, and the baseline's values for the rest."""
    needed = {value for node in nodes for value in replay.extractor.cut([node]).inputs}
    feeds = replay.runner.feeds(sorted(needed.difference(made_up)))
    return feeds if isinstance(feeds, Failure) else replay.with_feeds(feeds | made_up, branch=branch)


def _rejects_its_inputs(other: Replay, node: int) -> bool:
    """Return whether a forced branch raises, loops for ever or gives only NaNs on the baseline.

    The branch's condition may exist to protect it from exactly these inputs. Any other problem occurs again
    in the comparison, and leaves the check unresolved.
    """
    op = other.graph.ops[node]
    has_loop = "pd_op.while" in (op.name, *op.nested)
    if has_loop:
        other.runner.shorten_deadlines()
    baseline = other.runner.run_baseline(other.extractor.cut([node]))
    if failure := baseline.failure:
        raises = failure.kind == "crash" and not failure.is_expensive
        return raises or (has_loop and failure.kind == "timeout")
    tensors = baseline.tensors.values()
    if all(map(all_finite, tensors)):
        return False
    return all_nan(tensors) or other.prober.probe([node]).symptom == "nan"
