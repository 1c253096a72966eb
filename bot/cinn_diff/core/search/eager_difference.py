"""Describes a program that differs from its eager reference: which tensor, by how much, and where."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..compare.difference import Difference as Difference
from ..compare.probe import Probe
from ..compare.runs import Failure
from ..compare.verdict import Comparison
from ..pipelines import Pipeline
from ..results import Fault, Mismatch, Phase
from .locate import Located, SearchResult

# How many calls each side of the comparison with eager mode makes.
CALLS = 3
MAX_NAMED = 5
AS_MISMATCH = "With baseline: eager, this is a mismatch."


def crashed(message: str, source: str | None = None) -> Difference:
    """Return the difference for a program that crashes where eager mode runs."""
    return Difference(Mismatch("", "crash"), None, False, message=message, source=source)


def without_training_graph(fallbacks: Sequence[str]) -> str:
    """Explain a model that trains, although SOT compiled none of its parts with a backward."""
    reason = f" SOT gave up: {fallbacks[0].rstrip('.')}." if fallbacks else ""
    return (
        "The model trains, but SOT compiled only parts that run without gradients, such as the first pass of "
        f"recompute or the forward of a PyLayer.{reason} Use full_graph=True to compile its backward too."
    )


def explained(
    comparison: Comparison,
    difference: Difference,
    replayed_by: Pipeline,
    eager: bool,
    eager_can_be_baseline: bool = True,
) -> Comparison:
    """Return the comparison with a message that says how and where the replay differs from the model."""
    mismatch = replace(difference.mismatch, sides=["eager" if eager else "original", _side(replayed_by)])
    subject = replayed_by.name if replayed_by.kind.compiles else "to_static"
    reference = "the model itself, run eagerly," if eager else "the model itself"
    if difference.message:
        sentences = [f"{subject} fails where eager mode runs: {difference.message.rstrip('.')}."]
        comparison = replace(comparison, probe=_probe(difference))
    else:
        size = mismatch.detail or f"{mismatch.differing:,} of {mismatch.total:,} values differ"
        size += f", by up to {difference.max_abs_error:.3g}" if difference.max_abs_error else ""
        sentences = [f"{subject} disagrees with {reference} on {mismatch.tensor}: {size}."]
        for worst in mismatch.worst[:1] if eager else ():
            sentences.append(
                f"At {worst.index}: eager {worst.baseline}, {_side(replayed_by)} {worst.candidate}."
            )
    sentences += _where(difference)
    if comparison.status == "error":
        sentences += _advice(difference, replayed_by, eager and eager_can_be_baseline)
    return replace(comparison, message=" ".join(sentences), reference_mismatch=mismatch)


def _side(replayed_by: Pipeline) -> str:
    """Return the name under which a report shows the replay: its pipeline, or `static` for plain kernels."""
    return replayed_by.name if replayed_by.kind.compiles else "static"


def _advice(difference: Difference, replayed_by: Pipeline, eager_can_be_baseline: bool) -> Iterator[str]:
    """Yield the sentences that tell the user what to do when the baseline differs from the model."""
    yield "So the baseline cannot serve as the reference for the candidate."
    if replayed_by.kind.compiles:
        yield "Check the model for Python state or side effects. If it has none, use baseline: static."
        return
    if not (difference.causes or difference.loss is not None):
        yield "Check the model for Python state or side effects. If it has none, the fault is to_static's."
    if eager_can_be_baseline:
        yield AS_MISMATCH


def _where(difference: Difference) -> Iterator[str]:
    """Yield the sentences that say in which call, layer or op the difference starts."""
    if difference.function:
        yield f"The script called {difference.function}."
    if difference.loss is not None:
        yield f"It shows when backward starts from output {difference.loss} alone, as if that were the loss."
    elif difference.call and (difference.call > 1 or not difference.function):
        yield f"The difference begins on call {difference.call} of {CALLS}."
    if difference.attributes:
        yield f"By then eager mode had changed {', '.join(difference.attributes[:MAX_NAMED])}."
    yield from difference.causes
    if difference.message:
        return
    if difference.layer and "/" in difference.layer:
        yield f"The first sublayer that differs on equal inputs is {difference.layer}."
    elif difference.layer:
        yield f"No sublayer differs on equal inputs, so it starts in {difference.layer}'s own code."


def _probe(difference: Difference) -> Probe:
    """Return a bad probe that holds the difference, as a crash or as a mismatch."""
    if difference.message:
        return Probe("bad", failure=Failure("crash", difference.message))
    return Probe("bad", mismatch=difference.mismatch)


def as_findings(difference: Difference) -> SearchResult:
    """Make the difference a fault. Eager mode has no ops, so it has no slice to reproduce."""
    probe = _probe(difference)
    op = difference.op
    phase: Phase = "backward" if difference.gradient else "forward"
    fault = Fault(op, phase, [op] if op else [], difference.layer, difference.source, symptom=probe.symptom)
    return SearchResult(
        [Located(replace(fault, mismatch=probe.mismatch, message=difference.message), (), None, probe)]
    )
