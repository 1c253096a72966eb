"""Writes the ledger of a *row*, which is one model at one input size, from what its stages found."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from ..checks import Check, CheckName, Exemption, completed, not_applicable, passed, unresolved
from ..compare.comparison import Comparison, lack_of_evidence
from ..compare.runs import Failure
from ..faults.classify import expected_because
from ..faults.known_failures import KnownFault
from ..pipelines import PIPELINES
from ..results import CANDIDATE_WRONG, WITHIN_TOLERANCE, Mode, Outcome, Status
from ..search.locate import Located, SearchResult
from ..speed import SpeedGates


@dataclass(frozen=True)
class RowSpec:
    """What the config asks of a row."""

    name: str
    model: str
    mode: Mode
    baseline: str
    candidate: str
    # The known failures that are expected of this very row.
    known: tuple[KnownFault, ...] = ()
    amp: bool = False
    gates: SpeedGates = field(default_factory=SpeedGates)
    must_train: bool = False
    min_compiled_share: float = 0.0
    # False for a case, since a compiler leaves many ops unchanged. The case's row as a whole then needs a
    # kernel.
    must_rewrite: bool = True
    excuse_base_faults: bool = False


@dataclass(frozen=True)
class CaptureResult:
    """What the capture showed of a row, before any compiler ran."""

    spec: RowSpec
    # Why the model could not be captured.
    failure: Failure | None = None
    # Why a test was not run.
    skip_reason: str | None = None
    # The shapes of the inputs of each captured call.
    input_shapes: Sequence[list[list[int]]] = ()
    # An input is empty at this size but not at the model's other sizes, whose rows must then compare the
    # numbers.
    is_empty_size: bool = False
    training: bool = False
    half_precision: bool = False
    # The share of the model's weights that reached a graph and, if the rest ran eagerly, any reason given.
    compiled_share: float | None = None
    eager_reason: str | None = None
    # The checks that the capture could not make.
    checks: Sequence[Check] = ()
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class CallResult:
    """One check of one captured call."""

    check: CheckName
    comparison: Comparison = field(default_factory=lambda: Comparison("pass"))
    # Why the check does not apply. The comparison is then empty.
    exemption: Exemption | None = None
    findings: SearchResult = field(default_factory=SearchResult)
    # The training step that was checked, in a row with a loss curve.
    step: int | None = None

    @property
    def agrees(self) -> bool:
        """Return whether the sides agree, within tolerance or within noise."""
        return self.comparison.status in WITHIN_TOLERANCE

    @property
    def is_wrong(self) -> bool:
        """Return whether the candidate gave wrong or unstable results, crashed or timed out."""
        return self.comparison.status in CANDIDATE_WRONG

    def is_expected(self, spec: RowSpec) -> bool:
        """Return whether the check fails only because of expected failures."""
        located = self.findings.located
        reasons = (expected_because(found.fault, found.matched, spec.excuse_base_faults) for found in located)
        return bool(located) and self.findings.rest_passes and None not in reasons


Call = TypeVar("Call", bound=CallResult)


def distinct_faults(calls: Sequence[Call], spec: RowSpec) -> list[tuple[Call, Located]]:
    """Return each fault once, with the first call that shows it. A script meets a fault at every step."""
    found: list[tuple[Call, Located]] = []
    for call in calls:
        for located in call.findings.located:
            place = next((at for at, (_, old) in enumerate(found) if old.is_same(located)), None)
            if place is None:
                found.append((call, located))
                continue
            first_call, old = found[place]
            occurrences = max(old.fault.occurrences, located.fault.occurrences)
            found[place] = first_call, old.joined_with(located, occurrences)
    classified = [(call, _with_reason(located, call, spec)) for call, located in found]
    return sorted(classified, key=lambda pair: pair[1].fault.known_reason is not None)


def _with_reason(located: Located, call: CallResult, spec: RowSpec) -> Located:
    """Add to a fault why it is expected, if it is, and its crash log, input set and training step."""
    failure = located.probe.failure
    fault = replace(
        located.fault,
        known_reason=expected_because(located.fault, located.matched, spec.excuse_base_faults),
        log_tail=(failure.log or None) if failure else None,
        second_set=call.check == "second_inputs",
        step=call.step,
    )
    return replace(located, fault=fault)


def ledger(captured: CaptureResult, calls: Sequence[CallResult], speed: Check | None = None) -> list[Check]:
    """List the outcome of every check. Of two that are equally severe, the earlier gives the message."""
    if captured.failure or not captured.input_shapes:
        never = f"The model never ran a to_static program. {captured.eager_reason or ''}".strip()
        return completed([failed_capture(captured.failure or Failure("config", never))])
    return completed(
        [
            *(check for call in calls for check in call_checks(call, captured.spec)),
            *_evidence(captured, calls),
            *captured.checks,
            _capture_check(captured),
            _compiled_check(captured, calls),
            *([speed] if speed else []),
        ]
    )


def call_checks(call: CallResult, spec: RowSpec) -> Iterator[Check]:
    """Yield the ledger's entries for one call: its own check, and the further checks that belong to it."""
    if call.exemption:
        yield not_applicable(call.check, call.exemption)
        return
    comparison = call.comparison
    expected = call.is_expected(spec)
    yield _outcome(call.check, comparison.status, comparison, expected)
    for name, status in comparison.further:
        yield _outcome(name, status, comparison, expected)
    if comparison.skipped_random_ops:
        yield not_applicable("random_ops", "no_right_value")
    if call.check == "results" and (call.agrees or expected):
        yield not_applicable("windows", "nothing_to_check")
        yield not_applicable("hidden_floats", "nothing_to_check")


