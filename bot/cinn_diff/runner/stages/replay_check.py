"""Judges the replay of one call, against the baseline's replay and against what the model itself gave."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from ...core.graphs.cut import readings
from ...core.graphs.graph import UNINITIALISED
from ...core.judge.judgement import Judgement, Original
from ...core.judge.probe import Prober
from ...core.judge.runs import Failure
from ...core.judge.verdict import compare_original, judge_by_original, judge_rest, judge_whole
from ...core.results import Mismatch, status_of
from ...core.search.eager_difference import Difference, crashed, explained
from ...wire.tensors import Stored, StoredTensors
from ..planning.tasks import Task
from ..processes.piece_runner import WorkerPieceRunner

NO_BACKWARD = "Paddle cannot run backward through a static while loop. Use mode: eval, or unroll it."
SMALLEST_GRAPH = "MIN_GRAPH_SIZE"
SMALL_FRAGMENTS = f"SOT compiled small fragments too: set {SMALLEST_GRAPH}=0 to reproduce it."


@dataclass(frozen=True)
class EagerView:
    """What a comparison of the whole model with eager mode has to say of a row."""

    checked: bool = False
    # Only the row's first call on each rank gets it, so that it is told once.
    difference: Difference | None = None


class ReplayCheck:
    def __init__(self, task: Task, runner: WorkerPieceRunner, prober: Prober, eager: EagerView) -> None:
        self.task, self.runner, self.prober, self.eager = task, runner, prober, eager
        self.call, self.cutter, self.graph = runner.call, runner.cutter, runner.cutter.graph
        self.original = self._original(self.call.reference, self.call.gradients)
        self.notes = [self.call.note] if self.call.note else []
        if names := sorted({str(self.graph.ops[index].collective) for index in self.graph.collectives}):
            self.notes.append(
                f"The results of {', '.join(names)} were recorded, and what each rank sends was compared."
            )
        # How it differs from eager mode, once that is found.
        self.difference: Difference | None = None

    def judge(self) -> Judgement:
        if name := next(
            (op.collective for op in self.graph.ops if op.collective and op.role != "source"), None
        ):
            message = (
                f"One graph cannot be replayed alone: {name} needs the other ranks, and was not recorded."
            )
            return Judgement("error", message=message)
        eager_baseline, found = self.task.setup.baseline.kind.is_eager, self.eager.difference
        if found and not self.graph.ops:
            return self._of_live_model(found)
        judgement = (
            self._judge_with_draws() if self.graph.is_random else judge_whole(self.prober, self.original)
        )
        if judgement.by_reference and judgement.failure and judgement.failure.blames_pipeline:
            judgement = self._without_plain_kernels(judgement)
            if judgement.status in ("error", "crash"):
                return judgement
        if mismatch := judgement.against_original:
            return self._explained(judgement, self._difference_in(judgement, mismatch))
        if found and not self._candidate_is_free_of(found):
            return self._of_live_model(found)
        if eager_baseline and not (self.runner.first_set or self.call.eager or self.eager.checked):
            return Judgement(
                "error",
                message="The baseline is eager mode, which could not be compared; see the notes.",
                by_reference=True,
            )
        return judgement

    def _of_live_model(self, found: Difference) -> Judgement:
        if self.task.setup.baseline.kind.is_eager:
            return self._explained(Judgement(status_of(found.mismatch.symptom)), found)
        return self._explained(Judgement("error", by_reference=True), found)

    def _candidate_is_free_of(self, found: Difference) -> bool:
        """The live model ran plain kernels. If their replay differs too, the candidate was compared."""
        if not (found.call == 1 and self.original.is_the_reference and self.task.candidate.kind.compiles):
            return False
        whole, rules = self.cutter.whole(), replace(self.prober.rules, by_element=False)
        plain = self.runner.run_baseline(whole)
        return bool(
            plain.failure or compare_original(self.prober, whole, plain, self.original, rules).mismatches
        )

    def _without_plain_kernels(self, judgement: Judgement) -> Judgement:
        """For a replay that fails. When eager mode is the baseline and ran, that is no reason to give up."""
        whole, call = self.cutter.whole(), self.call
        finished = not call.training or call.gradients is not None or self.eager.difference
        ran = call.eager and finished and not self.runner.first_set
        if self.task.setup.baseline.kind.is_eager and ran and self.runner.run_baseline(whole).failure:
            candidate = self.runner.run_candidate(whole, self.task.candidate)
            if candidate.failure and candidate.failure.kind == "crash":
                judgement = Judgement("crash", failure=candidate.failure)
                return self._explained(judgement, self._crash_at_its_op(candidate.failure))
            if candidate.engagement.switched_on:
                return judge_by_original(self.prober, whole, candidate, self.original, self.prober.rules)
        hints = [NO_BACKWARD] if call.training and "pd_op.while" in self.graph.op_names else []
        return replace(judgement, message=" ".join([*hints, str(judgement.message)]))

    def _crash_at_its_op(self, failure: Failure) -> Difference:
        """No baseline gives values at a cut, so it is the last op of the shortest start that fails alike."""
        nodes, found = self.cutter.nodes, replace(crashed(failure.message), call=1)

        def fails(count: int, backward: bool) -> bool:
            piece = self.cutter.cut(nodes[:count])
            run = self.runner.run_candidate(piece if backward else piece.forward_only(), self.task.candidate)
            return run.failure is not None and run.failure.signature == failure.signature

        for backward in (False, True)[: 1 + self.call.training]:
            if nodes and fails(len(nodes), backward):
                counts = range(1, len(nodes))
                op = self.graph.ops[nodes[bisect_left(counts, True, key=partial(fails, backward=backward))]]
                return replace(found, op=op.name, layer=op.layer, source=op.source, gradient=backward)
        return found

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
            if self.call.eager and not self.eager.checked:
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
        live = self.eager.difference if self.call.eager else None
        return Difference(mismatch, error, gradient, *((live.layer, 1) if live else ()))

    def _explained(self, judgement: Judgement, difference: Difference) -> Judgement:
        self.difference = difference
        task, live = self.task, difference is self.eager.difference
        compared = (
            task.capturing if live else task.setup.baseline if judgement.by_reference else task.candidate
        )
        judgement = explained(judgement, difference, compared, self.call.eager or live)
        if not task.model.full_graph and self.runner.pool.environment(task.capturing)[SMALLEST_GRAPH] == "0":
            judgement.message = f"{judgement.message} {SMALL_FRAGMENTS}"
        return judgement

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
