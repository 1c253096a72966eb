"""Checks one batch of cases.

The cases run in packs. A case that its pack does not prove correct is then checked alone. If a pack fails but
none of its cases fails alone, the pack is reduced to the cases that the failure needs, and those are checked
together as one model.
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

# One batch counts as this many tasks towards replacing a worker.
BATCH_WEIGHT = 8
# This is enough to find two or three cases among 64. A failure that needs more is probably a damaged heap.
MAX_PACKS_TRIED = 40
SLOW_PACK = "A pack of cases timed out, so it was split in two and run again."


class Halt(Exception):
    """Stops a row after a problem that is not specific to one case, and would affect all the others."""

    def __init__(self, check: Check) -> None:
        self.check = check


def check_batch(row: SharedRow, job: Job, plans: Sequence[Plan], depth: Depth = Depth.FULL) -> Done:
    """Check a batch of cases. Results are added to `row` at once, so that an interrupted run keeps them."""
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
    """Return the faults that the change fixed, by running the passing cases of changed ops on the base."""
    changed = batch.job.plan.changed_ops
    plans = [entry.plan for entry in batch.passed if not changed.isdisjoint(map(bare_name, entry.built.ops))]
    if not (plans and (base := batch.job.on_base())):
        return []
    on_base = SharedRow(replace(batch.task, known_failures=()), batch.row.queue)
    # A problem on the base must not stop this row.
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
        # The cases that ran alone only because they might have crashed, and that still belong in a pack.
        self._harmless: set[Entry] = set()
        self._packs: list[Sequence[Entry]] = []

    @property
    def compiled(self) -> list[Sequence[Entry]]:
        """Return the packs that the candidate ran to the end, and the cases that it ran only alone."""
        in_a_pack = {entry for pack in self._packs for entry in pack}
        alone = (entry for entry, run in self.alone.items() if run.result.comparisons)
        return [*self._packs, *([entry] for entry in alone if entry not in in_a_pack)]

    def check(self, plans: Sequence[Plan]) -> None:
        """Build the cases, run them in packs, and add each result to the row."""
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
        """Return the result of a case that could not be built."""
        names = names_of(plan)
        if isinstance(rejected, NoSuchFunction):
            problem = f"{self.task.model.calls}, {names[-1]}: {rejected}. Fix or remove it."
            return CaseResult(names, "unresolved", reason=str(rejected), problem=problem)
        result = CaseResult(names, "unsupported", reason=str(rejected), breaks_baseline=rejected.ran_eagerly)
        return broken_by_change(self.row, self.job, plan, result) or result

    def _settle(self, entries: Sequence[Entry]) -> None:
        """Run the cases, in a pack where possible, and add the result of each case to the row."""
        risky = [entry for entry in entries if self._must_run_alone(entry)]
        if len(entries) < 2 or risky:
            self._run_alone(risky or entries)
            return self._settle(self._unsettled(entries)) if risky else None
        if self._remove_likely_crashes(entries):
            return self._settle(self._unsettled(entries))
        with packed(self.task, entries, self.job.pool) as pack:
            failure = pack.check.failure if pack else None
            if pack and not failure:
                return self._settle_compared(pack)
            # Any other failure comes from the set-up. The first case reports it when that case runs alone.
            is_cases = failure and (failure.blames_pipeline or failure.kind == "memory")
            stopping = pack.stopping_cases() if pack and is_cases else []
        self._run_alone(stopping)
        if any(self.alone[entry].stopped for entry in stopping):
            return self._settle(self._unsettled(entries))
        if pack and failure and failure.blames_pipeline and pack.check.side == "candidate":
            self._blame_failure(entries, failure)
        for half in halves(self._unsettled(entries)):
            self._settle(half)
        return None

    def _must_run_alone(self, entry: Entry) -> bool:
        """Return whether the case would change the other cases of a pack, or they would change the case."""
        # CINN would fuse a schedule case with its neighbours, and so choose another schedule.
        is_schedule_case = isinstance(entry.plan, SchedulePlan)
        has_one_layout = any(kind.has_one_layout for kind in self.task.model.pipeline_kinds)
        sets_layout = has_one_layout and entry.built.case.is_channels_last
        return is_schedule_case or sets_layout or self.row.keeps_alone(entry)

    def _remove_likely_crashes(self, entries: Sequence[Entry]) -> bool:
        """Run alone the cases that are like earlier crashes, and return whether any of them crashed or hung.

        That is cheaper than finding them in a pack. A case that does not crash stays in its pack, so that
        earlier faults do not change which cases share a pack.
        """
        untried = (entry for entry in entries if entry not in self.alone)
        likely = [entry for entry in untried if self.row.seen.is_likely_to_crash(entry.built.ops)]
        self._run_alone(likely)
        self._harmless.update(entry for entry in likely if not self.alone[entry].stopped)
        return not self._harmless.issuperset(likely)

    def _settle_compared(self, pack: CasePack) -> None:
        """Add the results of a pack that ran, and run alone each case that it did not prove correct."""
        entries = pack.entries
        compile_stats = pack.check.compile_stats
        self._packs.append(entries)
        parts = dict(zip(entries, pack.check.parts, strict=True))
        proven = [entry for entry in entries if parts[entry].is_proven and entry not in self.alone]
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
        """Report a case that differs only in a pack, and return the other cases that the difference needs.

        One case may corrupt many others, so the cases in `likely` are tried first.
        """

        def differs(some: Sequence[Entry], check: PackCheck) -> bool:
            """Return whether the pack ran, and gave different results for `victim`."""
            return victim in some and not check.failure and check.parts[some.index(victim)].error > 0

        guess = [entry for entry in entries if entry is victim or entry in likely]
        group = self._smallest_pack([guess, entries] if likely else [entries], differs, victim)
        own = [fault for entry in group if entry in self.alone for fault in self.alone[entry].result.faults]
        self._run_together(group, own, f"The results of {victim.label} differed in a pack, and not alone.")
        return [entry for entry in group if entry is not victim]

    def _blame_failure(self, entries: Sequence[Entry], failure: Failure) -> None:
        """Find the cases that make a pack crash or hang, and report their fault."""
        if failure.kind == "timeout" and len(entries) > 2:
            # A pack's compile time is the sum of its cases' compile times, so a timeout need not be a fault.
            return self.row.add(notes=[SLOW_PACK])
        group = self._smallest_pack([entries], lambda _, check: check.side == "candidate")
        # A case that fails alone here was missed by the halving, such as when only its second input set
        # fails.
        if len(group) < len(entries):
            self._run_alone(self._unsettled(group))
        if group[1:] or self.alone[group[0]].result.outcome == "passed":
            self._run_together(group, [], f"A pack of cases failed once, and then ran. {failure.message}")
        return None

    def _smallest_pack(
        self,
        starts: Sequence[Sequence[Entry]],
        fails: Callable[[Sequence[Entry], PackCheck], bool],
        kept: Entry | None = None,
    ) -> list[Entry]:
        """Reduce the first pack in `starts` that fails again.

        If none fails, return the last pack unchanged.
        """
        tried = itertools.count()

        def holds(some: Sequence[Entry]) -> bool:
            """Return whether a pack of these cases still fails, while tries are left."""
            if (kept and kept not in some) or next(tried) >= MAX_PACKS_TRIED:
                return False
            with packed(self.task, some, self.job.pool) as pack:
                return pack is not None and fails(some, pack.check)

        budget = self.job.plan.budget
        with budget.spending():
            if start := next(filter(holds, starts), None):
                return drop_unneeded(start, lambda some: budget.has_time() and holds(some))
        return [*starts[-1]]

    def _unsettled(self, entries: Sequence[Entry]) -> list[Entry]:
        """Return the cases that still have to run in a pack or alone."""
        return [entry for entry in entries if entry not in self.alone or entry in self._harmless]

    def _run_together(self, entries: Sequence[Entry], own: Sequence[Fault], seen: str) -> None:
        """Run the cases as one model, and add the faults that they have only together."""
        run = run_cases(self.row, self.job, entries, self.depth)
        self.row.add(faults=faults_together(self.row, run, entries, own, seen), probes=run.probes)

    def _run_alone(self, entries: Sequence[Entry]) -> None:
        """Run each case that has not yet run alone as its own model, and add its result to the row."""
        self._harmless.difference_update(entries)
        untried = [entry for entry in entries if entry not in self.alone]
        # Run the smallest case first, because a fault's files are written again for each smaller case.
        for entry in sorted(untried, key=lambda entry: entry.size):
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
        """Return a case's result for its row. Raise Halt if the set-up is the problem."""
        result = run.result
        if result.outcome == "unsupported":
            return broken_by_change(self.row, self.job, entry.plan, result) or result
        if result.outcome != "unresolved":
            return result
        # If other cases were compared, the set-up works, so the problem is in this case only.
        kind = run.deciding.failure.kind if run.deciding.failure else None
        if kind == "memory" or (kind == "config" and self.row.compared):
            return replace(result, problem=f"{entry.label}: {run.deciding.reason}")
        raise Halt(run.deciding)
