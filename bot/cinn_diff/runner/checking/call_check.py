"""Judges one call and, when it fails, locates and diagnoses its faults.

A *call* is one captured run of a graph: its inputs and weights, and what the original model returned.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from ...core.arrays import all_finite
from ...core.graphs.cut import Cutter, readings
from ...core.graphs.graph import UNINITIALISED, Graph
from ...core.graphs.made_up_data import small_inputs
from ...core.judge.probe import Prober
from ...core.judge.runs import Failure
from ...core.judge.verdict import Judgement, Original, judge_alone, judge_rest, judge_whole
from ...core.results import CANDIDATE_WRONG, WITHIN_TOLERANCE, Mismatch
from ...core.rows.model_row import CallResult, Diagnosis
from ...core.search.blame import blame
from ...core.search.eager_difference import Difference, as_findings, explained
from ...core.search.locate import Findings, Located, Locator
from ...core.search.wrong_side import wrong_side
from ...wire.capture_files import TENSORS, Call
from ...wire.tensors import Stored, StoredTensors, append_tensor
from ..artifacts.fault_files import FaultFolders, FaultOrder, with_files
from ..artifacts.reproduce import Reproduction
from ..planning.search_budget import SearchBudget
from ..planning.tasks import Task
from ..processes.piece_runner import WorkerPieceRunner
from ..processes.worker_pool import WorkerPool

HALF_PRECISION = ("float16", "bfloat16")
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


class CallCheck:
    def __init__(
        self,
        task: Task,
        pool: WorkerPool,
        graph: Graph,
        call: Call,
        eager: EagerView | None = None,
        first_set: CallCheck | None = None,
    ) -> None:
        self.task = task
        self.graph = graph
        self.call = call
        self.eager = eager or EagerView()
        self.first_set = first_set
        self.cutter: Cutter = first_set.cutter if first_set else Cutter(graph, call.training)
        self.runner: WorkerPieceRunner = WorkerPieceRunner(
            pool, task.setup, self.cutter, call, first_set.runner if first_set else None
        )
        self.prober = Prober(self.runner, self.cutter, task.candidate, task.rules)
        self.original = self._original(call.reference, call.gradients)
        self._notes = [call.note] if call.note else []
        self._difference: Difference | None = None
        self._unstable = False
        # The nodes to judge, when it is not the whole graph.
        self._only: list[int] | None = None

    def second_set(self) -> CallCheck | None:
        """The same graph on the second set of data. This one must have been judged first."""
        if not self.call.second:
            return None
        call = replace(self.call.second, training=self.call.training)
        return CallCheck(self.task, self.runner.pool, self.graph, call, first_set=self)

    def with_small_inputs(self) -> CallCheck | None:
        """Its ops that have an epsilon, alone. Beside a variance near 1, a wrong one is within tolerance."""
        nodes, inputs = small_inputs(self.cutter, self.call.seed)
        if not nodes:
            return None
        file = self.runner.new_scratch() / TENSORS
        feeds = {value: append_tensor(file, array) for value, array in inputs.items()}
        check = CallCheck(
            self.task,
            self.runner.pool,
            self.graph,
            replace(self.call, feeds=self.call.feeds | feeds),
            first_set=self,
        )
        # Nothing is traced for these ops, so there is no earlier input to run them on.
        check.runner.first_set = None
        check._only = nodes
        return check

    def check(self, budget: SearchBudget) -> CallResult:
        return self.search(self.judge(), budget)

    def judge(self) -> Judgement:
        if self._only:
            return judge_alone(self.prober, self._only)
        names = self.graph.op_names
        if collective := sorted(name for name in names if name.startswith(COLLECTIVE)):
            message = (
                f"One graph cannot be replayed alone: {collective[0]} needs the other ranks. Run one rank."
            )
            return Judgement("error", message=message)
        eager_baseline = self.task.setup.baseline.kind.is_eager
        if self.eager.checked and (found := self.eager.difference()):
            return self._explained(Judgement("mismatch" if eager_baseline else "error"), found)
        judgement = (
            self._judge_with_draws() if self.graph.is_random else judge_whole(self.prober, self.original)
        )
        if self.first_set and (reason := self._why_unusable(judgement, self.first_set)):
            return Judgement("pass", notes=[f"The second set of data was dropped: {reason}"])
        if mismatch := judgement.against_original:
            return self._explained(judgement, self._difference_in(judgement, mismatch))
        if eager_baseline and not (self.first_set or self.call.eager or self.eager.checked):
            return Judgement(
                "error", message="The baseline is eager mode, which could not be compared; see the notes."
            )
        if judgement.status == "error" and judgement.failure and judgement.failure.blames_pipeline:
            hints = [hint for name, hint in NO_BACKWARD.items() if name in names and self.call.training]
            judgement.message = " ".join([*hints, str(judgement.message)])
        return judgement

    def search(
        self, judgement: Judgement, budget: SearchBudget, locator: Callable[..., Locator] = Locator
    ) -> CallResult:
        findings = Findings()
        if self._difference and judgement.status == "mismatch":
            findings = as_findings(self._difference)
        elif judgement.probe:
            self._unstable = judgement.status == "unstable"
            if judgement.status == "timeout":
                self.runner.shorten_deadlines()
            with budget.spending():
                findings = locator(self.prober, self.task.known, budget.has_time).find_faults(judgement)
        notes, values = list(self._notes), self.graph.values
        if lists := [self.graph.name(value) for value in self.graph.outputs if not values[value].dtype]:
            notes.append(f"Not compared, being no dense tensor: {', '.join(lists)}.")
        if (
            self.first_set
            and not self._only
            and judgement.status in CANDIDATE_WRONG
            and not all(it.known for it in findings.located)
        ):
            notes.append("It fails on the second set of data: other inputs, and constant weights moved.")
        results = (values[value] for node in self.cutter.nodes for value in self.cutter.gives[node])
        return CallResult(
            judgement,
            findings,
            notes,
            training=self.call.training,
            second_set=self.first_set is not None,
            half_precision=any(value.dtype in HALF_PRECISION for value in results),
            input_shapes=[list(stored.shape) for stored in self.call.inputs(self.graph)],
        )

    def diagnose(
        self, located: Located, budget: SearchBudget, folders: FaultFolders, try_it: bool = True
    ) -> Diagnosis:
        """Finds the guilty pass or stage and the wrong side, and writes the dumps and the reproducer."""
        if not located.nodes:
            return Diagnosis()
        task, found = self.task, Diagnosis()
        if blamed := bool(located.fault.op and budget.has_time()):
            with budget.spending():
                guilty = blame(self.prober, located.nodes, task.setup.baseline, budget.has_time)
                found = Diagnosis(
                    guilty, side=wrong_side(self.prober, located, guilty.guilty_pass, self._unstable)
                )
        elif located.fault.op:
            note = "The search ran out of time before it could name a pass or stage; raise search_budget."
            found = Diagnosis(notes=(note,))
        case = Reproduction(located.nodes, task.setup, task.candidate, task.rules)
        return with_files(found, FaultOrder(self.runner, case, located, blamed, try_it), folders)

    def _judge_with_draws(self) -> Judgement:
        graph = self.graph
        live = self.runner.record_draws() if graph.draws and not self.first_set else None
        if isinstance(live, Failure):
            return Judgement("error", message=f"Its random ops could not run: {live.message}", failure=live)
        drawing = {op.name for op in graph.ops if op.draws}
        unrecorded = {index for index, op in enumerate(graph.ops) if op.unrecorded}
        if drawing.difference(UNINITIALISED):
            self._notes.append("Its random ops were replaced by recorded draws, the same on both sides.")
        if empty := sorted(drawing.intersection(UNINITIALISED)):
            self._notes.append(
                f"What {', '.join(empty)} leaves uninitialised has no right value; both sides got zeros."
            )

        judgement = judge_whole(self.prober, self.original) if self.original.tensors else None
        same_draws = live and live.next_draw == self.call.next_draw and not (unrecorded or empty)
        if judgement is None or (judgement.against_original and not same_draws):
            if self.call.eager:
                self._notes.append("Eager mode draws other values, so to_static was not checked against it.")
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
            self._notes.append(f"The draws of {names} cannot be recorded; {outcome}.")
        return judgement

    def _why_unusable(self, judgement: Judgement, first_set: CallCheck) -> str | None:
        """Made-up data may be outside what the model takes. That is nobody's fault."""
        if judgement.status in WITHIN_TOLERANCE:
            return None
        own, made_up = (check.runner.run_baseline(self.cutter.whole()) for check in (first_set, self))
        if made_up.failure:
            return (
                f"the baseline cannot run it. {made_up.failure.message}"
                if made_up.failure.blames_pipeline
                else None
            )
        for name, array in made_up.tensors.items():
            if not all_finite(array) and name in own.tensors and all_finite(own.tensors[name]):
                return f"on it, the baseline's {name} is not finite."
        return None

    def _difference_in(self, judgement: Judgement, mismatch: Mismatch) -> Difference:
        error = next((it.max_abs_error for it in judgement.comparisons if it.tensor == mismatch.tensor), None)
        gradient = mismatch.tensor in self.cutter.gradient_names(self.cutter.whole())
        by_layer = self.eager.difference() if self.call.eager else None
        return Difference(mismatch, error, gradient, by_layer.layer if by_layer else None)

    def _explained(self, judgement: Judgement, difference: Difference) -> Judgement:
        self._difference = difference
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
