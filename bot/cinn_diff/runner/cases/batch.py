"""Checks one batch of cases.

They run in packs. In a pack that runs to its end, the cases whose tensors all agree have passed. A pack that
does not loses the cases that stop it, or else is halved. Each case that is left is judged and searched alone,
as any model is.
"""

from __future__ import annotations

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ...cases.case import Case, Rejected
from ...cases.plans import Plan
from ...cases.printing import DATA_FILE, case_lines, input_name, model_file
from ...core.faults.known_failures import ANY_FAULT, KnownFault
from ...core.judge.compare import tolerance_used
from ...core.judge.runs import Failure
from ...core.judge.verdict import Judgement
from ...core.results import (
    CANDIDATE_WRONG,
    WITHIN_TOLERANCE,
    CaseCounts,
    Fault,
    ModelResult,
    SetAside,
    Verdict,
)
from ...core.rows.case_row import fault_identity
from ...core.rows.coverage import bare_name
from ...core.rows.model_row import (
    CallResult,
    Diagnosis,
    RowEvidence,
    Standing,
    base_faults_as_known,
    build_rows,
    decide,
)
from ...core.search.blame import Blame, blame
from ...core.search.locate import Located
from ...core.search.patterns import ToldLocator, is_told_crash, pattern_of, without_numbers
from ...formats.atomic_write import write_atomically
from ...wire.capture_files import read_calls, read_graph
from ..artifacts.fault_files import FaultFolders, whole_or_absent
from ..artifacts.output_folder import CASE_FILE, fault_folder, keep_log, row_folder
from ..checking.call_check import CallCheck
from ..checking.job import Done, Job
from ..checking.model_check import capture, identify, unavailable
from ..planning.tasks import skip_reason
from ..processes.worker_log import Log
from ..processes.worker_pool import WorkerPool
from .building import build_cases
from .packs import Entry, compared_in_full, in_packs, owners_of_mismatches, stopping_cases
from .shared_row import CaseRun

# Paddle keeps something of every program that it has traced, and each collection of garbage gets slower.
BATCHES_PER_WORKER = 32
LONGEST_REASON = 160
UNEXPLAINED = "A pack of cases failed once. Each of them then passed alone, and the pack did not fail again."
LOST_IN_NOISE = "its results are lost in rounding noise"
NOTHING_TO_COMPARE = "its results are empty or all NaN, so they agree whatever the compiler does"


class Halt(Exception):
    """The trouble is not one case's, so the rest would meet it too."""

    def __init__(self, judgement: Judgement) -> None:
        self.judgement = judgement


def check_batch(run: CaseRun, job: Job, plans: Sequence[Plan]) -> Done:
    """Its results go into `run` as they are found, so that an interruption keeps them."""
    start, job.pool.log = time.monotonic(), Log()
    batch = _Batch(run, job)
    if run.count_batch(job) % BATCHES_PER_WORKER == 0:
        job.pool.close()
    with job.turns.together():
        environment = identify(run.task, job.pool)
        try:
            batch.check(plans)
        except Halt as halt:
            status, failure = halt.judgement.status, halt.judgement.failure
            run.halt(status, str(halt.judgement.message), failure.log if failure else None)
        base_environment = identify(run.task, job.base_pool) if job.base_pool and batch.used_base else None
    keep_log(row_folder(job.plan.out, run.task.rows[0]), job.pool.log)
    run.add(run.part(seconds=time.monotonic() - start))
    return Done([], environment, base_environment)


