"""What the jobs share of one model's cases: the batches left, the faults told and the row so far."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from ...cases.case import BuiltCase
from ...cases.plans import Plan
from ...core.faults.known_failures import KnownFault
from ...core.results import CaseCounts, ModelResult, Status
from ...core.rows.case_row import join_parts, settle
from ...core.rows.model_row import unjudged_row
from ...core.search.blame import Blame
from ...core.search.patterns import Pattern
from ..planning.case_supply import CaseSupply
from ..planning.tasks import Task

# Cases that hold a crashing pattern stay out of packs for as long as about one in this many does crash.
QUARANTINE_ODDS = 6


class CaseRun:
    def __init__(
        self, task: Task, supply: CaseSupply, on_new_fault: Callable[[], None] = lambda: None
    ) -> None:
        self.task = task
        self.supply = supply
        self._on_new_fault = on_new_fault
        self._lock = threading.Lock()
        self._dealt = 0
        self._batches: Counter[object] = Counter()
        self._exhausted = False
        self._row = self.part()
        self._exercised: set[str] = set()
        self._matched: set[KnownFault] = set()
        self._told: set[Hashable] = set()
        self._blames: dict[Pattern, Blame] = {}
        self._crash_credit: Counter[tuple[str, ...]] = Counter()

    def part(self, counts: CaseCounts | None = None, **fields: object) -> ModelResult:
        """A part of the row, for `add`."""
        blank = unjudged_row(self.task.spec(self.task.rows[0]), "missing", "")
        return replace(blank, cases=counts or CaseCounts(), **fields)  # type: ignore[arg-type]

    def deal(self) -> Sequence[Plan]:
        """The next batch; empty when there is none."""
        with self._lock:
            assert self._row.cases
            batch = () if self._row.cases.halted else next(self.supply.batches, ())
            self._dealt += len(batch)
            self._exhausted = not batch
            return batch

    def count_batch(self, job: object) -> int:
        """How many batches the job has taken, this one included."""
        with self._lock:
            self._batches[job] += 1
            return self._batches[job]

    def add(self, part: ModelResult, exercised: Sequence[str] = (), known: Sequence[KnownFault] = ()) -> None:
        with self._lock:
            before, self._row = self._row, join_parts([self._row, part])
            has_news = len(self._row.faults) > len(before.faults)
            self._exercised.update(exercised)
            self._matched.update(known)
        if has_news:
            self._on_new_fault()

    def halt(self, status: Status, message: str, log: str | None = None) -> None:
        """For trouble that no further case would get past."""
        self.add(self.part(CaseCounts(halted=message), status=status, log_tail=log or None))

    @property
    def exercised(self) -> set[str]:
        with self._lock:
            return set(self._exercised)

    @property
    def row(self) -> ModelResult:
        with self._lock:
            row, supply = self._row, self.supply
            assert row.cases
            # While the clock runs, one more case is always due.
            planned = self._dealt + (not self._exhausted) if supply.planned is None else supply.planned
            halted = row.cases.halted or supply.problem
            cases = replace(row.cases, total=supply.total or planned, planned=planned, halted=halted)
            unseen = [it.op for it in self.task.spec(row.name).known if it.op and it not in self._matched]
            # A known failure is not fixed merely because this run did not come across its op.
            met = [op for op in unseen if self.task.model.ops and op.rpartition(".")[2] in self._exercised]
            return settle(replace(row, cases=cases), met)

    @property
    def patterns(self) -> dict[Pattern, Blame]:
        with self._lock:
            return dict(self._blames)

    def learn(self, pattern: Pattern, blamed: Blame) -> None:
        with self._lock:
            self._blames.setdefault(pattern, blamed)
            if pattern.symptom in ("crash", "timeout"):
                self._crash_credit[pattern.ops] += QUARANTINE_ODDS

    def is_first_to_tell(self, identity: Hashable) -> bool:
        with self._lock:
            first = identity not in self._told
            self._told.add(identity)
            return first

    def quarantines(self, built: BuiltCase) -> bool:
        """Whether the case is so likely to crash that it is cheaper alone than found in a pack."""
        with self._lock:
            for ops, credit in self._crash_credit.items():
                if credit > 0 and set(ops) <= set(built.ops):
                    self._crash_credit[ops] -= 1
                    return True
            return False
