"""Tells of a replay that differs from the original model: which tensor, by how much, and where."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ..judge.probe import Probe
from ..judge.verdict import Judgement
from ..pipelines import Pipeline
from ..results import Fault, Mismatch, Phase
from .locate import Findings, Located


@dataclass(frozen=True)
class Difference:
    mismatch: Mismatch
    max_abs_error: float | None
    gradient: bool
    # The path of the first sublayer that differs on equal inputs, where that could be found.
    layer: str | None = None


def explained(judgement: Judgement, difference: Difference, replayed_by: Pipeline, eager: bool) -> Judgement:
    mismatch = difference.mismatch
    size = mismatch.detail or f"{mismatch.differing:,} of {mismatch.total:,} values differ"
    size += f", by up to {difference.max_abs_error:.3g}" if difference.max_abs_error else ""
    subject = replayed_by.name if replayed_by.kind.compiles else "to_static"
    original = "the original model, run eagerly," if eager else "the original model"
    sentences = [f"{subject} disagrees with {original} on {mismatch.tensor}: {size}."]
    if difference.layer and "/" in difference.layer:
        sentences.append(f"The first sublayer that differs on equal inputs is {difference.layer}.")
    elif difference.layer:
        sentences.append(
            f"No sublayer differs on equal inputs, so it starts in {difference.layer}'s own code."
        )
    if judgement.status == "error":
        sentences.append(
            "So the baseline cannot judge the candidate. Check the model for Python state or side effects."
        )
        if replayed_by.kind.compiles:
            sentences.append("If it has none, use baseline: static.")
        elif eager:
            sentences.append(
                "If it has none, the fault is to_static's, and baseline: eager makes it a mismatch."
            )
    return replace(judgement, message=" ".join(sentences), against_original=mismatch)


def as_findings(difference: Difference) -> Findings:
    """Eager mode has no ops, so the fault names a layer alone."""
    mismatch = difference.mismatch
    phase: Phase = "backward" if difference.gradient else "forward"
    fault = Fault(None, phase, [], difference.layer, symptom=mismatch.symptom, mismatch=mismatch)
    return Findings([Located(fault, (), None, Probe("bad", mismatch=mismatch))])
