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
from ...core.code.diff import ProgramDiff
from ...core.judge.compare import tolerance_used
from ...core.judge.judgement import LOST_IN_NOISE, NOTHING_COMPARED, Judgement
from ...core.judge.noise import NOISE_LIMIT
from ...core.judge.pack_check import PackCheck
from ...core.judge.runs import Failure
from ...core.judge.shrink import drop_unneeded
from ...core.names import without_numbers
from ...core.results import SKIPPED, Fault, SetAside
from ...core.rows.case_row import breaks_the_baseline, outcome_of, with_errors
from ...core.rows.coverage import bare_name
from ...core.rows.model_row import RowEvidence, decide
from ..artifacts.output_folder import keep_log, row_folder
from ..planning.tasks import skip_reason
from ..stages.job import Done, Job
from ..stages.model_check import identify, unavailable
from .alone import Alone, exercised
from .building import build_cases
from .kernel_diff import diff_kernels
from .packs import Entry, halves, in_packs, packed
from .shared_row import SharedRow

# What a batch adds to a worker, in tasks.
BATCH_WEIGHT = 8
LONGEST_REASON = 160
# Enough to find two or three cases among 64. A failure that needs more may well be a damaged heap.
MOST_PACKS_TRIED = 40
REASONS = {
    NOTHING_COMPARED: "its results are empty, zero or all NaN, so they agree whatever the compiler does",
    LOST_IN_NOISE: "its results are lost in rounding noise",
}
SLOW_PACK = "A pack of cases timed out, and was halved."


class Halt(Exception):
    """The trouble is not one case's, so the rest would meet it too."""

    def __init__(self, judgement: Judgement) -> None:
        self.judgement = judgement


def check_batch(row: SharedRow, job: Job, plans: Sequence[Plan]) -> Done:
    """Its results go into `row` as they are found, so that an interruption keeps them."""
    start = time.monotonic()
    job.start(BATCH_WEIGHT)
    batch = _Batch(row, job, lambda fault: row.task.diagnoses_known or fault.known_reason is None)
    diffs: list[ProgramDiff] = []
    with job.turns.together():
        environment = identify(row.task, job.pool)
        try:
            batch.check(plans)
            _find_mended(batch)
            # Any other pipeline's code was compared for each op, before the run.
            if job.base_pool and row.task.candidate.kind.caches_kernels:
                diffs += diff_kernels(row.task, batch.compiled, job.pool, job.base_pool)
        except Halt as halt:
            status, failure = halt.judgement.status, halt.judgement.failure
            row.halt(status, str(halt.judgement.message), failure.log if failure else None)
        used_base = diffs or any(evidence.base for evidence, _ in batch.judged.values())
        base_environment = identify(row.task, job.base_pool) if job.base_pool and used_base else None
    keep_log(row_folder(job.plan.out, row.task.rows[0]), job.pool.log)
    row.add(row.part(seconds=time.monotonic() - start))
    return Done([], environment, base_environment, diffs=diffs)


def _find_mended(batch: _Batch) -> None:
    """Runs on the base the cases that pass, if the change did anything to one of their ops."""
    job, row = batch.job, batch.row
    plans = [
        it.plan for it in batch.passed if not job.plan.moved_ops.isdisjoint(map(bare_name, it.built.ops))
    ]
    if job.base_pool and plans:
        on_base = SharedRow(replace(row.task, known_failures=()), row.supply)
        # Whatever goes wrong there is no concern of this row.
        with suppress(Halt):
            _Batch(on_base, Job(job.plan, job.base_pool, None, job.turns), lambda _: False).check(plans)
        row.add(row.part(mended=[fault for fault in on_base.row.faults if fault.op]))


