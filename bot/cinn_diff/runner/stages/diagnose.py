"""The sixth stage: finds the failing pass and the wrong side of each fault, and writes its reproducers."""

from __future__ import annotations

import shutil
import threading
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...cases.case import Case
from ...cases.printing import DATA_FILE, input_name, model_file
from ...core.results import Fault
from ...core.rows.case_row import case_size, dedup_key
from ...core.search.blame import Blame, blame
from ...core.search.diagnosis import Diagnosis
from ...core.search.patterns import FaultPattern
from ...core.search.wrong_side import wrong_side
from ...formats.atomic_write import write_atomically
from ..artifacts.fault_files import FaultFolders, FaultRequest, whole_or_absent, with_files
from ..artifacts.output_folder import CASE_FILE, fault_folder, row_folder
from ..artifacts.reproduce import Reproduction
from .capture import CapturedRow
from .classify import ClassifiedFault
from .code_diff import subgraph_diff
from .job import RunPlan
from .validate import Checked

NO_TIME = "The search ran out of time before it could name a pass or stage; raise search_budget."
# Cases with a pattern that has crashed run alone first, while about one in this many of them crashes.
QUARANTINE_ODDS = 6


@dataclass(frozen=True)
class Diagnosed:
    faults: Sequence[Fault]
    notes: Sequence[str] = ()


class SeenFaults:
    """The faults that the jobs have seen in one row of cases. They make further cases cheaper to check."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._blames: dict[FaultPattern, Blame] = {}
        self._smallest: dict[Hashable, Fault] = {}
        self._crash_credit: Counter[tuple[str, ...]] = Counter()

    @property
    def blames(self) -> dict[FaultPattern, Blame]:
        """Return a copy of the failing pass or stage that is known for each fault pattern."""
        with self._lock:
            return dict(self._blames)

    def learn(self, pattern: FaultPattern, blamed: Blame) -> None:
        """Remember a pattern's failing pass or stage, and count a crash towards running alone."""
        with self._lock:
            self._blames.setdefault(pattern, blamed)
            if pattern.symptom in ("crash", "timeout"):
                self._crash_credit[pattern.ops] += QUARANTINE_ODDS

    def keep_smallest(self, fault: Fault) -> Fault | None:
        """Keep the smallest case of each fault.

        Return the fault whose case is dropped, or None for a new fault.
        """
        with self._lock:
            earlier = self._smallest.get(dedup_key(fault))
            if earlier and case_size(earlier) <= case_size(fault):
                return fault
            self._smallest[dedup_key(fault)] = fault
            return earlier

    def is_likely_to_crash(self, ops: Collection[str]) -> bool:
        """Return whether a case with these ops is so likely to crash that it is cheaper to run it alone."""
        with self._lock:
            for pattern, credit in self._crash_credit.items():
                if credit > 0 and set(pattern) <= set(ops):
                    self._crash_credit[pattern] -= 1
                    return True
            return False


def diagnose(
    row: CapturedRow,
    findings: Sequence[ClassifiedFault],
    on_base: Sequence[Checked],
    plan: RunPlan,
    seen: SeenFaults,
) -> Diagnosed:
    """Return the row's faults with their failing pass, wrong side, files and code diff."""
    own_folders = FaultFolders(plan.out, row_folder(plan.out, row.name), plan.shared)
    faults: list[Fault] = []
    notes: list[str] = []
    for finding in findings:
        located = finding.located
        is_wanted = row.task.diagnoses_known or located.fault.known_reason is None
        blamed = _blame(finding, plan, seen) if is_wanted else _unblamed(finding, seen)
        fault = Diagnosis(blamed or Blame()).applied_to(located.fault)
        # A fault gets no files if it is not diagnosed, or if it is the same as on the base.
        if is_wanted and (located.nodes or (row.task.program and fault.on_base != "fail")):
            folders = _folders_of_case(fault, own_folders, seen) if row.task.program else own_folders
            if folders:
                diagnosis = _with_reproducers(finding, blamed, folders)
                code_diff = (
                    subgraph_diff(finding.checked, located, on_base) if fault.on_base == "pass" else None
                )
                fault = replace(diagnosis.applied_to(fault), code_diff=code_diff)
                notes += diagnosis.notes
        faults.append(fault)
    return Diagnosed(faults, notes)


def write_case(case: Case, label: str, data_set: int, folder: Path) -> Path:
    """Write a case as a model file, with the numbers that showed the fault."""
    write_atomically(
        folder / CASE_FILE, model_file(case, f"The case `{label}`, the smallest to show this fault.")
    )
    arrays = {input_name(case, index): given.array(data_set) for index, given in enumerate(case.inputs)}
    np.savez(folder / DATA_FILE, **arrays)  # type: ignore[arg-type]
    return folder / CASE_FILE


def _blame(finding: ClassifiedFault, plan: RunPlan, seen: SeenFaults) -> Blame | None:
    """Return the fault's failing pass or stage, or None if the fault was not located or no time is left."""
    located = finding.located
    replay = finding.checked.replay
    if not (located.nodes and located.fault.op):
        return None
    # In a model, two failing subgraphs with the same pattern already count as one fault.
    pattern = located.pattern if replay.task.program else None
    blamed = seen.blames.get(pattern) if pattern else None
    if blamed is None and plan.budget.has_time():
        with plan.budget.spending():
            blamed = blame(replay.prober, located.nodes, replay.task.setup.baseline, plan.budget.has_time)
    if pattern and blamed:
        seen.learn(pattern, blamed)
    return blamed


def _unblamed(finding: ClassifiedFault, seen: SeenFaults) -> Blame:
    """Record the pattern of a known failure without a search, so that later cases skip their search too."""
    if not (pattern := finding.located.pattern):
        return Blame()
    seen.learn(pattern, Blame())
    return seen.blames[pattern]


def _folders_of_case(fault: Fault, row: FaultFolders, seen: SeenFaults) -> FaultFolders | None:
    """Return the folders for a fault's files, or None if a smaller case of the fault already has files."""
    loser = seen.keep_smallest(fault)
    if loser is fault:
        return None
    if loser:
        shutil.rmtree(fault_folder(row.row, loser), ignore_errors=True)
    return FaultFolders(row.out, fault_folder(row.row, fault))


def _with_reproducers(finding: ClassifiedFault, blamed: Blame | None, folders: FaultFolders) -> Diagnosis:
    """Find the fault's wrong side, write its files, and return the diagnosis."""
    located = finding.located
    replay = finding.checked.replay
    task = replay.task
    diagnosis = Diagnosis()
    if located.nodes:
        if blamed:
            eager_agrees = replay.call.eager and bool(replay.call.reference)
            side = wrong_side(replay.prober, located, blamed.guilty_pass, eager_agrees)
            diagnosis = Diagnosis(blamed, side=side)
        elif located.fault.op:
            diagnosis = Diagnosis(notes=(NO_TIME,))
        reproduction = Reproduction(located.nodes, task.setup, task.candidate, task.rules)
        # Trying a reproducer starts several processes, which costs as much as a few hundred cases.
        request = FaultRequest(replay.runner, reproduction, located, bool(blamed), try_it=not task.program)
        diagnosis = with_files(diagnosis, request, folders)
    if len(task.program) == 1:
        (entry,) = task.program
        with suppress(OSError), whole_or_absent(folders.row / CASE_FILE, folders.row / DATA_FILE):
            written = write_case(entry.built.case, entry.label, located.fault.second_set, folders.row)
            return replace(diagnosis, files=(str(written.relative_to(folders.out)), *diagnosis.files))
    return diagnosis
