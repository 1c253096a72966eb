"""A *probe* runs one subgraph on both sides, fed with the baseline's values, and says whether they agree.

The outcome is good, bad, or unusable if the sides cannot be compared. The verdict, the search and repro.py
all use probes.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal, Protocol, cast

from ..arrays import all_nan, nan_count, rms
from ..graphs.packing import plan_packs
from ..graphs.subgraphs import Extractor, Subgraph
from ..pipelines import Pipeline
from ..results import Mismatch, SubgraphError, Symptom
from .agreement import Tensors
from .noise_check import NoiseCheck
from .noise_check import Rules as Rules
from .runs import SHAPE_CHECK, Failure, Run, SubgraphRunner
from .tensors import tolerance_used
from .unsteady import Unsteady

# What rounding usually leaves, as a share of the numbers' size.
ROUNDING_SHARE = 1e-6
# How often the baseline must run without the candidate's crash before the candidate is blamed for it.
BASELINE_REPEATS = 6
# How often it must also run as two copies in one program, if the crash is a failed shape check.
PAIRED_REPEATS = 12
# A failing case runs again with fresh memory set to each of these bytes, to see whether its results vary.
FILLS = (0x00, 0xFF)


@dataclass(frozen=True)
class Probe:
    outcome: Literal["good", "bad", "unusable"]
    mismatch: Mismatch | None = None
    failure: Failure | None = None
    # The probe is good only because noise was tolerated.
    tolerated: bool = False
    # Some tensor of the subgraph holds no finite number.
    blank: bool = False
    # Every tensor of the subgraph is all NaN, so the agreement shows nothing.
    all_nan: bool = False

    @property
    def symptom(self) -> Symptom | None:
        """Return how the candidate went wrong, or None if the probe is not bad."""
        if self.outcome != "bad":
            return None
        if self.mismatch:
            return self.mismatch.symptom
        return cast("Symptom", self.failure.kind) if self.failure else "crash"

    @property
    def kind(self) -> str | None:
        """Return the kind of failure.

        A search keeps to one kind, so that it does not drift to another fault.
        """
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

    def write(self, windows: int) -> None:
        """Remember that this many windows passed."""
        ...


class WholeGraphRuns:
    """Each side's run of the whole graph on one input set. A run is made when it is first needed."""

    def __init__(self, runner: SubgraphRunner, extractor: Extractor, candidate: Pipeline) -> None:
        self.runner = runner
        self.extractor = extractor
        self.baseline = cache(lambda: runner.run_baseline(extractor.whole()))
        self.candidate = cache(lambda: runner.run_candidate(extractor.whole(), candidate, twice=True))


