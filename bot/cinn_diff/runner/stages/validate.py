"""The second stage: compares the baseline's replay with the results of the model itself.

Without this stage, a fault that both replays share would cancel out.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...core.arrays import Array, digest_of
from ...core.checks import Exemption
from ...core.compare.agreement import Agreement
from ...core.compare.comparison import Comparison, EagerReference, error
from ...core.compare.difference import Difference
from ...core.compare.runs import Failure, Run
from ...core.compare.verdict import (
    NO_BASELINE,
    compare_with_reference,
    mismatch_with_reference,
    whole_graph_rules,
)
from ...core.faults.error_size import Sizes, sizes_of
from ...core.graphs.graph import UNINITIALISED
from ...core.graphs.subgraphs import readings
from ...core.results import status_of
from ...core.rows.model_row import CallResult
from ...core.search.eager_difference import explained
from ...wire.requests import Draws
from ...wire.tensors import Stored, StoredTensors
from .capture import CapturedCall, CapturedRow, capture
from .replay import Replay

NO_BACKWARD = "Paddle cannot run backward through a static while loop. Use mode: eval, or unroll it."
SMALLEST_GRAPH = "MIN_GRAPH_SIZE"
SMALL_FRAGMENTS = f"SOT compiled small fragments too: set {SMALLEST_GRAPH}=0 to reproduce it."


@dataclass(frozen=True, kw_only=True)
class Checked(CallResult):
    """One check of a call, with the replay on which its faults can be searched."""

    replay: Replay
    # How the model differs from eager mode, if that is the failure, and the sizes of the errors.
    difference: Difference | None = None
    sizes: Sizes = field(default_factory=dict)
    # The nodes that were compared alone. Empty when the whole graph was compared.
    alone: Sequence[int] = ()


@dataclass(frozen=True)
class Validation:
    """The baseline of one call, and whether it can be trusted."""

    captured: CapturedCall
    eager: Checked
    baseline: Run = field(default_factory=Run)
    reference: EagerReference = field(default_factory=EagerReference)
    # How well the baseline's replay agrees with the eager reference.
    agreement: Agreement = field(default_factory=lambda: Agreement([]))

    @property
    def replay(self) -> Replay:
        return self.captured.replay


def validate(row: CapturedRow) -> list[Validation]:
    """Check the baseline of each of the row's calls against the model's own results."""
    validations = [validate_call(call) for call in row.calls]
    return (
        [_as_fault_of_case(validation, row) for validation in validations]
        if row.task.program
        else validations
    )


def validate_call(captured: CapturedCall) -> Validation:
    """Replay one call on the baseline, and compare the result with the eager reference."""
    replay = captured.replay
    live = captured.live_difference
    if live and not replay.graph.ops:
        return Validation(captured, live_difference(captured, live))
    draws = replay.runner.record_draws() if replay.graph.draws else None
    if obstacle := _obstacle(replay, draws):
        return Validation(captured, Checked("eager", obstacle, replay=replay))
    assert not isinstance(draws, Failure)

    baseline = replay.prober.whole.baseline()
    reference = reference_of(replay)
    if baseline.failure:
        return Validation(captured, _without_baseline(captured, baseline.failure), baseline, reference)
    if not baseline.compile_stats.is_plain:
        return Validation(captured, Checked("eager", Comparison("error", message=NO_BASELINE), replay=replay))

    agreement = _agreement(replay, baseline, reference)
    has_eager = replay.call.eager
    if replay.graph.is_random and (
        not reference.tensors or (agreement.mismatches and not _drew_alike(replay, draws))
    ):
        # The run that recorded the draws then gives the reference in place of the model.
        has_eager = False
        reference = _eager_reference(replay, _outputs_while_drawing(replay, draws), None, has_eager)
        agreement = _agreement(replay, baseline, reference)

    if reference.replaces_baseline:
        # A difference from the reference is then the candidate's fault, which the next stage looks for.
        eager = _eager_outcome(captured, has_eager)
    elif agreement.mismatches:
        comparison = Comparison("error", agreement.comparisons, by_reference=True)
        eager = replay_difference(captured, comparison, agreement, reference, baseline)
    else:
        eager = live_difference(captured, live) if live else _eager_outcome(captured, has_eager)
    notes = [*_notes(replay), *eager.comparison.notes]
    eager = replace(eager, comparison=replace(eager.comparison, notes=notes))
    return Validation(captured, eager, baseline, reference, agreement)


def reference_of(replay: Replay) -> EagerReference:
    """Return the results that the model itself gave on this call."""
    return _eager_reference(replay, replay.call.reference, replay.call.gradients, replay.call.eager)


def live_difference(captured: CapturedCall, difference: Difference) -> Checked:
    """Return the check for a difference that was found between the live model and eager mode."""
    task = captured.replay.task
    mismatch = difference.mismatch
    comparison = Comparison("error", by_reference=True)
    if task.setup.baseline.kind.is_eager:
        comparison = Comparison(status_of(mismatch.symptom))
    # The same error on an earlier call, or first in another tensor, is another fault.
    place = f"{mismatch.tensor} on call {difference.call}"
    sizes = {
        kind: replace(size, detail="; ".join(filter(None, [place, size.detail])))
        for kind, size in difference.sizes.items()
    }
    return explained_difference(captured, comparison, difference, sizes)


def replay_difference(
    captured: CapturedCall, comparison: Comparison, agreement: Agreement, reference: EagerReference, run: Run
) -> Checked:
    """Return the check for a replay that differs from the eager reference."""
    replay = captured.replay
    mismatch = mismatch_with_reference(agreement, reference, run, whole_graph_rules(replay.prober))
    reads = readings(replay.graph, replay.extractor.whole())
    errors = (found.max_abs_error for found in agreement.comparisons if found.tensor == mismatch.tensor)
    difference = Difference(mismatch, next(errors, None), reads[mismatch.tensor].role == "gradient")
    if replay.call.eager and (live := captured.live_difference):
        difference = replace(difference, layer=live.layer, call=1, op=live.op, source=live.source)
        ran_plain_kernels = comparison.by_reference or not replay.task.candidate.kind.compiles
        if ran_plain_kernels and live.call == 1 and not live.message:
            # The live model showed the same difference, and its report has the user's names and the cause.
            difference = replace(live)
    wrong = {found.tensor: reads[found.tensor].role for found in agreement.mismatches}
    sizes = sizes_of(wrong, reference.tensors, run.tensors, replay.task.rules.tolerances)
    return explained_difference(captured, comparison, difference, sizes)


def explained_difference(
    captured: CapturedCall, comparison: Comparison, difference: Difference, sizes: Sizes
) -> Checked:
    """Return the eager check for a difference, with a message that explains it."""
    replay = captured.replay
    task = replay.task
    is_live = difference is captured.live_difference
    compared = task.setup.baseline if comparison.by_reference else task.candidate
    comparison = explained(
        comparison,
        difference,
        task.capturing if is_live else compared,
        replay.call.eager or is_live,
        task.source.runs_eagerly,
    )
    if not task.model.full_graph and replay.runner.pool.environment(task.capturing)[SMALLEST_GRAPH] == "0":
        comparison = replace(comparison, message=f"{comparison.message} {SMALL_FRAGMENTS}")
    return Checked("eager", comparison, replay=replay, difference=difference, sizes=sizes)


def baseline_error(replay: Replay, failure: Failure) -> Comparison:
    """Return the error for a call on which the baseline could not run."""
    comparison = error("The baseline could not run", failure, by_reference=True)
    if replay.call.training and "pd_op.while" in replay.graph.op_names:
        return replace(comparison, message=f"{NO_BACKWARD} {comparison.message}")
    return comparison


def _obstacle(replay: Replay, draws: Draws | Failure | None) -> Comparison | None:
    """Return an error that says why the graph cannot be replayed and compared, or None if it can."""
    graph = replay.graph
    if name := next((op.collective for op in graph.ops if op.collective and op.role != "source"), None):
        message = f"One graph cannot be replayed alone: {name} needs the other ranks, and was not recorded."
        return Comparison("error", message=message)
    if isinstance(draws, Failure):
        return error("Its random ops could not run", draws)
    # Any other output without a dtype is an optional result that its op does not give.
    makers = (op for op in graph.ops if op.nested or "array" in op.name)
    lists = (value for op in makers for value in op.outputs if not graph.values[value].dtype)
    if names := [graph.name(value) for value in lists if value in graph.outputs]:
        message = f"{names[0]} is a list of tensors that a loop builds, which cannot be compared. Stack it."
        return Comparison("error", message=message, by_reference=True)
    return None


def _without_baseline(captured: CapturedCall, failure: Failure) -> Checked:
    """Return the eager check for a call on which plain kernels failed.

    If eager mode is the baseline and ran, the check passes, since the candidate can be compared with it.
    """
    replay = captured.replay
    call = replay.call
    finished = not call.training or call.gradients is not None or captured.live_difference
    has_reference = call.eager and finished
    if replay.task.setup.baseline.kind.is_eager and has_reference and failure.blames_pipeline:
        return Checked("eager", replay=replay)
    return Checked("eager", baseline_error(replay, failure), replay=replay)


def _eager_outcome(captured: CapturedCall, has_eager: bool) -> Checked:
    """Return the outcome for a call in which no difference from eager mode was found."""
    replay = captured.replay
    task = replay.task
    if has_eager or replay.runner.first_set:
        return Checked("eager", replay=replay)
    if task.setup.baseline.kind.is_eager:
        return Checked("eager", _eager_as_baseline(captured), replay=replay)
    if captured.checked_live:
        return Checked("eager", replay=replay)
    exemption: Exemption = "no_right_value" if replay.call.eager else "no_eager_model"
    # The capture's own check is among the row's checks too, and decides the status if it is unresolved.
    if replay.call.eager or captured.eager_checks or _export_differs(replay) or not task.source.runs_eagerly:
        lacking = (
            "to_static was not checked against eager mode, "
            f"since a {task.source.key} model cannot run eagerly."
        )
        notes = [] if task.source.runs_eagerly or not task.source.loader else [lacking]
        return Checked("eager", Comparison("pass", notes=notes), exemption, replay=replay)
    message = "to_static could not be compared with eager mode, so the baseline cannot be trusted."
    return Checked("eager", Comparison("error", message=message, by_reference=True), replay=replay)


def _eager_as_baseline(captured: CapturedCall) -> Comparison:
    """Decide whether the replay on plain kernels may replace an eager baseline that gave no reference.

    It may only if the live model has shown that the two agree.
    """
    if _export_differs(captured.replay):
        message = (
            "The baseline is eager mode, and paddle.jit.save changes the program. "
            f"{captured.replay.call.note}"
        )
    elif captured.checked_live:
        return Comparison("pass")
    else:
        reasons = (check.reason or "" for check in captured.eager_checks if check.outcome == "unresolved")
        message = " ".join(["The baseline is eager mode, which could not be compared.", *reasons])
    return Comparison("error", message=message, by_reference=True)


def _export_differs(replay: Replay) -> bool:
    """Return whether paddle.jit.save changes the traced program, so that it has no eager reference."""
    exports = any(kind.exports for kind in replay.task.model.pipeline_kinds)
    return exports and bool(replay.call.note) and not replay.call.reference


def _as_fault_of_case(validation: Validation, row: CapturedRow) -> Validation:
    """Turn a case's difference from eager mode into a fault, which can be accepted like any other.

    A result that changes between runs, such as uninitialised memory, has no correct value and stays
    unresolved.
    """
    eager = validation.eager
    replay = validation.replay
    if not (eager.difference and eager.comparison.by_reference and validation.agreement.mismatches):
        return validation
    if replay.prober.uninitialised(replay.extractor.whole(), validation.agreement.mismatches):
        return validation
    digest = _digest(validation)
    with capture(row.task, row.pool) as (again,):
        if [_digest(validate_call(call)) for call in again.calls] != [digest]:
            return validation
    comparison = Comparison("mismatch", validation.agreement.comparisons, digest=digest)
    comparison = explained(comparison, eager.difference, row.task.setup.baseline, eager=True)
    return replace(validation, eager=replace(eager, comparison=comparison))


def _digest(validation: Validation) -> str:
    """Return a digest of the eager reference and the baseline's results."""
    arrays: list[Array] = [*validation.reference.tensors.values(), *validation.baseline.tensors.values()]
    return digest_of(arrays)


