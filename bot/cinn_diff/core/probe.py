"""A *probe* runs one piece on both sides, fed with the baseline's values, and says whether they agree.

It is good, bad, or unusable when the piece cannot be judged. The verdict, the search and repro.py share it.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal

from .arrays import EPSILON, Array, dtype_name, precision, rms
from .compare import DEFAULT_TOLERANCES, Comparison, Tolerance, compare_all, tolerance_for
from .cut import Cutter, Piece
from .noise import JITTER_ULPS, NOISE_LIMIT, NoiseRatio, Rerun, noise_ratio
from .pipelines import Pipeline
from .results import Mismatch, Symptom
from .runs import Failure, Jitter, PieceRunner, Run


@dataclass(frozen=True)
class Rules:
    tolerances: Mapping[str, Tolerance] = field(default_factory=lambda: DEFAULT_TOLERANCES)
    noise: bool = True
    # The half-precision type of an AMP model.
    coarse: str | None = None
    # Inside a graph, rounding may flip a comparison or an argmax. A model's own integer outputs are exact.
    exact_integers: bool = False
    # Off for a whole model, where noise is too chaotic to compare element by element and windows follow.
    by_element: bool = True


@dataclass
class Weighing:
    comparisons: list[Comparison]
    # What neither the tolerance nor the noise explains, outputs before gradients.
    mismatches: list[Mismatch]
    excused: list[NoiseRatio] = field(default_factory=list)


@dataclass(frozen=True)
class Probe:
    outcome: Literal["good", "bad", "unusable"]
    mismatch: Mismatch | None = None
    failure: Failure | None = None

    @property
    def symptom(self) -> Symptom | None:
        if self.outcome != "bad":
            return None
        if self.mismatch:
            return self.mismatch.symptom
        return "timeout" if self.failure and self.failure.kind == "timeout" else "crash"

    @property
    def kind(self) -> str | None:
        """What a search holds on to, so that a mismatch cannot drift into a crash."""
        return "mismatch" if self.outcome == "bad" and self.mismatch else self.symptom


class Prober:
    def __init__(self, runner: PieceRunner, cutter: Cutter, candidate: Pipeline, rules: Rules) -> None:
        self.runner = runner
        self.cutter = cutter
        self.candidate = candidate
        self.rules = rules
        # Each costs a compile; reruns of the baseline do not count.
        self.count = 0
        self._seen: dict[tuple[Piece, Pipeline], Probe] = {}

    def probe(self, nodes: Collection[int], pipeline: Pipeline | None = None) -> Probe:
        return self.probe_piece(self.cutter.cut(nodes), pipeline)

    def probe_piece(self, piece: Piece, pipeline: Pipeline | None = None) -> Probe:
        key = (piece, pipeline or self.candidate)
        if key not in self._seen:
            self.count += 1
            self._seen[key] = self._probe(*key)
        return self._seen[key]

    def spoils(self, first: Collection[int], rest: Collection[int]) -> bool:
        """True when the candidate's results for `first` are wrong, or make the baseline's `rest` go wrong.

        The second catches an error that is within tolerance until an innocent op magnifies it.
        """
        head, tail = self.cutter.cut(first).forward_only(), self.cutter.cut(rest)
        if (outcome := self.probe_piece(head).outcome) != "good":
            return outcome == "bad"
        made, name = self.runner.run_candidate(head, self.candidate).tensors, self.cutter.graph.name
        given = {value: made[name(value)] for value in tail.inputs if name(value) in made}
        clean, fed = self.runner.run_baseline(tail), self.runner.run_baseline(tail, given=given)
        return not (clean.failure or fed.failure) and bool(
            self.weigh(tail, clean.tensors, fed.tensors, self.rules).mismatches
        )

    def _probe(self, piece: Piece, pipeline: Pipeline) -> Probe:
        rules = self.rules
        baseline = self.runner.run_baseline(piece)
        if baseline.failure or not baseline.tensors:
            return Probe("unusable", failure=baseline.failure)
        candidate = self.runner.run_candidate(piece, pipeline, twice=True)
        if candidate.failure:
            found = Probe(
                "bad" if candidate.failure.blames_pipeline else "unusable", failure=candidate.failure
            )
        elif not candidate.engagement.switched_on:
            found = Probe("unusable", failure=Failure("unavailable", f"{pipeline.name} was not switched on."))
        else:
            weighing = self.weigh_run(piece, baseline, candidate, rules)
            if not weighing.mismatches:
                return Probe("good")
            found = Probe("bad", mismatch=weighing.mismatches[0])
        if found.outcome == "bad" and (failure := self.control_failure(piece, baseline, pipeline, rules)):
            return Probe("unusable", failure=failure)
        return found

    def control_failure(
        self, piece: Piece, baseline: Run, pipeline: Pipeline, rules: Rules
    ) -> Failure | None:
        """Why the piece fails even with the compiler off, if it does."""
        if pipeline.control is None:
            return None
        control = self.runner.run_candidate(piece, pipeline.control)
        if control.failure:
            return control.failure
        if mismatches := self.weigh(piece, baseline.tensors, control.tensors, rules).mismatches:
            return Failure("crash", f"{mismatches[0].tensor} differs from the baseline's.")
        return None

    def weigh_run(self, piece: Piece, baseline: Run, candidate: Run, rules: Rules) -> Weighing:
        """The worse of the candidate's two runs."""
        first = self.weigh(piece, baseline.tensors, candidate.tensors, rules)
        if first.mismatches or not candidate.varied:
            return first
        again = self.weigh(
            piece, {name: baseline.tensors[name] for name in candidate.varied}, candidate.varied, rules
        )
        return Weighing(
            first.comparisons + again.comparisons, again.mismatches, first.excused or again.excused
        )

    def weigh(
        self, piece: Piece, baseline: Mapping[str, Array], other: Mapping[str, Array], rules: Rules
    ) -> Weighing:
        comparisons = compare_all(baseline, other, rules.tolerances)
        gradients = self.cutter.gradient_names(piece)
        mismatches = sorted(
            (c.mismatch for c in comparisons if c.mismatch),
            key=lambda found: (found.tensor in gradients, -(found.passing_tolerance or float("inf"))),
        )
        firm = [m for m in mismatches if not _may_be_noise(m, baseline, rules)]
        if firm or not mismatches:
            return Weighing(comparisons, firm + [m for m in mismatches if m not in firm])

        excused: list[NoiseRatio] = []
        reruns: list[tuple[Run, int]] = []
        for seed, ulps in enumerate(JITTER_ULPS):
            reruns += [
                (self.runner.run_baseline(piece, Jitter(seed, u, rules.coarse)), u) for u in (ulps, -ulps)
            ]
            for mismatch in list(mismatches):
                name, expected = mismatch.tensor, baseline[mismatch.tensor]
                floor = _floor_of_zero_gradient(name, baseline, gradients)
                draws = [Rerun(run.tensors[name], size) for run, size in reruns if name in run.tensors]
                tolerance = tolerance_for(expected, rules.tolerances)
                found = noise_ratio(name, expected, other[name], draws, tolerance, floor)
                ratio = found.by_element if rules.by_element else found.ratio
                # With no noise at all nothing is excused, even if doubles cannot show the error.
                if ratio <= NOISE_LIMIT and (found.noise_rms or floor):
                    excused.append(found)
                    mismatches.remove(mismatch)
            if not mismatches:
                break
        return Weighing(comparisons, mismatches, excused)


def _may_be_noise(mismatch: Mismatch, baseline: Mapping[str, Array], rules: Rules) -> bool:
    if mismatch.symptom != "values" or not rules.noise:
        return False
    return not rules.exact_integers or precision(dtype_name(baseline[mismatch.tensor])) is not None


def _floor_of_zero_gradient(name: str, baseline: Mapping[str, Array], gradients: set[str]) -> float | None:
    """A gradient that cancels exactly has no noise of its own, so it gets the rounding of the largest one."""
    kind = precision(dtype_name(baseline[name]))
    if not kind or name not in gradients or baseline[name].any():
        return None
    # Output gradients are drawn with a spread of 1.
    return EPSILON[kind] * max(1.0, *(rms(baseline[other]) for other in baseline if other in gradients))