def _outcome(name: CheckName, status: Status, comparison: Comparison, expected: bool) -> Check:
    """Turn the status of a comparison into a check that is passed, failed or unresolved."""
    if status in WITHIN_TOLERANCE:
        return replace(passed(name), status=status)
    outcome: Outcome = "failed" if status in CANDIDATE_WRONG else "unresolved"
    return Check(
        name,
        outcome,
        comparison.message,
        status,
        expected=expected and outcome == "failed",
        failure=comparison.failure,
        by_reference=comparison.by_reference,
    )


def failed_capture(failure: Failure) -> Check:
    """Return the unresolved check for a model that could not be captured."""
    if failure.kind == "unavailable":
        return replace(_not_compiled(failure.message), failure=failure)
    # No compiler has run yet.
    by_reference = failure.blames_pipeline or failure.kind == "memory"
    return unresolved("capture", failure.message, failure, by_reference)


def _evidence(captured: CaptureResult, calls: Sequence[CallResult]) -> Iterator[Check]:
    """Yield an unresolved check if the sides agree only on zeros, NaNs or noise.

    A row with an empty batch is exempt, because it has only shapes to compare.
    """
    lack = lack_of_evidence([call.comparison.evidence for call in calls])
    if lack and not captured.is_empty_size:
        yield unresolved("results", lack)


def _capture_check(captured: CaptureResult) -> Check:
    """Return the check on whether the captured program trains and uses AMP, where the config asks so."""
    spec = captured.spec
    if spec.must_train and not captured.training:
        message = (
            "mode is train, but the model never ran a training graph: it was in eval mode, or gradients were "
            "switched off. Let it train, or use mode: eval."
        )
        return unresolved("capture", message, by_reference=False)
    if spec.amp and not captured.half_precision:
        message = "amp is set, but the program holds no half-precision op: AMP needs a GPU. Remove amp here."
        return unresolved("capture", message, by_reference=False)
    return passed("capture")


def _compiled_check(captured: CaptureResult, calls: Sequence[CallResult]) -> Check:
    """Return the check on whether the candidate really compiled and ran enough of the model."""
    spec = captured.spec
    share = captured.compiled_share
    if captured.eager_reason is not None and share is not None and share < spec.min_compiled_share:
        return _not_compiled(
            f"The model mostly ran eagerly: {share:.0%} of its weights reached a graph, and "
            f"min_compiled_share asks for {spec.min_compiled_share:.0%}. {captured.eager_reason}".strip()
        )
    # A candidate that failed has run too.
    if not any(call.check == "results" and (call.agrees or call.is_wrong) for call in calls):
        return _not_compiled(f"{spec.candidate} did not finish running any graph.")
    rewrote = any(call.comparison.compile_stats.rewrites or call.findings.rest_rewrites for call in calls)
    if spec.must_rewrite and PIPELINES[spec.candidate].must_rewrite and not rewrote:
        return _not_compiled(
            f"{spec.candidate} ran but compiled no kernel, so the agreement proves nothing about it. "
            "Check deny_ops, or use a model with ops that it compiles."
        )
    return passed("compiled")


def _not_compiled(message: str) -> Check:
    """Return an unresolved `compiled` check, which gives its row the status `not_compiled`."""
    return Check("compiled", "unresolved", message, "not_compiled")
