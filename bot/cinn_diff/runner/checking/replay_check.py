"""Judges the replay of one call, against the baseline's replay and against what the model itself gave."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ...core.graphs.cut import readings
from ...core.graphs.graph import UNINITIALISED
from ...core.judge.judgement import Judgement, Original
from ...core.judge.probe import Prober
from ...core.judge.runs import Failure
from ...core.judge.verdict import judge_rest, judge_whole
from ...core.results import Mismatch
from ...core.search.eager_difference import Difference, explained
from ...wire.tensors import Stored, StoredTensors
from ..planning.tasks import Task
from ..processes.piece_runner import WorkerPieceRunner

# Ops that talk to other ranks, which are not there in a replay.
COLLECTIVE = tuple(
    f"pd_op.{name}"
    for name in (
        *(
            "all_gather",
            "all_reduce",
            "all_to_all",
            "barrier",
            "c_all",
            "c_concat",
            "c_reduce",
            "c_broadcast",
        ),
        *("c_softmax", "global_gather", "global_scatter", "mp_allreduce", "p_recv", "p_send", "partial_send"),
        *("partial_recv", "recv_v2", "reduce_scatter", "send_v2", "sync_batch_norm"),
    )
)
NO_BACKWARD = {
    "pd_op.while": "Paddle cannot run backward through a static while loop. Use mode: eval, or unroll it.",
    "pd_op.pylayer": "A PyLayer's backward lives only in the process that defined it. Use mode: eval.",
}


@dataclass(frozen=True)
class EagerView:
    """What a comparison of the whole model with eager mode has to say of a row."""

    # It has been made, as it must be when the model is several graphs. Otherwise it is made on demand.
    checked: bool = False
    difference: Callable[[], Difference | None] = lambda: None


class ReplayCheck:
    def __init__(self, task: Task, runner: WorkerPieceRunner, prober: Prober, eager: EagerView) -> None:
        self.task, self.runner, self.prober, self.eager = task, runner, prober, eager
        self.call, self.cutter, self.graph = runner.call, runner.cutter, runner.cutter.graph
        self.original = self._original(self.call.reference, self.call.gradients)
        self.notes = [self.call.note] if self.call.note else []
        # How it differs from eager mode, once that is found.
        self.difference: Difference | None = None

    def judge(self) -> Judgement:
        names = self.graph.op_names
        if collective := sorted(name for name in names if name.startswith(COLLECTIVE)):
            message = (
                f"One graph cannot be replayed alone: {collective[0]} needs the other ranks. Run one rank."
            )
            return Judgement("error", message=message)
        eager_baseline = self.task.setup.baseline.kind.is_eager
        if self.eager.checked and (found := self.eager.difference()):
            return self._explained(
                Judgement("mismatch" if eager_baseline else "error", by_reference=not eager_baseline), found
            )
        judgement = (
            self._judge_with_draws() if self.graph.is_random else judge_whole(self.prober, self.original)
        )
        if mismatch := judgement.against_original:
            return self._explained(judgement, self._difference_in(judgement, mismatch))
        if eager_baseline and not (self.runner.first_set or self.call.eager or self.eager.checked):
            return Judgement(
                "error",
                message="The baseline is eager mode, which could not be compared; see the notes.",
                by_reference=True,
            )
        if judgement.status == "error" and judgement.failure and judgement.failure.blames_pipeline:
            hints = [hint for name, hint in NO_BACKWARD.items() if name in names and self.call.training]
            judgement.message = " ".join([*hints, str(judgement.message)])
        return judgement

    def _judge_with_draws(self) -> Judgement:
        graph = self.graph
        live = self.runner.record_draws() if graph.draws and not self.runner.first_set else None
        if isinstance(live, Failure):
            return Judgement("error", message=f"Its random ops could not run: {live.message}", failure=live)
        drawing = {op.name for op in graph.ops if op.draws}
        unrecorded = {index for index, op in enumerate(graph.ops) if op.unrecorded}
        if drawing.difference(UNINITIALISED):
            self.notes.append("Its random ops were replaced by recorded draws, the same on both sides.")
        if empty := sorted(drawing.intersection(UNINITIALISED)):
            self.notes.append(
                f"What {', '.join(empty)} leaves uninitialised has no right value; both sides got zeros."
            )

        judgement = judge_whole(self.prober, self.original) if self.original.tensors else None
        same_draws = live and live.next_draw == self.call.next_draw and not (unrecorded or empty)
        if judgement is None or (judgement.against_original and not same_draws):
            if self.call.eager:
                self.notes.append("Eager mode draws other values, so to_static was not checked against it.")
            self.call.eager = False
            outputs = (
                {value: live.values[value] for value in self.cutter.whole().outputs}
                if live and not unrecorded
                else {}
            )
            self.original = self._original(outputs, None)
            judgement = judge_whole(self.prober, self.original)
        if unrecorded:
            names, outcome = (
                ", ".join(sorted({graph.ops[index].name for index in unrecorded})),
                "both sides got the same seed",
            )
            if judgement.status in ("mismatch", "unstable") and (
                rest := [n for n in self.cutter.nodes if n not in unrecorded]
            ):
                judgement, outcome = (
                    judge_rest(self.prober, rest),
                    "it was set aside, and the rest was judged",
                )
            self.notes.append(f"The draws of {names} cannot be recorded; {outcome}.")
        return judgement

    def _difference_in(self, judgement: Judgement, mismatch: Mismatch) -> Difference:
        error = next((it.max_abs_error for it in judgement.comparisons if it.tensor == mismatch.tensor), None)
        gradient = mismatch.tensor in self.cutter.gradient_names(self.cutter.whole())
        by_layer = self.eager.difference() if self.call.eager else None
        return Difference(mismatch, error, gradient, by_layer.layer if by_layer else None)

    def _explained(self, judgement: Judgement, difference: Difference) -> Judgement:
        self.difference = difference
        compared = self.task.candidate if judgement.status == "mismatch" else self.task.setup.baseline
        return explained(judgement, difference, compared, self.call.eager or self.eager.checked)

    def _original(self, outputs: Mapping[int, Stored], gradients: Mapping[int, Stored] | None) -> Original:
        found = {"output": outputs, "gradient": gradients or {}, "updated": {}}
        reads = readings(self.graph, self.cutter.whole()).items()
        tensors = {
            name: found[read.role][read.value] for name, read in reads if read.value in found[read.role]
        }
        # Gradients that were decomposed while tracing are the candidate's work on both sides of the replay.
        is_the_reference = self.call.decomposed_gradients or (
            self.call.eager and self.task.setup.baseline.kind.is_eager
        )
        return Original(StoredTensors(tensors), gradients is not None, is_the_reference)
