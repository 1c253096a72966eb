"""The state that jobs share for one model's cases: the batches left, the faults found and the row so far."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace

from ...cases.plans import Plan
from ...core.results import BaseDiff, CaseCounts, Fault, ModelResult, Series, Status
from ...core.rows.case_row import CaseResult, join_parts, part_of_row, settle
from ..planning.case_program import Entry
from ..planning.case_queue import CaseQueue
from ..planning.tasks import Task
from ..stages.diagnose import SeenFaults


class SharedRow:
    def __init__(self, task: Task, queue: CaseQueue, on_new_fault: Callable[[], None] = lambda: None) -> None:
        self.task = task
        self.queue = queue
        self.seen = SeenFaults()
        self._spec = task.spec(task.rows[0])
        self._on_new_fault = on_new_fault
        self._lock = threading.Lock()
        self._taken = 0
        self._exhausted = False
        self._stopped = False
        drawn = CaseCounts(series={name: Series(count) for name, count in task.drawn})
        self._row = replace(part_of_row(self._spec, [], ()), cases=drawn)
        self._exercised: set[str] = set()
        self._compared: set[str] = set()
        known = task.known_in_rows
        # `accept` removes a case from a known failure only if the results say that the case was checked.
        self._watched = queue.watched.union(*(entry.cases for entry in known))
        # Cases that crash only together stay in their pack, or their fault would look fixed.
        crashes = (entry for entry in known if entry.symptom in ("crash", "timeout") and not entry.in_a_pack)
        # A case whose results vary may read or damage the memory of other cases in its pack.
        varying = (entry for entry in known if entry.any_fault)
        self._kept_alone = {name for entry in (*crashes, *varying) for name in entry.cases}

    def next_batch(self) -> Sequence[Plan]:
        """Return the next batch, which is empty when there is none."""
        with self._lock:
            batch = () if self._stopped else next(self.queue.batches, ())
            self._taken += len(batch)
            self._exhausted = not batch
            return batch

    def add(
        self,
        results: Sequence[CaseResult] = (),
        *,
        faults: Sequence[Fault] = (),
        fixed: Sequence[Fault] = (),
        notes: Sequence[str] = (),
        rewrites: int = 0,
        probes: int = 0,
        seconds: float = 0.0,
        base_diff: BaseDiff | None = None,
    ) -> None:
        """Add the results of some cases.

        The keyword arguments are for results that belong to no single case.
        """
        part = replace(
            part_of_row(self._spec, results, self._watched),
            mended=list(fixed),
            notes=list(notes),
            rewrites=rewrites,
            probes=probes,
            seconds=seconds,
            base_diff=base_diff,
        )
        with self._lock:
            self._exercised.update(op for result in results for op in result.exercised)
            self._compared.update(result.names[0] for result in results if result.verdict != "error")
        self._join(part.with_faults([*part.faults, *faults]))

    def halt(self, status: Status, message: str, log: str | None = None) -> None:
        """Stop the row because of a problem that every further case would have too."""
        self._stopped = True
        blank = part_of_row(self._spec, [], ())
        self._join(replace(blank, cases=CaseCounts(halted=message), status=status, log_tail=log or None))

    def _join(self, part: ModelResult) -> None:
        """Merge a partial result into the row, and call `on_new_fault` if a fault is new."""
        with self._lock:
            before = self._row
            self._row = join_parts([before, part])
            has_news = len(self._row.faults) > len(before.faults)
        if has_news:
            self._on_new_fault()

    @property
    def exercised(self) -> set[str]:
        """Return the ops that have tested the compiler so far."""
        with self._lock:
            return set(self._exercised)

    @property
    def compared(self) -> set[str]:
        """Return the labels of the cases that have finished without an error so far."""
        with self._lock:
            return set(self._compared)

    @property
    def row(self) -> ModelResult:
        """Return the row as it stands now, with its case counts and verdict up to date."""
        with self._lock:
            row = self._row
            queue = self.queue
            assert row.cases
            # While a time-limited run continues, one more case is always planned.
            planned = self._taken + (not self._exhausted) if queue.planned is None else queue.planned
            cases = replace(
                row.cases,
                total=queue.total or planned,
                planned=planned,
                selected_here=queue.selected_here,
                halted=row.cases.halted or queue.problem,
            )
            unseen = [entry.op for entry in self._spec.known if not any(map(entry.matches, row.faults))]
            # A known failure does not count as fixed if this run did not test its op.
            met = [op for op in unseen if self.task.model.ops and op.rpartition(".")[2] in self._exercised]
            return settle(replace(row, cases=cases), met)

    def keeps_alone(self, entry: Entry) -> bool:
        """Return whether the case must stay out of packs, because it is known to crash or to vary."""
        return not self._kept_alone.isdisjoint(entry.names)