def _agreement(replay: Replay, baseline: Run, reference: EagerReference) -> Agreement:
    """Compare the baseline's results on the whole graph with the eager reference."""
    prober = replay.prober
    return compare_with_reference(
        prober, replay.extractor.whole(), baseline, reference, whole_graph_rules(prober)
    )


def _drew_alike(replay: Replay, draws: Draws | None) -> bool:
    """Return whether the recorded draws are the same as those of the model's eager run."""
    ops = replay.graph.ops
    is_recorded = not any(op.unrecorded or (op.draws and op.name in UNINITIALISED) for op in ops)
    is_own = not replay.runner.first_set
    return bool(draws and is_own and is_recorded and draws.next_draw == replay.call.next_draw)


def _outputs_while_drawing(replay: Replay, draws: Draws | None) -> dict[int, Stored]:
    """Return the outputs of the run that recorded the draws, or none if they are no reference."""
    if not draws or replay.runner.first_set or any(op.unrecorded for op in replay.graph.ops):
        return {}
    return {value: draws.values[value] for value in replay.extractor.whole().outputs}


def _eager_reference(
    replay: Replay, outputs: Mapping[int, Stored], gradients: Mapping[int, Stored] | None, is_eager: bool
) -> EagerReference:
    """Return stored outputs and gradients as a reference, under the names that a replay uses."""
    found = {"output": outputs, "gradient": gradients or {}, "updated": {}}
    reads = readings(replay.graph, replay.extractor.whole()).items()
    tensors = {name: found[read.role][read.value] for name, read in reads if read.value in found[read.role]}
    # Gradients that were decomposed while tracing are the candidate's work on both sides of the replay.
    replaces_baseline = replay.call.decomposed_gradients or (
        is_eager and replay.task.setup.baseline.kind.is_eager
    )
    return EagerReference(StoredTensors(tensors), gradients is not None, replaces_baseline)


def _notes(replay: Replay) -> Iterator[str]:
    """Yield notes on collectives, random ops, uninitialised memory and uncompared outputs."""
    graph = replay.graph
    if names := sorted({str(graph.ops[index].collective) for index in graph.collectives}):
        yield f"The results of {', '.join(names)} were recorded, and what each rank sends was compared."
    drawing = {op.name for op in graph.ops if op.draws}
    if drawing.difference(UNINITIALISED):
        yield "Its random ops were replaced by recorded draws, the same on both sides."
    if empty := sorted(drawing.intersection(UNINITIALISED)):
        yield f"What {', '.join(empty)} leaves uninitialised has no right value; both sides got zeros."
    if absent := [graph.name(value) for value in graph.outputs if not graph.values[value].dtype]:
        yield f"These outputs were not compared, because they are not dense tensors: {', '.join(absent)}."
