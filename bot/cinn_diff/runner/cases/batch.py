"""Checks one batch of cases.

They run in packs, and each that its pack does not prove right is judged alone. What goes wrong in a pack and
in none of its cases alone is shrunk to the cases that it needs, and judged as a model of those.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from ...cases.case import BuiltCase, NoSuchFunction, Rejected
from ...cases.plans import Plan, names_of
from ...cases.schedule_plans import SchedulePlan
from ...core.checks import Check
from ...core.compare.noise import NOISE_LIMIT
from ...core.compare.pack_check import PackCheck
from ...core.compare.runs import Failure
from ...core.compare.shrink import drop_unneeded
from ...core.compare.tensors import tolerance_used
from ...core.results import SKIPPED, Fault
from ...core.rows.case_row import CaseResult
from ...core.rows.coverage import bare_name
from ...core.rows.model_row import failed_capture
from ..artifacts.output_folder import keep_log, row_folder
from ..planning.case_program import Entry
from ..planning.tasks import skip_reason
from ..stages.capture import identify, unavailable
from ..stages.code_diff import keep_diffs
from ..stages.job import Done, Job
from ..stages.run_task import Depth
from .building import build_cases
from .code_diff import diff_packs
from .packs import CasePack, halves, in_packs, packed
from .run_case import CaseRun, broken_by_change, exercised, faults_together, run_cases, with_edge
from .shared_row import SharedRow

# What a batch adds to a worker, in tasks.
BATCH_WEIGHT = 8
# Enough to find two or three cases among 64. A failure that needs more may well be a damaged heap.
MAX_PACKS_TRIED = 40
SLOW_PACK = "A pack of cases timed out, and was halved."


class Halt(Exception):
    """The trouble is not one case's, so the rest would meet it too."""

    def __init__(self, check: Check) -> None:
        self.check = check


def check_batch(row: SharedRow, job: Job, plans: Sequence[Plan], depth: Depth = Depth.FULL) -> Done:
    """The results go into `row` as they are found, so that an interruption keeps them."""
    start = time.monotonic()
    task = row.task
    folder = row_folder(job.plan.out, task.rows[0])
    batch = _Batch(row, job, depth)
    diffs = []
    with job.working_on(task, BATCH_WEIGHT):
        environment = identify(task, job.pool)
        try:
            batch.check(plans)
            row.add(fixed=_fixed_faults(batch))
            # Any other pipeline's code was compared for each op, before the run.
            if task.candidate.kind.caches_kernels:
                diffs = list(diff_packs(task, batch.compiled, job))
        except Halt as halt:
            failure = halt.check.failure
            row.halt(halt.check.status or "error", str(halt.check.reason), failure.log if failure else None)
        used_base = diffs or any(run.used_base for run in batch.alone.values())
        base_environment = identify(task, job.base_pool) if job.base_pool and used_base else None
    keep_log(folder, job.pool.log)
    row.add(seconds=time.monotonic() - start, base_diff=keep_diffs(diffs, folder))
    return Done([], environment, base_environment)


def _fixed_faults(batch: _Batch) -> list[Fault]:
    """Run on the base the cases that pass, if the change did anything to one of their ops."""
    changed = batch.job.plan.changed_ops
    plans = [entry.plan for entry in batch.passed if not changed.isdisjoint(map(bare_name, entry.built.ops))]
    if not (plans and (base := batch.job.on_base())):
        return []
    on_base = SharedRow(replace(batch.task, known_failures=()), batch.row.supply)
    # Whatever goes wrong there is no concern of this row.
    with suppress(Halt):
        _Batch(on_base, base, Depth.CLASSIFY).check(plans)
    return [fault for fault in on_base.row.faults if fault.op]


