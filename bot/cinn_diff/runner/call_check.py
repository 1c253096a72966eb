"""Judges one call and, when it fails, locates and diagnoses its faults.

A *call* is one captured run of a graph: its inputs and weights, and what the original model returned.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..core.blame import Blame, blame
from ..core.cut import Cutter
from ..core.graph import Graph
from ..core.locate import Findings, Located, Locator
from ..core.probe import Prober
from ..core.rows import CallResult, Diagnosis
from ..core.runs import Failure
from ..core.verdict import Judgement, judge_whole
from ..wire.capture_files import Call
from ..wire.tensors import Stored, StoredTensors
from .fault_files import REPRO, save_dumps, write_reproducer
from .piece_runner import WorkerPieceRunner
from .reproduce import Reproduction
from .search_budget import SearchBudget
from .tasks import Task
from .worker_pool import WorkerPool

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


@dataclass
class FaultFolders:
    """Hands out a row's own folder for its first fault, and one inside it for each further fault."""

    out: Path
    row: Path
    _count: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    def next(self) -> Path:
        number = next(self._count)
        return self.row if number == 1 else self.row / f"fault-{number}"


class CallCheck:
    def __init__(self, task: Task, pool: WorkerPool, graph: Graph, call: Call) -> None:
        self.task = task
        self.graph = graph
        self.call = call
        self.reference = self._named(call.reference)
        self.cutter = Cutter(graph, call.training)
        self.runner = WorkerPieceRunner(pool, task.setup, self.cutter, call)
        self.prober = Prober(self.runner, self.cutter, task.candidate, task.rules)

    def check(self, budget: SearchBudget) -> CallResult:
        judgement = self._judge()
        findings = Findings()
        if judgement.evidence:
            if judgement.status == "timeout":
                self.runner.shorten_deadlines()
            with budget.spending():
                findings = Locator(self.prober, self.task.known, budget.has_time).find_faults(judgement)
        return CallResult(
            judgement,
            findings,
            self._notes(),
            training=self.call.training,
            has_gradients=bool(self.cutter.whole().gradients),
            half_precision=self._computes_in_half_precision(),
            input_shapes=[list(stored.shape) for stored in self.call.inputs(self.graph)],
        )

    def diagnose(self, located: Located, budget: SearchBudget, folders: FaultFolders) -> Diagnosis:
        """Finds the guilty pass or stage, and writes the dumps and the reproducer."""
        task, notes, folder = self.task, [], folders.next()
        blamed, dumps, repro = Blame(), [], None
        if located.fault.op and budget.has_time():
            with budget.spending():
                blamed = blame(self.prober, located.nodes, task.setup.baseline)
                piece = self.cutter.cut(located.nodes)
                dumps = save_dumps(self.runner, piece, task.candidate, blamed.guilty_pass, folder)
        elif located.fault.op:
            notes.append(
                "The search ran out of time before it could name a pass or stage; raise search_budget."
            )
        if write_reproducer(
            self.runner, Reproduction(located.nodes, task.setup, task.candidate, task.rules), folder
        ):
            repro = str((folder / REPRO).relative_to(folders.out))
        else:
            notes.append("No reproducer is offered: the slice did not fail again in a fresh process.")
        return Diagnosis(
            blamed, tuple(str(file.relative_to(folders.out)) for file in dumps), repro, tuple(notes)
        )

    def _judge(self) -> Judgement:
        names = self.graph.op_names
        if collective := sorted(name for name in names if name.startswith(COLLECTIVE)):
            message = (
                f"One graph cannot be replayed alone: {collective[0]} needs the other ranks. Run one rank."
            )
            return Judgement("error", message=message)
        if self.graph.draws:
            live = self.runner.record_draws()
            if isinstance(live, Failure):
                return Judgement(
                    "error", message=f"Its random ops could not run: {live.message}", failure=live
                )
            if not any(op.unrecorded for op in self.graph.ops):
                self.reference = self._named(live)
        judgement = judge_whole(self.prober, self.reference)
        if judgement.status == "error" and judgement.failure and judgement.failure.blames_pipeline:
            hints = [hint for name, hint in NO_BACKWARD.items() if name in names and self.call.training]
            judgement.message = " ".join([*hints, str(judgement.message)])
        return judgement

    def _named(self, outputs: dict[int, Stored]) -> StoredTensors:
        return StoredTensors({self.graph.name(value): stored for value, stored in outputs.items()})

    def _notes(self) -> list[str]:
        notes = [self.call.note] if self.call.note else []
        if self.graph.draws:
            notes.append("Its random ops were replaced by recorded draws, the same on both sides.")
        if unrecorded := sorted({op.name for op in self.graph.ops if op.unrecorded}):
            notes.append(
                f"The draws of {', '.join(unrecorded)} cannot be recorded; both sides got the same seed."
            )
        return notes

    def _computes_in_half_precision(self) -> bool:
        values = self.graph.values
        return any(
            values[v].dtype in HALF_PRECISION for node in self.cutter.nodes for v in self.cutter.gives[node]
        )
