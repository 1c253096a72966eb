"""A *probe* runs one piece on both sides, fed with the baseline's values, and says whether they agree.

It is good, bad, or unusable when the piece cannot be judged. The verdict, the search and repro.py share it.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal, Protocol, cast

from ..arrays import all_nan, nan_count, rms
from ..graphs.cut import Cutter, Piece
from ..graphs.packing import plan_packs
from ..pipelines import Pipeline
from ..results import Mismatch, SubgraphError, Symptom
from .compare import tolerance_used
from .noise_check import NoiseCheck
from .noise_check import Rules as Rules
from .runs import Failure, PieceRunner, Run

# What rounding usually leaves, as a share of the numbers' size.
ROUNDING_SHARE = 1e-6
# How often the baseline must run without the candidate's crash before the candidate is blamed for it.
BASELINE_REPEATS = 6


@dataclass(frozen=True)
class Probe:
    outcome: Literal["good", "bad", "unusable"]
    mismatch: Mismatch | None = None
    failure: Failure | None = None
    # It is good only because noise was excused.
    excused: bool = False
    # Some tensor of it holds no number.
    blank: bool = False
    # Every tensor of it is all NaN, so that the agreement shows nothing.
    all_nan: bool = False

    @property
    def symptom(self) -> Symptom | None:
        if self.outcome != "bad":
            return None
        if self.mismatch:
            return self.mismatch.symptom
        return cast("Symptom", self.failure.kind) if self.failure else "crash"

    @property
    def kind(self) -> str | None:
        """What a search holds on to, so that it cannot drift into a failure that only a slice has."""
        if self.outcome != "bad":
            return None
        return self.failure.signature if self.failure else "mismatch"


@dataclass
class WindowCheck:
    # The nodes that no window could check.
    uncovered: set[int]
    # How many windows of several nodes passed.
    passed: int = 0
    blank: bool = False
    failure: Failure | None = None
    wrong: tuple[tuple[int, ...], Probe] | None = None


class Proof(Protocol):
    """Remembers that the windows passed, by the program, its data, its settings and both sides' results."""

    def read(self) -> int | None:
        """Return how many windows passed in an earlier run with the same results, if there was such a run."""

    def write(self, windows: int) -> None: ...


class WholeGraphRuns:
    """Each side's run of the whole graph on one input set. A run is made when it is first needed."""

    def __init__(self, runner: PieceRunner, cutter: Cutter, candidate: Pipeline) -> None:
        self.runner = runner
        self.cutter = cutter
        self.baseline = cache(lambda: runner.run_baseline(cutter.whole()))
        self.candidate = cache(lambda: runner.run_candidate(cutter.whole(), candidate, twice=True))