class _Batch:
    def __init__(self, row: SharedRow, job: Job, depth: Depth) -> None:
        self.row = row
        self.job = job
        self.task = row.task
        self.depth = depth
        self.passed: list[Entry] = []
        # The cases that have run alone.
        self.alone: dict[Entry, CaseRun] = {}
        self._packs: list[Sequence[Entry]] = []

    @property
    def compiled(self) -> list[Sequence[Entry]]:
        """The packs that the candidate ran to their end, and the cases that it ran only alone."""
        in_a_pack = {entry for pack in self._packs for entry in pack}
        alone = (entry for entry, run in self.alone.items() if run.result.comparisons)
        return [*self._packs, *([entry] for entry in alone if entry not in in_a_pack)]

    def check(self, plans: Sequence[Plan]) -> None:
        due = []
        for plan in plans:
            if why := skip_reason(self.task.model, *names_of(plan)):
                self.row.add([CaseResult(names_of(plan), "unsupported", reason=f"{SKIPPED}{why}")])
            else:
                due.append(plan)
        built = unavailable(self.task, self.job.pool) or build_cases(due, self.task, self.job.pool)
        if isinstance(built, Failure):
            raise Halt(failed_capture(built))
        entries = []
        for plan, case in zip(due, built, strict=True):
            if isinstance(case, BuiltCase):
                entries.append(Entry(plan, case))
            else:
                self.row.add([self._rejected(plan, case)])
        for pack in in_packs(entries, self.task.model.pipeline_kinds[1].max_packed):
            self._settle(pack)

    def _rejected(self, plan: Plan, rejected: Rejected) -> CaseResult:
        names = names_of(plan)
        if isinstance(rejected, NoSuchFunction):
            problem = f"{self.task.model.calls}, {names[-1]}: {rejected}. Fix or remove it."
            return CaseResult(names, "unresolved", reason=str(rejected), problem=problem)
        result = CaseResult(names, "unsupported", reason=str(rejected), breaks_baseline=rejected.ran_eagerly)
        return broken_by_change(self.row, self.job, plan, result) or result

    def _settle(self, entries: Sequence[Entry]) -> None:
        """Give each case its result."""
        # CINN would fuse a schedule case with its neighbours, and so choose another schedule.
        risky = [
            entry for entry in entries if isinstance(entry.plan, SchedulePlan) or self.row.quarantines(entry)
        ]
        if len(entries) < 2 or risky:
            self._run_alone(risky or entries)
            return self._settle(self._not_yet_alone(entries)) if risky else None
        with packed(self.task, entries, self.job.pool) as pack:
            failure = pack.check.failure if pack else None
            if pack and not failure:
                return self._settle_compared(pack)
            # Any other failure is the set-up's, which the first case alone then reports.
            is_cases = failure and (failure.blames_pipeline or failure.kind == "memory")
            stopping = pack.stopping_cases() if pack and is_cases else []
        self._run_alone(stopping)
        if any(self.alone[entry].stopped for entry in stopping):
            return self._settle(self._not_yet_alone(entries))
        if pack and failure and failure.blames_pipeline and pack.check.side == "candidate":
            self._blame_failure(entries, failure)
        for half in halves(self._not_yet_alone(entries)):
            self._settle(half)
        return None

    def _settle_compared(self, pack: CasePack) -> None:
        entries = pack.entries
        compile_stats = pack.check.compile_stats
        self._packs.append(entries)
        parts = dict(zip(entries, pack.check.parts, strict=True))
        proven = [entry for entry in entries if parts[entry].is_proven]
        results = [
            CaseResult(
                entry.names,
                "passed",
                comparisons=parts[entry].comparisons,
                checks=pack.checks_of(parts[entry]),
                exercised=exercised([entry], compile_stats),
            )
            for entry in proven
        ]
        self.row.add(results, rewrites=compile_stats.rewrites, notes=compile_stats.notes)
        self.passed += proven
        self._run_alone([entry for entry in entries if entry not in proven])
        beside: list[Entry] = []
        for entry in (entry for entry in entries if parts[entry].error):
            alone = self.alone[entry].result
            error_alone = tolerance_used(alone.comparisons)
            is_worse = error_alone is not None and parts[entry].error > NOISE_LIMIT * error_alone
            if alone.outcome == "passed" and is_worse and parts[entry].differs_beyond_noise():
                beside = self._blame_mismatch(entries, entry, beside)

    def _blame_mismatch(self, entries: Sequence[Entry], victim: Entry, likely: list[Entry]) -> list[Entry]:
        """Gives the cases that it needs beside it. One case may spoil many, so `likely` are tried first."""

        def differs(some: Sequence[Entry], check: PackCheck) -> bool:
            return victim in some and not check.failure and check.parts[some.index(victim)].error > 0

        guess = [entry for entry in entries if entry is victim or entry in likely]
        group = self._smallest_pack([guess, entries] if likely else [entries], differs, victim)
        own = [fault for entry in group if entry in self.alone for fault in self.alone[entry].result.faults]
        self._run_together(group, own, f"The results of {victim.label} differed in a pack, and not alone.")
        return [entry for entry in group if entry is not victim]

    def _blame_failure(self, entries: Sequence[Entry], failure: Failure) -> None:
        if failure.kind == "timeout" and len(entries) > 2:
            # A pack's time to compile is the sum of its cases'.
            return self.row.add(notes=[SLOW_PACK])
        group = self._smallest_pack([entries], lambda _, check: check.side == "candidate")
        # One that is found alone was missed by the halving, as when only its second set of data fails.
        if len(group) < len(entries):
            self._run_alone(self._not_yet_alone(group))
        if group[1:] or self.alone[group[0]].result.outcome == "passed":
            self._run_together(group, [], f"A pack of cases failed once, and then ran. {failure.message}")
        return None

    def _smallest_pack(
        self,
        starts: Sequence[Sequence[Entry]],
        fails: Callable[[Sequence[Entry], PackCheck], bool],
        kept: Entry | None = None,
    ) -> list[Entry]:
        """Shrinks the first of `starts` that fails again. Gives the last if none does."""
        tried = itertools.count()

        def holds(some: Sequence[Entry]) -> bool:
            if (kept and kept not in some) or next(tried) >= MAX_PACKS_TRIED:
                return False
            with packed(self.task, some, self.job.pool) as pack:
                return pack is not None and fails(some, pack.check)

        budget = self.job.plan.budget
        with budget.spending():
            if start := next(filter(holds, starts), None):
                return drop_unneeded(start, lambda some: budget.has_time() and holds(some))
        return [*starts[-1]]

    def _not_yet_alone(self, entries: Sequence[Entry]) -> list[Entry]:
        return [entry for entry in entries if entry not in self.alone]

    def _run_together(self, entries: Sequence[Entry], own: Sequence[Fault], seen: str) -> None:
        run = run_cases(self.row, self.job, entries, self.depth)
        self.row.add(faults=faults_together(self.row, run, entries, own, seen), probes=run.probes)

    def _run_alone(self, entries: Sequence[Entry]) -> None:
        # The smallest first, since each smaller case of a fault has its files written anew.
        for entry in sorted(entries, key=lambda entry: entry.size):
            run = self.alone[entry] = run_cases(self.row, self.job, [entry], self.depth)
            result = self._result_in_row(entry, run)
            self.row.add(
                [result],
                fixed=run.fixed,
                notes=run.notes,
                rewrites=run.compile_stats.rewrites,
                probes=run.probes,
            )
            if result.outcome == "passed":
                self.passed.append(entry)
            if result.faults and (edge := with_edge(self.row, self.job, entry, result.faults[0], self.depth)):
                self.row.add(faults=[edge])

    def _result_in_row(self, entry: Entry, run: CaseRun) -> CaseResult:
        result = run.result
        if result.outcome == "unsupported":
            return broken_by_change(self.row, self.job, entry.plan, result) or result
        if result.outcome != "unresolved":
            return result
        # Once other cases have been compared, what cannot be judged is this program and not the set-up.
        kind = run.deciding.failure.kind if run.deciding.failure else None
        if kind == "memory" or (kind == "config" and self.row.compared):
            return replace(result, problem=f"{entry.label}: {run.deciding.reason}")
        raise Halt(run.deciding)