class _Batch:
    def __init__(self, run: CaseRun, job: Job) -> None:
        self.run, self.job, self.task = run, job, run.task
        self.budget = job.plan.budget
        self.used_base = False

    def check(self, plans: Sequence[Plan]) -> None:
        skipped = {plan.label: why for plan in plans if (why := skip_reason(self.task.model, plan.label))}
        for label, why in skipped.items():
            self._set_aside(label, f"skipped: {why}")
        plans = [plan for plan in plans if plan.label not in skipped]
        built = unavailable(self.task, self.job.pool) or build_cases(plans, self.task, self.job.pool)
        if isinstance(built, Failure):
            raise Halt(self._unjudged(built))
        entries = []
        for plan, case in zip(plans, built, strict=True):
            if isinstance(case, Rejected):
                self._set_aside(plan.label, str(case))
            else:
                entries.append(Entry(plan.label, case))
        for pack in in_packs(entries):
            self._settle(pack)

    def _settle(self, entries: Sequence[Entry]) -> bool:
        """Gives each case its result. True when one of them was not a plain pass."""
        if len(entries) < 2:
            return bool(entries) and self._check_alone(entries)
        if risky := [entry for entry in entries if self.run.quarantines(entry.built)]:
            return self._settle_apart(risky, entries)
        judgements, stopping = self._judge_pack(entries)
        differing = owners_of_mismatches(entries, judgements)
        if compared_in_full(judgements[-1]) and differing is not None:
            self._count_agreeing([entry for entry in entries if entry not in differing], judgements)
            explained = True in [self._check_alone([entry]) for entry in differing]
        elif suspects := [entry for entry in entries if entry in (*stopping, *(differing or ()))]:
            explained = self._settle_apart(suspects, entries)
        else:
            middle = len(entries) // 2
            explained = True in [self._settle(entries[:middle]), self._settle(entries[middle:])]
        if not explained and any(judgement.status in CANDIDATE_WRONG for judgement in judgements):
            # Each passes without the others, so the fault may need them together.
            return self._check_alone(entries, counted=True)
        return explained

    def _settle_apart(self, chosen: Sequence[Entry], entries: Sequence[Entry]) -> bool:
        rest = [entry for entry in entries if entry not in chosen]
        return True in [*(self._check_alone([entry]) for entry in chosen), self._settle(rest)]

    def _judge_pack(self, entries: Sequence[Entry]) -> tuple[list[Judgement], list[Entry]]:
        """A judgement for each data set, as far as they can be compared, and the cases that stopped it.

        Noise is judged only in a case alone.
        """
        judgements = []
        with self._captured(entries, self.job.pool, packed=True) as first:
            if isinstance(first, Judgement):
                return [_unless_fatal(first)], []
            for check in _both_sets(first):
                judgements.append(_unless_fatal(check.judge()))
                if not compared_in_full(judgements[-1]):
                    return judgements, stopping_cases(entries, check, judgements[-1])
        return judgements, []

    def _check_alone(self, entries: Sequence[Entry], counted: bool = False) -> bool:
        with self._captured(entries, self.job.pool) as first:
            checks, evidence = self._examine(first)
            if self.job.may_excuse(self.task, [evidence]):
                assert self.job.base_pool
                with self._captured(entries, self.job.base_pool) as on_base:
                    base = self._examine(on_base, [ANY_FAULT])[1]
                checks, evidence = self._examine(first, base_faults_as_known(base))
                evidence.base = base
            judgements = [call.judgement for call in evidence.calls]
            worst = _unless_fatal(max(evidence.calls, key=lambda call: call.standing).judgement)
            if worst.status in CANDIDATE_WRONG:
                self._tell(entries, checks[-1], evidence, counted)
            elif counted:
                self.run.add(self.run.part(notes=[UNEXPLAINED]))
            elif worst.evidence.lost_in_noise and not any(worst.evidence.floats.values()):
                self._set_aside(entries[0].label, LOST_IN_NOISE)
            elif worst.against_original:
                self._set_aside(entries[0].label, f"{self.task.model.baseline} disagrees with eager mode")
            elif worst.status in WITHIN_TOLERANCE:
                self._count_agreeing(entries, judgements)
            else:
                self._set_aside(entries[0].label, without_numbers(str(worst.message)))
        return worst.status != "pass"

    def _examine(
        self, first: CallCheck | Judgement, excused: Sequence[KnownFault] = ()
    ) -> tuple[list[CallCheck], RowEvidence]:
        """Judges each data set, and searches the first that does not pass."""
        checks, evidence = [], RowEvidence(self.task.spec(self.task.rows[0]))
        if isinstance(first, Judgement):
            return [], replace(evidence, calls=[CallResult(first)])
        first.task = replace(first.task, excused=tuple(excused))
        for check in _both_sets(first):
            checks.append(check)
            check.runner.is_expected = partial(is_told_crash, self.run.patterns, check.cutter)
            evidence.calls.append(
                check.search(check.judge(), self.budget, partial(ToldLocator, self.run.patterns))
            )
            if evidence.calls[-1].standing > Standing.NOISE:
                break
        evidence.probes = sum(check.prober.count for check in checks)
        return checks, evidence

    def _tell(self, entries: Sequence[Entry], check: CallCheck, evidence: RowEvidence, counted: bool) -> None:
        located, result = evidence.located, evidence.calls[-1]
        evidence.diagnoses = [Diagnosis(self._blame(check, found)) for found in located]
        if self.job.base_pool:
            self.used_base, self.job.base_pool.log = True, self.job.pool.log
        if self.job.base_pool and not evidence.base:
            with self._captured(entries, self.job.base_pool) as on_base:
                evidence.base = self._examine(on_base)[1]
        (row,) = build_rows([evidence])
        label = entries[0].label + (
            f" with the {len(entries) - 1} cases packed after it" if entries[1:] else ""
        )
        lines = [line for entry in entries for line in case_lines(entry.built.case)]
        faults = [
            replace(
                fault,
                occurrences=1,
                layer=None,
                source=None,
                case=lines,
                case_label=label,
                case_labels=[entry.label for entry in entries],
            )
            for fault in row.faults
        ]
        if result.judgement.against_original and len(entries) == 1:
            faults[0].op = self._first_op_to_differ(entries[0])
        if result.standing == Standing.FAILED and all(found.known for found in located):
            # It is unstable, or it still fails with its known faults bypassed.
            message = result.judgement.message or " ".join(result.findings.notes)
            faults.append(Fault(None, None, [], message=message, minimal=False, case=lines, case_label=label))
        counts = CaseCounts(failed=0 if counted else 1, again=self._watched(entries, "fail"))
        part = self._part(counts, [call.judgement for call in evidence.calls])
        part.probes, part.first_failing_op, part.other_faults = row.probes, faults[0], faults[1:]
        try:
            for fault, found in zip(faults, located, strict=False):
                if self.run.is_first_to_tell(fault_identity(fault)):
                    part.notes += self._write_evidence(entries, check, found, fault)
        finally:
            culprits = [bare_name(fault.op) for fault in faults if fault.op]
            self.run.add(part, culprits, [found.known for found in located if found.known])

    def _first_op_to_differ(self, entry: Entry) -> str | None:
        """Eager mode has no slices to search. So this is the last op of the shortest start that differs."""
        case = entry.built.case
        for length in range(1, len(case.steps) + 1):
            start = replace(entry, built=replace(entry.built, case=case.first_steps(length)))
            with self._captured([start], self.job.pool) as first:
                if isinstance(first, CallCheck) and first.cutter.nodes and first.judge().status == "mismatch":
                    return first.graph.ops[first.cutter.nodes[-1]].name
        return None

    def _blame(self, check: CallCheck, located: Located) -> Blame:
        pattern = pattern_of(check.cutter, located)
        blamed = self.run.patterns.get(pattern) if pattern else None
        if blamed is None and located.fault.op and self.budget.has_time():
            with self.budget.spending():
                blamed = blame(check.prober, located.nodes, self.task.setup.baseline, self.budget.has_time)
        if pattern and blamed:
            self.run.learn(pattern, blamed)
        return blamed or Blame()

    def _write_evidence(
        self, entries: Sequence[Entry], check: CallCheck, located: Located, fault: Fault
    ) -> list[str]:
        """Gives the fault its reproducer and files, and returns what the reader must know of them."""
        out = self.job.plan.out
        folder = fault_folder(row_folder(out, self.task.rows[0]), fault)
        # Trying a reproducer starts several processes, which costs as much as a few hundred cases.
        diagnosis = check.diagnose(located, self.budget, FaultFolders(out, folder), try_it=False)
        files = []
        if len(entries) == 1:
            with suppress(OSError), whole_or_absent(folder / CASE_FILE, folder / DATA_FILE):
                written = write_case(entries[0].built.case, entries[0].label, fault.second_set, folder)
                files = [written.relative_to(out)]
        fault.repro, fault.files = diagnosis.repro, [*map(str, files), *diagnosis.files]
        fault.test, fault.code = diagnosis.test, diagnosis.code
        fault.wrong_side, fault.side_evidence = diagnosis.side.wrong, diagnosis.side.sentence
        return list(diagnosis.notes)

    def _count_agreeing(self, entries: Sequence[Entry], judgements: Sequence[Judgement]) -> None:
        telling = [entry for entry in entries if entry.built.informative]
        counts = CaseCounts(passed=len(telling), again=self._watched(telling, "pass"))
        exercised = [bare_name(op) for entry in telling for op in entry.built.ops]
        self.run.add(self._part(counts, judgements), exercised)
        for entry in entries:
            if entry not in telling:
                self._set_aside(entry.label, NOTHING_TO_COMPARE)

    def _set_aside(self, label: str, reason: str) -> None:
        again: dict[str, Verdict] = {label: "error"} if label in self.run.supply.watched else {}
        self.run.add(
            self.run.part(CaseCounts(set_aside=[SetAside(reason[:LONGEST_REASON], 1, label)], again=again))
        )

    def _watched(self, entries: Sequence[Entry], verdict: Verdict) -> dict[str, Verdict]:
        return {entry.label: verdict for entry in entries if entry.label in self.run.supply.watched}

    def _part(self, counts: CaseCounts, judgements: Sequence[Judgement]) -> ModelResult:
        comparisons = [comparison for judgement in judgements for comparison in judgement.comparisons]
        part = self.run.part(counts)
        part.tensors = len({comparison.tensor for comparison in comparisons})
        part.rewrites = judgements[0].engagement.rewrites
        part.max_abs_error = max(
            (c.max_abs_error for c in comparisons if c.max_abs_error is not None), default=None
        )
        part.max_rel_error = max(
            (c.max_rel_error for c in comparisons if c.max_rel_error is not None), default=None
        )
        part.tolerance_used = tolerance_used(comparisons)
        return part

    @contextmanager
    def _captured(
        self, entries: Sequence[Entry], pool: WorkerPool, packed: bool = False
    ) -> Iterator[CallCheck | Judgement]:
        """The cases as one model, or why they could not be captured."""
        model = self.task.model.model_copy(update={"options": {"cases": [e.built.case for e in entries]}})
        model = model.model_copy(update={"noise": model.noise and not packed})
        labels = tuple(entry.label for entry in entries)
        task, folder = replace(self.task, model=model, case_labels=labels), pool.new_folder()
        try:
            if failure := capture(task, pool, folder, []):
                yield self._unjudged(failure)
            else:
                (call,) = read_calls(folder)
                yield CallCheck(task, pool, read_graph(call.folder), call)
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _unjudged(self, failure: Failure) -> Judgement:
        return decide(RowEvidence(self.task.spec(self.task.rows[0]), failure)).judgement


def _both_sets(first: CallCheck) -> Iterator[CallCheck]:
    yield first
    if second := first.second_set():
        yield second


def _unless_fatal(judgement: Judgement) -> Judgement:
    failure = judgement.failure
    if judgement.status == "not_compiled" or (failure and failure.kind in ("machine", "config")):
        raise Halt(judgement)
    return judgement


def write_case(case: Case, label: str, data_set: int, folder: Path) -> Path:
    """As a model file, with the numbers that showed the fault."""
    write_atomically(
        folder / CASE_FILE, model_file(case, f"The case `{label}`, the first to show this fault.")
    )
    arrays = {input_name(case, index): given.array(data_set) for index, given in enumerate(case.inputs)}
    np.savez(folder / DATA_FILE, **arrays)  # type: ignore[arg-type]
    return folder / CASE_FILE