class Prober:
    def __init__(
        self,
        runner: PieceRunner,
        cutter: Cutter,
        candidate: Pipeline,
        rules: Rules,
        second_set: Prober | None = None,
    ) -> None:
        """`second_set` is the prober of the same graph on the second input set."""
        self.runner = runner
        self.cutter = cutter
        self.candidate = candidate
        self.rules = rules
        self.noise_check = NoiseCheck(runner, cutter)
        # The candidate's compiles, beyond that of the whole graph.
        self.count = 0
        self._seen: dict[tuple[Piece, Pipeline], Probe] = {}
        # What the windows over some nodes showed.
        self.windows: dict[tuple[int, ...], WindowCheck] = {}
        # The same where each kind of op ran only alone.
        self.ops_alone: dict[tuple[int, ...], WindowCheck] = {}
        self.second_set = second_set
        # The error of each subgraph that the candidate has run, which the full report plots.
        self.measured: list[SubgraphError] = []
        self.whole = WholeGraphRuns(runner, cutter, candidate)
        # None when the windows must pass in every run.
        self.proof: Proof | None = None

    def probe(self, nodes: Collection[int], pipeline: Pipeline | None = None) -> Probe:
        return self.probe_piece(self.cutter.cut(nodes), pipeline)

    def probe_piece(self, piece: Piece, pipeline: Pipeline | None = None) -> Probe:
        key = (piece, pipeline or self.candidate)
        if key not in self._seen:
            self._seen[key] = self.probe_afresh(*key)
        return self._seen[key]

    def probe_together(self, pieces: Sequence[Piece]) -> Iterator[tuple[Piece, Probe]]:
        """Gives what probing each would, in another order and for a few compiles."""
        for pack in plan_packs(self.cutter.graph, pieces):
            yield from self._probe_pack(pack)

    def retry_with_concrete_shapes(self, piece: Piece) -> Probe | None:
        """A cut may lose what made an unknown dimension compilable. Returns a good probe, or nothing."""
        if not any(-1 in self.cutter.graph.values[value].shape for value in piece.inputs):
            return None
        concrete = Prober(self.runner.with_concrete_shapes(), self.cutter, self.candidate, self.rules)
        probe = concrete.probe_piece(piece)
        self.count += concrete.count
        return probe if probe.outcome == "good" else None

    def run_candidate(self, piece: Piece, pipeline: Pipeline | None = None, twice: bool = False) -> Run:
        run = self.runner.run_candidate(piece, pipeline or self.candidate, twice)
        self.count += run.compiled
        return run

    def spoils(self, first: Collection[int], rest: Collection[int]) -> bool:
        """True when the candidate's results for `first` are wrong, or make the baseline's `rest` go wrong.

        The second catches an error that is within tolerance until an innocent op magnifies it.
        """
        head, tail = self.cutter.cut(first).forward_only(), self.cutter.cut(rest)
        if (outcome := self.probe_piece(head).outcome) != "good":
            return outcome == "bad"
        made, name = self.run_candidate(head).tensors, self.cutter.graph.name
        given = {value: made[name(value)] for value in tail.inputs if name(value) in made}
        clean, fed = self.runner.run_baseline(tail), self.runner.run_baseline(tail, given=given)
        return not (clean.failure or fed.failure) and bool(
            self.noise_check.compare(tail, clean.tensors, fed.tensors, self.rules).mismatches
        )

    def probe_afresh(self, piece: Piece, pipeline: Pipeline) -> Probe:
        baseline = self.runner.run_baseline(piece)
        if baseline.failure or not baseline.tensors:
            return Probe("unusable", failure=baseline.failure)
        candidate = self.run_candidate(piece, pipeline, twice=True)
        if shared := self.baseline_fails_alike(piece, candidate.failure):
            return Probe("unusable", failure=shared)
        if candidate.failure:
            self._keep_error(piece, pipeline, None, fails=True)
            found = Probe(
                "bad" if candidate.failure.blames_pipeline else "unusable", failure=candidate.failure
            )
        elif not candidate.engagement.switched_on:
            found = Probe("unusable", failure=Failure("unavailable", f"{pipeline.name} was not switched on."))
        else:
            found = self._conclude(piece, baseline, candidate, pipeline, self.noise_check)
        if found.outcome == "bad" and (
            failure := self.control_failure(piece, baseline, pipeline, self.rules)
        ):
            return Probe("unusable", failure=failure)
        return found

    def baseline_fails_alike(self, piece: Piece, failure: Failure | None) -> Failure | None:
        """Return the baseline's own crash, if more runs of it end as the candidate's did.

        A plain kernel that reads stale memory fails only now and then, under any pipeline.
        """
        if not (failure and failure.kind == "crash"):
            return None
        for repeat in range(BASELINE_REPEATS):
            run = (
                self.runner.run_baseline_filled(piece, 0xFF)
                if repeat % 3
                else self.runner.run_baseline(piece)
            )
            if run.failure and run.failure.signature == failure.signature:
                return run.failure
        return None

    def control_failure(
        self, piece: Piece, baseline: Run, pipeline: Pipeline, rules: Rules
    ) -> Failure | None:
        """Why the piece fails even with the compiler off, if it does."""
        if pipeline.control is None:
            return None
        control = self.runner.run_candidate(piece, pipeline.control, twice=True)
        if control.failure:
            return control.failure
        if mismatches := self.noise_check.compare_runs(piece, baseline, control, rules).mismatches:
            return Failure("crash", f"{mismatches[0].tensor} differs from the baseline's.")
        return None

    def uninitialised(self, piece: Piece, mismatches: Sequence[Mismatch]) -> Failure | None:
        """Says so if the baseline makes every tensor that differs out of whatever fresh memory holds.

        A float whose bits are all set is NaN, so such a tensor has NaNs that zeroed memory does not give.
        """
        if any(found.symptom not in ("values", "nan") for found in mismatches):
            return None
        names = [found.tensor for found in mismatches]
        ones = self.runner.run_baseline_filled(piece, 0xFF).tensors
        if not all(name in ones and nan_count(ones[name]) for name in names):
            return None
        zeros = self.runner.run_baseline_filled(piece, 0).tensors
        if not all(name in zeros and nan_count(ones[name]) > nan_count(zeros[name]) for name in names):
            return None
        message = f"The baseline's {names[0]} is uninitialised memory, so the candidate cannot be held to it."
        return Failure("crash", message)

    def _probe_pack(self, pack: Sequence[Piece]) -> Iterator[tuple[Piece, Probe]]:
        if len(pack) == 1:
            yield pack[0], self.probe_piece(pack[0])
            return
        baselines = self.runner.run_together(pack, None)
        candidates = baselines if baselines[0].failure else self.runner.run_together(pack, self.candidate)
        self.count += candidates is not baselines and candidates[0].compiled
        if candidates[0].failure or not candidates[0].engagement.switched_on:
            yield from self._probe_pack(pack[: len(pack) // 2])
            yield from self._probe_pack(pack[len(pack) // 2 :])
            return

        @cache
        def references() -> dict[Piece, Run]:
            return dict(zip(pack, self.runner.widened_to("float32").run_together(pack, None), strict=True))

        check = replace(self.noise_check, packed_reference=lambda piece: references()[piece].tensors)
        for piece, baseline, candidate in zip(pack, baselines, candidates, strict=True):
            found = self._conclude(piece, baseline, candidate, self.candidate, check)
            # A fault counts only when the piece has it alone, as a search and a reproducer will run it.
            yield piece, found if found.outcome == "good" and baseline.tensors else self.probe_piece(piece)

    def _keep_error(self, piece: Piece, pipeline: Pipeline, error: float | None, fails: bool) -> None:
        nodes = self.cutter.nodes_in(piece)
        if nodes and pipeline == self.candidate:
            first, last = (bisect_left(self.cutter.nodes, node) for node in (nodes[0], nodes[-1]))
            self.measured.append(SubgraphError(first, last, error, fails))

    def _conclude(
        self, piece: Piece, baseline: Run, candidate: Run, pipeline: Pipeline, check: NoiseCheck
    ) -> Probe:
        agreement = check.compare_runs(piece, baseline, candidate, self.rules, pipeline)
        if agreement.mismatches and (failure := self.uninitialised(piece, agreement.mismatches)):
            return Probe("unusable", failure=failure)
        self._keep_error(piece, pipeline, tolerance_used(agreement.comparisons), bool(agreement.mismatches))
        if agreement.mismatches:
            return Probe("bad", mismatch=agreement.mismatches[0])
        # What is left of a cancellation needs excusing in any window, and is too small to hide anything.
        outputs = set(map(self.cutter.graph.name, piece.outputs))
        around = max(map(rms, baseline.tensors.values())) if agreement.excused else 0.0
        excused = any(
            it.tensor in outputs or it.error_rms > ROUNDING_SHARE * around for it in agreement.excused
        )
        blank = not all(found.informative for found in agreement.comparisons)
        is_excused = excused or bool(agreement.lost_in_noise)
        return Probe(
            "good", excused=is_excused, blank=blank, all_nan=blank and all_nan(baseline.tensors.values())
        )