class _Batch:
    def __init__(self, row: SharedRow, job: Job, diagnoses: Callable[[Fault], bool]) -> None:
        self.row, self.job, self.task = row, job, row.task
        self.alone = Alone(row, job, diagnoses)
        self.passed: list[Entry] = []
        self.judged: dict[Entry, tuple[RowEvidence, list[Fault]]] = {}
        self._packs: list[Sequence[Entry]] = []

    @property
    def compiled(self) -> list[Sequence[Entry]]:
        """The packs that the candidate ran to their end, and the cases that it ran only alone."""
        in_a_pack = {entry for pack in self._packs for entry in pack}
        alone = (it for it, (evidence, _) in self.judged.items() if evidence.was_compared)
        return [*self._packs, *([it] for it in alone if it not in in_a_pack)]

    def check(self, plans: Sequence[Plan]) -> None:
        due = []
        for plan in plans:
            if why := skip_reason(self.task.model, *names_of(plan)):
                self._count_aside(plan, f"{SKIPPED}{why}")
            else:
                due.append(plan)
        built = unavailable(self.task, self.job.pool) or build_cases(due, self.task, self.job.pool)
        if isinstance(built, Failure):
            raise Halt(decide(RowEvidence(self.task.spec(self.task.rows[0]), built)).judgement)
        entries = [
            Entry(plan, case) for plan, case in zip(due, built, strict=True) if isinstance(case, BuiltCase)
        ]
        for plan, case in zip(due, built, strict=True):
            if isinstance(case, NoSuchFunction):
                self._count_aside(
                    plan,
                    str(case),
                    problem=f"{self.task.model.calls}, {names_of(plan)[-1]}: {case}. Mend or remove it.",
                )
            elif isinstance(case, Rejected):
                self._set_aside(plan, str(case), broken=case.ran_eagerly)
        for pack in in_packs(entries, self.task.model.pipeline_kinds[1].most_packed):
            self._settle(pack)

    def _settle(self, entries: Sequence[Entry]) -> None:
        """Gives each case its result."""
        # CINN would fuse a schedule case with its neighbours, and so choose another schedule.
        risky = [
            it
            for it in entries
            if isinstance(it.plan, SchedulePlan) or self.row.quarantines(it.names, it.built)
        ]
        if len(entries) < 2 or risky:
            self._check_alone(risky or entries)
            return self._settle(self._unjudged(entries)) if risky else None
        with packed(self.task, entries, self.job.pool) as pack:
            failure = pack.check.failure if pack else None
            if pack and not failure:
                return self._settle_compared(entries, pack.check)
            # Any other failure is the set-up's, which the first case alone then reports.
            is_cases = failure and (failure.blames_pipeline or failure.kind == "memory")
            stopping = pack.stopping_cases() if pack and is_cases else []
        self._check_alone(stopping)
        if any(call.judgement.failure for entry in stopping for call in self.judged[entry][0].calls):
            return self._settle(self._unjudged(entries))
        if pack and failure and failure.blames_pipeline and pack.check.side == "candidate":
            self._blame_failure(entries, failure)
        for half in halves(self._unjudged(entries)):
            self._settle(half)
        return None

    def _settle_compared(self, entries: Sequence[Entry], check: PackCheck) -> None:
        self._packs.append(entries)
        parts = dict(zip(entries, check.parts, strict=True))
        proven = [entry for entry in entries if parts[entry].is_proven]
        counts, engagement = self.row.counts([entry.names for entry in proven], "pass"), check.engagement
        part = self.row.part(counts, rewrites=engagement.rewrites, notes=list(engagement.notes))
        part = with_errors(part, [found for entry in proven for found in parts[entry].comparisons])
        self.row.add(part, exercised(proven, engagement), [entry.label for entry in proven])
        self.passed += proven
        self._check_alone([entry for entry in entries if entry not in proven])
        beside: list[Entry] = []
        for entry in (entry for entry in entries if parts[entry].error):
            evidence = self.judged[entry][0]
            alone = tolerance_used(found for call in evidence.calls for found in call.judgement.comparisons)
            is_worse = alone is not None and parts[entry].error > NOISE_LIMIT * alone
            if outcome_of(evidence) == "passed" and is_worse and parts[entry].differs_beyond_noise():
                beside = self._blame_mismatch(entries, entry, beside)

    def _blame_mismatch(self, entries: Sequence[Entry], victim: Entry, likely: list[Entry]) -> list[Entry]:
        """Gives the cases that it needs beside it. One case may spoil many, so `likely` are tried first."""

        def differs(some: Sequence[Entry], check: PackCheck) -> bool:
            return victim in some and not check.failure and check.parts[some.index(victim)].error > 0

        guess = [entry for entry in entries if entry is victim or entry in likely]
        group = self._smallest_pack([guess, entries] if likely else [entries], differs, victim)
        own = [fault for entry in group if entry in self.judged for fault in self.judged[entry][1]]
        self.alone.check_together(
            group, own, f"The results of {victim.label} differed in a pack, and not alone."
        )
        return [entry for entry in group if entry is not victim]

    def _blame_failure(self, entries: Sequence[Entry], failure: Failure) -> None:
        if failure.kind == "timeout" and len(entries) > 2:
            # A pack's time to compile is the sum of its cases'.
            return self.row.add(self.row.part(notes=[SLOW_PACK]))
        group = self._smallest_pack([entries], lambda _, check: check.side == "candidate")
        # One that is found alone was missed by the halving, as when only its second set of data fails.
        if len(group) < len(entries):
            self._check_alone(self._unjudged(group))
        if group[1:] or outcome_of(self.judged[group[0]][0]) == "passed":
            self.alone.check_together(
                group, [], f"A pack of cases failed once, and then ran. {failure.message}"
            )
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
            if (kept and kept not in some) or next(tried) >= MOST_PACKS_TRIED:
                return False
            with packed(self.task, some, self.job.pool) as pack:
                return pack is not None and fails(some, pack.check)

        budget = self.job.plan.budget
        with budget.spending():
            if start := next(filter(holds, starts), None):
                return drop_unneeded(start, lambda some: budget.has_time() and holds(some))
        return [*starts[-1]]

    def _unjudged(self, entries: Sequence[Entry]) -> list[Entry]:
        return [entry for entry in entries if entry not in self.judged]

    def _check_alone(self, entries: Sequence[Entry]) -> None:
        # The smallest first, since each smaller case of a fault has its files written anew.
        for entry in sorted(entries, key=lambda entry: entry.size):
            self.judged[entry] = self.alone.check(entry)
            evidence, faults = self.judged[entry]
            for fault in faults[:1]:
                self.alone.shrink_in_size(entry, fault)
            outcome, judgement = outcome_of(evidence), decide(evidence).judgement
            reason = REASONS.get(str(judgement.message)) or without_numbers(str(judgement.message))
            if judgement.against_original:
                reason = f"{self.task.model.baseline} disagrees with eager mode"
            if outcome == "passed":
                self.passed.append(entry)
            elif outcome == "set aside":
                self._set_aside(entry.plan, reason, breaks_the_baseline(judgement), entry, judgement)
            elif outcome == "unjudged" and self._is_the_cases_own(judgement.failure):
                self._count_aside(entry.plan, reason, problem=f"{entry.label}: {judgement.message}")
            elif outcome == "unjudged":
                raise Halt(judgement)

    def _is_the_cases_own(self, failure: Failure | None) -> bool:
        """Once other cases have been compared, what cannot be judged is this program and not the set-up."""
        kind = failure.kind if failure else None
        return kind == "memory" or (kind == "config" and bool(self.row.compared))

    def _set_aside(
        self,
        plan: Plan,
        reason: str,
        broken: bool,
        entry: Entry | None = None,
        judgement: Judgement | None = None,
    ) -> None:
        """Unless it passes on the base's Paddle. Then the change has broken the reference itself."""
        base = self.job.base_pool
        old = self.alone.built_on(base, plan) if base else None
        if not (base and old and outcome_of(self.alone.judged_on(base, old)) == "passed"):
            return self._count_aside(plan, reason, broken)
        mismatch = judgement.against_original if judgement else None
        fault = Fault(
            None,
            None,
            [],
            symptom=mismatch.symptom if mismatch else "crash" if broken or not entry else "values",
            on_base="pass",
            mismatch=mismatch,
            message=f"It passes on the base's Paddle, and with this one {reason}",
            wrong_side="baseline",
        )
        op = self.alone.first_op_to_differ(entry) if entry and mismatch else None
        fault = self.alone.in_cases(self.alone.named(fault, old, op or old.built.ops[-1]), [entry or old])
        return self.row.add(self.row.part(self.row.counts([old.names], "fail")).with_faults([fault]))

    def _count_aside(self, plan: Plan, reason: str, broken: bool = False, problem: str | None = None) -> None:
        """With a `problem`, the row cannot pass, though its other cases still run."""
        counts = self.row.counts([names_of(plan)], "error", broken)
        counts.set_aside, counts.halted = [SetAside(reason[:LONGEST_REASON], 1, plan.label)], problem
        self.row.add(self.row.part(counts))
