"""Judges a case as any model is judged, and gives the shared row its part."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...cases.case import BuiltCase, Case
from ...cases.edges import find_edge
from ...cases.plans import Plan
from ...cases.printing import DATA_FILE, case_lines, input_name, model_file
from ...cases.schedule_plans import SchedulePlan
from ...core.faults.key import key_of
from ...core.faults.known_failures import first_match
from ...core.judge.runs import Engagement
from ...core.judge.shrink import OutOfTime
from ...core.results import Fault, status_of
from ...core.rows.case_row import faults_of, outcome_of, told_once, with_errors
from ...core.rows.coverage import bare_name
from ...core.rows.model_row import Diagnosis, RowEvidence, decide
from ...core.rows.row_result import located_faults
from ...core.search.blame import Blame
from ...core.search.locate import Located
from ...formats.atomic_write import write_atomically
from ..artifacts.fault_files import FaultFolders, whole_or_absent
from ..artifacts.output_folder import CASE_FILE, fault_folder, row_folder
from ..planning.search_budget import SearchBudget
from ..processes.worker_pool import WorkerPool
from ..stages.call_check import Search
from ..stages.code_check import slice_diff
from ..stages.job import Job
from ..stages.model_check import capturing
from ..stages.row_check import RowCheck
from .building import build_cases
from .packs import Entry, as_model, label_of
from .shared_row import SharedRow

# A failure that could not be brought down to this many cases would use up the whole run's search.
MOST_CASES_SEARCHED = 8


@dataclass
class Alone:
    row: SharedRow
    job: Job
    # Whether a fault gets its guilty pass, its wrong side and its files.
    diagnoses: Callable[[Fault], bool] = lambda fault: True

    def check(self, entry: Entry) -> tuple[RowEvidence, list[Fault]]:
        """A case that passes or fails is added to the row. Any other is left to the caller."""
        with self._examined([entry]) as checked:
            evidence, outcome = checked.evidence, outcome_of(checked.evidence)
            faults = self._faults([entry], checked) if outcome == "failed" else []
        if outcome in ("passed", "failed"):
            engagement = evidence.calls[0].judgement.engagement
            counts = self.row.counts([entry.names], "fail" if faults else "pass")
            part = self.row.part(counts, rewrites=engagement.rewrites, probes=evidence.probes)
            part.notes = [*engagement.notes, *(note for it in evidence.diagnoses for note in it.notes)]
            part = with_errors(
                part, [found for call in evidence.calls for found in call.judgement.comparisons]
            )
            ops = [bare_name(it.op) for it in faults if it.op] if faults else exercised([entry], engagement)
            self.row.add(part.with_faults(faults), ops, [entry.label])
        return evidence, faults

    def check_together(self, entries: Sequence[Entry], own: Collection[Fault], seen: str) -> None:
        """For cases that fail in one program. `own` are the faults that they have alone."""
        with self._examined(entries) as checked:
            evidence = checked.evidence
            faults = self._faults(entries, checked, own) if evidence.is_wrong else []
            if evidence.is_wrong and not faults:
                faults = self._spreading(entries, checked)
        # The reference may fail on them together too, and rounding may explain a difference.
        statuses = {call.judgement.status for call in evidence.calls}
        if not (faults or outcome_of(evidence) == "set aside" or statuses & {"noise"}):
            faults = [self.in_cases(Fault(None, None, [], message=seen, minimal=False), entries)]
        self.row.add(self.row.part(probes=evidence.probes).with_faults(faults))

    def _spreading(self, entries: Sequence[Entry], checked: RowCheck) -> list[Fault]:
        """For a case's own fault that spoils another case. That is new, unless an entry holds for both."""
        listed = [entry for entry in as_model(self.row.task, entries).known if entry.cases]

        def is_excused(fault: Fault) -> bool:
            entry = first_match(listed, fault)
            return checked.evidence.is_excused_whole or bool(entry and entry.allows(fault))

        faults = self._faults(entries, checked)
        return [it if is_excused(it) else replace(it, known_reason=None, on_base=None) for it in faults]

    def built_on(self, pool: WorkerPool, plan: Plan) -> Entry | None:
        built = build_cases([plan], self.row.task, pool)
        return Entry(plan, built[0]) if isinstance(built, list) and isinstance(built[0], BuiltCase) else None

    def shrink_in_size(self, entry: Entry, fault: Fault) -> None:
        """Gives a new fault of a schedule case its edge, and the case at that edge."""
        budget, pool = self.job.plan.budget, self.job.pool
        has_edge = any(it.edge and told_once(it) == told_once(fault) for it in self.row.row.faults)
        if not isinstance(entry.plan, SchedulePlan) or not fault.op or fault.known_reason or has_edge:
            return

        def fails(plan: Plan) -> bool:
            if not budget.has_time():
                raise OutOfTime
            other = self.built_on(pool, plan)
            return bool(
                other and decide(self.judged_on(pool, other)).judgement.status == status_of(fault.symptom)
            )

        with suppress(OutOfTime):
            with budget.spending():
                plan, edge = find_edge(entry.plan, entry.built.case, fails)
            found = []
            if plan != entry.plan and (smallest := self.built_on(pool, plan)):
                with self._examined([smallest]) as checked:
                    found = [
                        it for it in self._faults([smallest], checked) if told_once(it) == told_once(fault)
                    ]
            # It is no case of the row's own, so it adds to no count.
            self.row.add(
                self.row.part().with_faults(
                    [replace([*found, fault][0], edge=edge, occurrences=0, case_labels=[])]
                )
            )

    def in_cases(self, fault: Fault, entries: Sequence[Entry]) -> Fault:
        return replace(
            fault,
            case=[line for entry in entries for line in case_lines(entry.built.case, fault.second_set)],
            case_label=label_of(entries),
            case_labels=[entry.label for entry in entries],
            case_elements=sum(entry.built.case.elements for entry in entries),
            in_a_pack=len(entries) > 1,
        )

    def named(self, fault: Fault, entry: Entry, op: str | None) -> Fault:
        """For a fault whose op was found without a search, which would have looked it up."""
        fault = replace(fault, op=op)
        known = first_match(as_model(self.row.task, [entry]).known, fault)
        return replace(fault, known_reason=known.reason) if known and known.allows(fault) else fault

    def first_op_to_differ(self, entry: Entry) -> str | None:
        """Eager mode has no slices to search. So this is the last op of the shortest start that differs."""
        case = entry.built.case
        for length in range(1, len(case.steps) + 1):
            start = replace(entry, built=replace(entry.built, case=case.first_steps(length)))
            with capturing(as_model(self.row.task, [start]), self.job.pool) as (row,):
                for check in row.captured:
                    names = [check.graph.ops[node].name for node in check.cutter.nodes]
                    # A faulty to_static may have added ops that the case does not call.
                    names = [name for name in names if name in entry.built.ops] or names
                    if names and check.judgement.against_original:
                        return names[-1]
        return None

    def judged_on(self, pool: WorkerPool, entry: Entry) -> RowEvidence:
        """With no search, and no mark in the row."""
        with capturing(as_model(self.row.task, [entry]), pool) as (row,):
            row.gather(Search(None))
            return row.evidence

    @contextmanager
    def _examined(self, entries: Sequence[Entry]) -> Iterator[RowCheck]:
        # A case is small, and `accept` needs all of its faults at once.
        budget = self.job.plan.budget if len(entries) <= MOST_CASES_SEARCHED else SearchBudget(0)
        search = Search(budget, patterns=self.row.patterns, exhaustive=True)
        with self.job.examining(as_model(self.row.task, entries), search) as ((checked,), _):
            yield checked

    def _faults(
        self, entries: Sequence[Entry], checked: RowCheck, own: Collection[Fault] = ()
    ) -> list[Fault]:
        evidence, located = checked.evidence, checked.evidence.located
        wanted = [not evidence.is_excused_whole and self.diagnoses(it) for it in located_faults(evidence)]
        pairs = zip(located, wanted, strict=True)
        blames = [None if evidence.is_excused_whole else self._blame(checked, *pair) for pair in pairs]
        evidence.diagnoses = [Diagnosis(blamed or Blame()) for blamed in blames]
        faults = []
        for place, fault in enumerate(faults_of(evidence)):
            if any(key_of(fault).matches(key_of(other)) for other in own):
                continue
            if place < len(located) and not located[place].nodes and not entries[1:]:
                fault = self.named(fault, entries[0], self.first_op_to_differ(entries[0]))
            fault = self.in_cases(fault, entries)
            if place < len(located) and wanted[place] and self._is_smallest(fault):
                evidence.diagnoses[place] = self._diagnose(
                    entries, checked, located[place], blames[place], fault
                )
                fault = evidence.diagnoses[place].applied_to(fault)
            faults.append(fault)
        return faults

    def _blame(self, checked: RowCheck, located: Located, wanted: bool) -> Blame | None:
        pattern = located.pattern
        blamed = self.row.patterns.get(pattern) if pattern else None
        if blamed is None:
            blamed = checked.blame(located, self.job.plan.budget) if wanted else Blame()
        if pattern and blamed:
            self.row.learn(pattern, blamed)
        return blamed

    def _is_smallest(self, fault: Fault) -> bool:
        """Only the smallest case of a fault has files."""
        loser = self.row.show(fault)
        if loser and loser is not fault:
            shutil.rmtree(self._folder(loser), ignore_errors=True)
        return loser is not fault

    def _folder(self, fault: Fault) -> Path:
        return fault_folder(row_folder(self.job.plan.out, self.row.task.rows[0]), fault)

    def _diagnose(
        self,
        entries: Sequence[Entry],
        checked: RowCheck,
        located: Located,
        blamed: Blame | None,
        fault: Fault,
    ) -> Diagnosis:
        out, folder = self.job.plan.out, self._folder(fault)
        # Trying a reproducer starts several processes, which costs as much as a few hundred cases.
        diagnosis = checked.diagnose(located, blamed, FaultFolders(out, folder), try_it=False)
        diagnosis = replace(
            diagnosis, code_diff=slice_diff(checked, located) if fault.on_base == "pass" else None
        )
        if len(entries) == 1:
            with suppress(OSError), whole_or_absent(folder / CASE_FILE, folder / DATA_FILE):
                written = write_case(entries[0].built.case, entries[0].label, fault.second_set, folder)
                return replace(diagnosis, files=(str(written.relative_to(out)), *diagnosis.files))
        return diagnosis


def exercised(entries: Sequence[Entry], engagement: Engagement) -> set[str]:
    """An op that a compiler of kernels left to plain ones has not tested it."""
    ops = {bare_name(op) for entry in entries for op in entry.built.ops}
    return ops.difference(op.rpartition(".")[2].rstrip("_") for op in engagement.plain_ops)


def write_case(case: Case, label: str, data_set: int, folder: Path) -> Path:
    """As a model file, with the numbers that showed the fault."""
    write_atomically(
        folder / CASE_FILE, model_file(case, f"The case `{label}`, the smallest to show this fault.")
    )
    arrays = {input_name(case, index): given.array(data_set) for index, given in enumerate(case.inputs)}
    np.savez(folder / DATA_FILE, **arrays)  # type: ignore[arg-type]
    return folder / CASE_FILE
