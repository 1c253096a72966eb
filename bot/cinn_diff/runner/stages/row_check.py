"""Gathers the evidence on one row from its captured calls, and diagnoses its faults."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ...core.rows.model_row import CallResult, Diagnosis, RowEvidence, Standing
from ...core.search.blame import Blame, blame
from ...core.search.locate import Located
from ...core.search.wrong_side import wrong_side
from ...wire.capture_files import Call
from ..artifacts.fault_files import FaultFolders, FaultOrder, with_files
from ..artifacts.reproduce import Reproduction
from ..planning.search_budget import SearchBudget
from .call_check import CallCheck, Search

NO_TIME = "The search ran out of time before it could name a pass or stage; raise search_budget."


@dataclass
class RowCheck:
    """A row's evidence so far, and the means to gather more while its capture lasts."""

    evidence: RowEvidence
    # One for each call that was captured for the row, on its own data.
    captured: list[CallCheck] = field(default_factory=list)
    # One for each of the evidence's calls.
    checks: list[CallCheck] = field(default_factory=list)
    # The same row on the base's Paddle, once that is judged.
    base: RowCheck | None = None

    @property
    def calls(self) -> list[Call]:
        return [check.call for check in self.captured]

    def gather(self, search: Search) -> None:
        """It may be done again with a further search, and then repeats no judgement and no probe."""
        self.checks, self.evidence.calls = [], []
        given_up = set()
        with self._counting():
            for check in self.captured:
                # A graph that failed at one step has nothing more to say at the next.
                if check.call.folder not in given_up and not self._add_each_set(check, search):
                    given_up.add(check.call.folder)

    def _add_each_set(self, check: CallCheck, search: Search) -> bool:
        def add(each: CallCheck | None) -> bool:
            if each:
                self.checks.append(each)
                self.evidence.calls.append(each.result(search))
            return _may_go_on(self.evidence.calls[-1], search)

        check.expect(search.patterns)
        if check.judgement.failure and len(check.cutter.nodes) == 1:
            # Nothing else can hide behind a lone op's crash, and each one may cost a process.
            return add(check)
        return (
            add(check)
            and add(check.second_set)
            and add(check.small_inputs if check.judgement.drifts else None)
        )

    def found_by(self, located: Located) -> CallCheck:
        pairs = zip(self.checks, self.evidence.calls, strict=True)
        return next(check for check, result in pairs if any(it is located for it in result.findings.located))

    def blame(self, located: Located, budget: SearchBudget) -> Blame | None:
        """None when it was not located, or there is no time."""
        if not (located.nodes and located.fault.op and budget.has_time()):
            return None
        check = self.found_by(located)
        with self._counting(), budget.spending():
            return blame(check.prober, located.nodes, check.task.setup.baseline, budget.has_time)

    def diagnose(
        self, located: Located, guilty: Blame | None, folders: FaultFolders, try_it: bool = True
    ) -> Diagnosis:
        """Finds the wrong side, and writes the dumps, the test and the reproducer."""
        if not located.nodes:
            return Diagnosis()
        check, found = self.found_by(located), Diagnosis(notes=(NO_TIME,) if located.fault.op else ())
        task = check.task
        with self._counting():
            if guilty:
                found = Diagnosis(guilty, side=wrong_side(check.prober, located, guilty.guilty_pass))
            reproduction = Reproduction(located.nodes, task.setup, task.candidate, task.rules)
            return with_files(
                found, FaultOrder(check.runner, reproduction, located, bool(guilty), try_it), folders
            )

    @contextmanager
    def _counting(self) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.evidence.seconds += time.monotonic() - start
        self.evidence.probes = sum(check.prober.count for check in self.checks)


def _may_go_on(result: CallResult, search: Search) -> bool:
    if result.standing == Standing.FAILED and search.exhaustive:
        return result.findings.rest_passes or bool(not search.budget and result.judgement.digest)
    return result.standing <= Standing.KNOWN
