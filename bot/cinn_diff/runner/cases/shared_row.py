"""What the jobs share of one model's cases: the batches left, the faults found and the row so far."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace

from ...cases.case import BuiltCase
from ...cases.plans import Plan
from ...core.faults.known_failures import place_in_series
from ...core.results import CaseCounts, Fault, ModelResult, Series, Status, Verdict
from ...core.rows.case_row import case_size, join_parts, settle, told_once
from ...core.rows.row_result import unjudged_row
from ...core.search.blame import Blame
from ...core.search.patterns import Pattern
from ..planning.case_supply import CaseSupply
from ..planning.tasks import Task

# Cases that hold a crashing pattern stay out of packs for as long as about one in this many does crash.
QUARANTINE_ODDS = 6


class SharedRow:
    def __init__(
        self, task: Task, supply: CaseSupply, on_new_fault: Callable[[], None] = lambda: None
    ) -> None:
        self.task = task
        self.supply = supply
        self._on_new_fault = on_new_fault
        self._lock = threading.Lock()
        self._dealt = 0
        self._exhausted = self._stopped = False
        self._row = self.part(CaseCounts(series={name: Series(count) for name, count in task.drawn}))
        self._exercised: set[str] = set()
        self._compared: set[str] = set()
        self._shown: dict[Hashable, Fault] = {}
        self._blames: dict[Pattern, Blame] = {}
        self._crash_credit: Counter[tuple[str, ...]] = Counter()
        known = task.known_in_rows
        # `accept` drops a case from an entry only when it is told that the case was judged.
        self._watched = supply.watched.union(*(entry.cases for entry in known))
        # Cases that crash only together stay in their pack, or their fault would look mended.
        crashes = (it for it in known if it.symptom in ("crash", "timeout") and not it.in_a_pack)
        self._crashing = {name for it in crashes for name in it.cases}

    def part(self, counts: CaseCounts | None = None, **fields: object) -> ModelResult:
        """A part of the row, for `add`."""
        blank = unjudged_row(self.task.spec(self.task.rows[0]), "missing", "")
        return replace(blank, cases=counts or CaseCounts(), **fields)  # type: ignore[arg-type]

    def counts(self, cases: Iterable[Sequence[str]], verdict: Verdict, broken: bool = False) -> CaseCounts:
        """For cases that have one verdict. Each is given by its names, of which the first is its label."""
        counts = CaseCounts()
        for names in cases:
            counts.passed += verdict == "pass"
            counts.failed += verdict == "fail"
            counts.again |= dict.fromkeys(self._watched.intersection(names), verdict)
            if name := place_in_series(names[0])[0]:
                series = counts.series.setdefault(name, Series())
                series.judged += verdict != "error"
                series.broken += broken
        return counts

    def deal(self) -> Sequence[Plan]:
        """The next batch; empty when there is none."""
        with self._lock:
            batch = () if self._stopped else next(self.supply.batches, ())
            self._dealt += len(batch)
            self._exhausted = not batch
            return batch

    def add(self, part: ModelResult, exercised: Iterable[str] = (), compared: Iterable[str] = ()) -> None:
        """`exercised` are the bare names of ops, and `compared` the labels of cases."""
        with self._lock:
            before, self._row = self._row, join_parts([self._row, part])
            has_news = len(self._row.faults) > len(before.faults)
            self._exercised.update(exercised)
            self._compared.update(compared)
        if has_news:
            self._on_new_fault()

    def halt(self, status: Status, message: str, log: str | None = None) -> None:
        """For trouble that no further case would get past."""
        self._stopped = True
        self.add(self.part(CaseCounts(halted=message), status=status, log_tail=log or None))

    @property
    def exercised(self) -> set[str]:
        with self._lock:
            return set(self._exercised)

    @property
    def compared(self) -> set[str]:
        with self._lock:
            return set(self._compared)

    @property
    def row(self) -> ModelResult:
        with self._lock:
            row, supply = self._row, self.supply
            assert row.cases
            # While the clock runs, one more case is always due.
            planned = self._dealt + (not self._exhausted) if supply.planned is None else supply.planned
            halted = row.cases.halted or supply.problem
            cases = replace(row.cases, total=supply.total or planned, planned=planned, halted=halted)
            unseen = [it.op for it in self.task.spec(row.name).known if not any(map(it.matches, row.faults))]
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

    def show(self, fault: Fault) -> Fault | None:
        """Keeps the smallest case of each fault. Gives the one that loses: this, an earlier one or none."""
        with self._lock:
            earlier = self._shown.get(told_once(fault))
            if earlier and case_size(earlier) <= case_size(fault):
                return fault
            self._shown[told_once(fault)] = fault
            return earlier

    def quarantines(self, names: Sequence[str], built: BuiltCase) -> bool:
        """Whether the case is so likely to crash that it is cheaper alone than found in a pack."""
        with self._lock:
            for ops, credit in self._crash_credit.items():
                if credit > 0 and set(ops) <= set(built.ops):
                    self._crash_credit[ops] -= 1
                    return True
            return not self._crashing.isdisjoint(names)