class Prober:
    def __init__(
        self,
        runner: SubgraphRunner,
        extractor: Extractor,
        candidate: Pipeline,
        rules: Rules,
        second_set: Prober | None = None,
    ) -> None:
        """Set up probes of one graph. `second_set` is the prober of that graph on the second input set."""
        self.runner = runner
        self.extractor = extractor
        self.candidate = candidate
        self.rules = rules
        self.noise_check = NoiseCheck(runner, extractor)
        # The candidate's compiles, beyond that of the whole graph.
        self.count = 0
        self._seen: dict[tuple[Subgraph, Pipeline], Probe] = {}
        # What the windows over some nodes showed.
        self.windows: dict[tuple[int, ...], WindowCheck] = {}
        # The same, for checks in which each kind of op ran only alone.
        self.ops_alone: dict[tuple[int, ...], WindowCheck] = {}
        self.second_set = second_set
        # The error of each subgraph that the candidate has run, which the full report plots.
        self.measured: list[SubgraphError] = []
        self.whole = WholeGraphRuns(runner, extractor, candidate)
        # None when the windows must pass in every run.
        self.proof: Proof | None = None

    def probe(self, nodes: Collection[int], pipeline: Pipeline | None = None) -> Probe:
        """Probe the subgraph of these nodes, under the candidate unless another pipeline is given."""
        return self.probe_subgraph(self.extractor.cut(nodes), pipeline)

    def probe_subgraph(self, subgraph: Subgraph, pipeline: Pipeline | None = None) -> Probe:
        """Probe a subgraph, or return the earlier result for the same subgraph and pipeline."""
        key = (subgraph, pipeline or self.candidate)
        if key not in self._seen:
            self._seen[key] = self.probe_afresh(*key)
        return self._seen[key]

    def probe_together(self, subgraphs: Sequence[Subgraph]) -> Iterator[tuple[Subgraph, Probe]]:
        """Probe the subgraphs in packs, which takes few compiles. The results come in another order."""
        for pack in plan_packs(self.extractor.graph, subgraphs):
            yield from self._probe_pack(pack)

    def retry_with_concrete_shapes(self, subgraph: Subgraph) -> Probe | None:
        """Probe again with all sizes known. Return the probe if it is good, or else None.

        Cutting out a subgraph may lose what made an unknown dimension compilable.
        """
        if not any(-1 in self.extractor.graph.values[value].shape for value in subgraph.inputs):
            return None
        concrete = Prober(self.runner.with_concrete_shapes(), self.extractor, self.candidate, self.rules)
        probe = concrete.probe_subgraph(subgraph)
        self.count += concrete.count
        return probe if probe.outcome == "good" else None

    def run_candidate(self, subgraph: Subgraph, pipeline: Pipeline | None = None, twice: bool = False) -> Run:
        """Run a subgraph under the candidate or the given pipeline, and count the compile."""
        run = self.runner.run_candidate(subgraph, pipeline or self.candidate, twice)
        self.count += run.compiled
        return run

    def spoils(self, first: Collection[int], rest: Collection[int]) -> bool:
        """Return whether the candidate's results for `first` are wrong, or make the baseline's `rest` wrong.

        The second test catches an error that is within tolerance until a correct op magnifies it.
        """
        head = self.extractor.cut(first).forward_only()
        tail = self.extractor.cut(rest)
        if (outcome := self.probe_subgraph(head).outcome) != "good":
            return outcome == "bad"
        made = self.run_candidate(head).tensors
        name = self.extractor.graph.name
        given = {value: made[name(value)] for value in tail.inputs if name(value) in made}
        clean = self.runner.run_baseline(tail)
        fed = self.runner.run_baseline(tail, given=given)
        return not (clean.failure or fed.failure) and bool(
            self.noise_check.compare(tail, clean.tensors, fed.tensors, self.rules).mismatches
        )

    def probe_afresh(self, subgraph: Subgraph, pipeline: Pipeline) -> Probe:
        """Run a subgraph on both sides and compare the results, without reusing an earlier probe."""
        baseline = self.runner.run_baseline(subgraph)
        if baseline.failure or not baseline.tensors:
            return Probe("unusable", failure=baseline.failure)
        candidate = self.run_candidate(subgraph, pipeline, twice=True)
        if shared := self.baseline_fails_alike(subgraph, candidate.failure):
            return Probe("unusable", failure=shared)
        if candidate.failure:
            self._keep_error(subgraph, pipeline, None, fails=True)
            found = Probe(
                "bad" if candidate.failure.blames_pipeline else "unusable", failure=candidate.failure
            )
        elif not candidate.compile_stats.switched_on:
            found = Probe("unusable", failure=Failure("unavailable", f"{pipeline.name} was not switched on."))
        else:
            found = self._conclude(subgraph, baseline, candidate, pipeline, self.noise_check)
        if found.outcome == "bad" and (
            failure := self.control_failure(subgraph, baseline, pipeline, self.rules)
        ):
            return Probe("unusable", failure=failure)
        return found

    def baseline_fails_alike(self, subgraph: Subgraph, failure: Failure | None) -> Failure | None:
        """Return the baseline's own crash, if more runs of it end as the candidate's did.

        A plain kernel that reads stale memory fails only now and then, under any pipeline.
        """
        if not (failure and failure.kind == "crash"):
            return None
        for run in self._more_baseline_runs(subgraph, failure):
            if run.failure and run.failure.signature == failure.signature:
                return run.failure
        return None

    def _more_baseline_runs(self, subgraph: Subgraph, failure: Failure) -> Iterator[Run]:
        """Yield runs of the baseline that differ in what stale memory holds.

        A shape check may read stale memory on its thread's stack, which cannot be filled. That memory varies
        most when the executor has several ops to run at once, so the subgraph also runs as two copies.
        """
        for repeat in range(BASELINE_REPEATS):
            if repeat % 3:
                yield self.runner.run_baseline_filled(subgraph, 0xFF)
            else:
                yield self.runner.run_baseline(subgraph)
        if SHAPE_CHECK.search(failure.message):
            for _ in range(PAIRED_REPEATS):
                yield self.runner.run_together([subgraph, subgraph], None)[0]

    def candidate_varies(self) -> bool:
        """Return whether more runs of the whole graph under the candidate differ from its first run.

        Stale memory often holds the same bytes in the next run, so these runs fill fresh memory first.
        An element is not compared if the baseline also leaves it unwritten. A tensor that is right in both
        runs does not count, because a sum whose order varies may vary within the noise.
        """
        whole = self.extractor.whole()
        first = self.whole.candidate()
        rules = replace(self.rules, by_element=False, precision=False)
        unsteady = Unsteady(rules)
        baselines = [self.runner.run_baseline_filled(whole, byte).tensors for byte in FILLS]
        unsteady.add_unwritten(*baselines)
        baseline = unsteady.removed_from(baselines[0])

        def differing(old: Tensors, new: Tensors, noise: bool) -> set[str]:
            agreement = self.noise_check.compare(whole, old, new, replace(rules, noise=noise))
            return {found.tensor for found in agreement.mismatches}

        for byte in FILLS:
            again = self.runner.run_candidate_filled(whole, self.candidate, byte)
            self.count += again.compiled
            if bool(first.failure) != bool(again.failure):
                return True
            before, now = (unsteady.removed_from(run.tensors) for run in (first, again))
            # Noise is measured around the baseline. Around a wrong result, it would include the fault itself.
            varied = differing(before, now, noise=False)
            if varied and any(varied & differing(baseline, run, rules.noise) for run in (before, now)):
                return True
        return False

    def control_failure(
        self, subgraph: Subgraph, baseline: Run, pipeline: Pipeline, rules: Rules
    ) -> Failure | None:
        """Return how the subgraph fails even with the compiler off, or None if it then passes."""
        if pipeline.control is None:
            return None
        control = self.runner.run_candidate(subgraph, pipeline.control, twice=True)
        if control.failure:
            return control.failure
        if mismatches := self.noise_check.compare_runs(subgraph, baseline, control, rules).mismatches:
            return Failure("crash", f"{mismatches[0].tensor} differs from the baseline's.")
        return None

    def uninitialised(self, subgraph: Subgraph, mismatches: Sequence[Mismatch]) -> Failure | None:
        """Return a failure if every tensor that differs depends on uninitialised memory in the baseline.

        A float whose bits are all set is NaN. So such a tensor has more NaNs when fresh memory is filled with
        set bits than when it is zeroed.
        """
        if any(found.symptom not in ("values", "nan") for found in mismatches):
            return None
        names = [found.tensor for found in mismatches]
        ones = self.runner.run_baseline_filled(subgraph, 0xFF).tensors
        if not all(name in ones and nan_count(ones[name]) for name in names):
            return None
        zeros = self.runner.run_baseline_filled(subgraph, 0).tensors
        if not all(name in zeros and nan_count(ones[name]) > nan_count(zeros[name]) for name in names):
            return None
        message = f"The baseline's {names[0]} is uninitialised memory, so it cannot be compared."
        return Failure("crash", message)

    def _probe_pack(self, pack: Sequence[Subgraph]) -> Iterator[tuple[Subgraph, Probe]]:
        """Probe the subgraphs as one program, and yield each with its probe.

        Split a pack that cannot run into halves.
        """
        if len(pack) == 1:
            yield pack[0], self.probe_subgraph(pack[0])
            return
        baselines = self.runner.run_together(pack, None)
        candidates = baselines if baselines[0].failure else self.runner.run_together(pack, self.candidate)
        self.count += candidates is not baselines and candidates[0].compiled
        if candidates[0].failure or not candidates[0].compile_stats.switched_on:
            yield from self._probe_pack(pack[: len(pack) // 2])
            yield from self._probe_pack(pack[len(pack) // 2 :])
            return

        @cache
        def references() -> dict[Subgraph, Run]:
            """Run the whole pack under the baseline in float32, and return the run of each subgraph."""
            return dict(zip(pack, self.runner.widened_to("float32").run_together(pack, None), strict=True))

        check = replace(self.noise_check, packed_reference=lambda subgraph: references()[subgraph].tensors)
        for subgraph, baseline, candidate in zip(pack, baselines, candidates, strict=True):
            found = self._conclude(subgraph, baseline, candidate, self.candidate, check)
            # A fault counts only when the subgraph has it alone, as a search and a reproducer will run it.
            yield (
                subgraph,
                found if found.outcome == "good" and baseline.tensors else self.probe_subgraph(subgraph),
            )

    def _keep_error(self, subgraph: Subgraph, pipeline: Pipeline, error: float | None, fails: bool) -> None:
        """Record a subgraph's error for the plot in the full report, if the pipeline is the candidate."""
        nodes = self.extractor.nodes_in(subgraph)
        if nodes and pipeline == self.candidate:
            first, last = (bisect_left(self.extractor.nodes, node) for node in (nodes[0], nodes[-1]))
            self.measured.append(SubgraphError(first, last, error, fails))

    def _conclude(
        self, subgraph: Subgraph, baseline: Run, candidate: Run, pipeline: Pipeline, check: NoiseCheck
    ) -> Probe:
        """Compare two finished runs of a subgraph, record the error, and return the probe."""
        agreement = check.compare_runs(subgraph, baseline, candidate, self.rules, pipeline)
        if agreement.mismatches and (failure := self.uninitialised(subgraph, agreement.mismatches)):
            return Probe("unusable", failure=failure)
        self._keep_error(
            subgraph, pipeline, tolerance_used(agreement.comparisons), bool(agreement.mismatches)
        )
        if agreement.mismatches:
            return Probe("bad", mismatch=agreement.mismatches[0])
        # The residue of a cancellation is out of tolerance in any window, and is too small to hide a fault.
        outputs = set(map(self.extractor.graph.name, subgraph.outputs))
        around = max(map(rms, baseline.tensors.values())) if agreement.tolerated else 0.0
        tolerated = any(
            noise.tensor in outputs or noise.error_rms > ROUNDING_SHARE * around
            for noise in agreement.tolerated
        )
        blank = not all(found.informative for found in agreement.comparisons)
        is_tolerated = tolerated or bool(agreement.lost_in_noise)
        return Probe(
            "good", tolerated=is_tolerated, blank=blank, all_nan=blank and all_nan(baseline.tensors.values())
        )
