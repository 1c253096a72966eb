"""The stage that trains both sides, and checks the steps at which their loss curves suggest a fault.

A step is checked like the first call: both sides replay its programs with the same weights and inputs.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache

from ...core.checks import Exemption
from ...core.compare.comparison import Comparison, error
from ...core.compare.runs import Failure
from ...core.compare.verdict import NO_BASELINE
from ...core.results import Element, LossCurve, Mismatch
from ...core.training import Curve, first_nan_loss, first_wrong_step, last_finite_step, suspicious_steps
from ...wire.capture_files import Call, read_graph
from ..planning.search_budget import SearchBudget
from .capture import CapturedRow
from .compare import GraphChecks
from .replay import Replay, open_replay
from .script_capture import training_folder
from .training_run import TrainingRun, run_training
from .validate import Checked, baseline_error
from .whole_graph import compare_replay

SWITCH_OFF = "To check only the first steps, set loss_curve: off."


@dataclass(frozen=True)
class Training:
    comparisons: Sequence[GraphChecks] = ()
    curve: LossCurve | None = None


def train(row: CapturedRow, first_calls: Sequence[Checked], budget: SearchBudget) -> Training:
    """Train both sides of a row, and return the checks of the later steps with the loss curves.

    `first_calls` are the checks of the captured calls. The row is not trained if one of them is unresolved.
    """
    if not first_calls or not all(checked.agrees or checked.is_wrong for checked in first_calls):
        return Training()
    steps = row.task.training_steps
    if not (steps and row.result.training):
        return _not_applicable(row, "switched_off" if row.result.training else "nothing_to_check")
    baseline = _baseline_run(row, steps)
    if baseline.failure:
        return Training([_alone(_unresolved(row, "The baseline could not train", baseline.failure))])
    if not baseline.curve:
        # The script computes gradients, or runs a model in training mode, but makes no training step.
        return _not_applicable(row, "nothing_to_check")
    return _Trainer(row, first_calls, baseline, budget).run()


def with_first_wrong_step(curve: LossCurve | None, calls: Sequence[Checked]) -> LossCurve | None:
    """Return the loss curve with the earliest step at which a check found a fault."""
    wrong = (checked.step for checked in calls if checked.is_wrong and checked.step is not None)
    return curve and replace(curve, first_wrong_step=min(wrong, default=None))


def _baseline_run(row: CapturedRow, steps: int) -> TrainingRun:
    """Train the baseline, or reuse the training that a script made while it was captured."""
    if row.task.source.loader:
        return run_training(row, "baseline", steps, [steps - 1])
    # A script has trained on plain kernels while it was captured.
    plain = TrainingRun.read(training_folder(row.folder))
    if not (plain.curve and row.task.setup.baseline.kind.compiles):
        return plain
    steps = len(plain.curve)
    return replace(run_training(row, "baseline", steps, [steps - 1]), trained_on=plain.trained_on)


class _Trainer:
    def __init__(
        self, row: CapturedRow, first_calls: Sequence[Checked], baseline: TrainingRun, budget: SearchBudget
    ) -> None:
        self._row = row
        self._first_calls = first_calls
        self._baseline = baseline
        self._budget = budget
        self._recorded = list(baseline.calls)
        self._graph_in = cache(read_graph)
        self._checks_by_step: dict[int, list[Checked]] = {}

    def run(self) -> Training:
        """Train the candidate, check the chosen steps, and return the checks and loss curves."""
        baseline = self._baseline
        # A candidate that crashes on the first call cannot train. The last step is still checked.
        can_train = not any(checked.comparison.failure for checked in self._first_calls)
        candidate = TrainingRun([], [], False)
        if can_train:
            candidate = run_training(self._row, "candidate", len(baseline.curve))
        self._compare_on_baseline_weights(self._chosen_steps(candidate))
        unexplained = self._explain_end(candidate) if can_train else []
        self._find_first_wrong_step()
        checks = [checked for step in sorted(self._checks_by_step) for checked in self._checks_by_step[step]]
        was_stopped = any(check.name == "later_graphs" for check in self._row.result.checks)
        is_cut_short = baseline.trained_on or was_stopped
        curve = LossCurve(_losses(baseline.curve), _losses(candidate.curve), stopped=is_cut_short)
        return Training([_alone(checked) for checked in (*checks, *unexplained)], curve)

    def _chosen_steps(self, candidate: TrainingRun) -> set[int]:
        """Return the steps to check: the suspicious steps, and the last step with a finite loss.

        A lasting fault shows at the last step, even if rounding has already separated the curves.
        """
        baseline = self._baseline
        pairs = zip(baseline.curves, candidate.curves, strict=False)
        # The first step has had every check already.
        steps = {step for old, new in pairs for step in suspicious_steps(old, new) if step}
        if candidate.failure and len(candidate.curve) < len(baseline.curve):
            steps.add(len(candidate.curve))
        return {*steps, last_finite_step(baseline.curve)}

    def _compare_on_baseline_weights(self, steps: Collection[int]) -> None:
        """Check these steps on the baseline's weights, and train again to record missing steps."""
        missing = set(steps).difference(call.step for call in self._recorded)
        failure = None
        if missing:
            # The step before a wrong step is checked next, so it is recorded in the same run.
            recorded = missing | {step - 1 for step in missing if step}
            again = run_training(self._row, "baseline", max(missing) + 1, recorded)
            known = {call.step for call in self._recorded}
            self._recorded += [call for call in again.calls if call.step not in known]
            failure = again.failure
        for step in sorted(steps):
            self._checks_by_step[step] = self._check_step(self._recorded, step, failure)

    def _check_step(self, calls: Sequence[Call], step: int, failure: Failure | None) -> list[Checked]:
        """Compare the sides on each call of a step. With no such call, return an unresolved check."""
        row = self._row
        replays = [
            open_replay(row.task, row.pool, self._graph_in(call.folder), call)
            for call in calls
            if call.step == step
        ]
        if not replays:
            failure = failure or Failure("config", "no to_static function ran in that step.")
            return [_unresolved(row, f"A second run of the training did not reach step {step}", failure)]
        return [Checked("later_steps", _compare_call(replay), step=step, replay=replay) for replay in replays]

    def _explain_end(self, candidate: TrainingRun) -> list[Checked]:
        """Look for the fault behind a crash or a NaN loss.

        If none is found, return a check that does not pass.
        """
        steps = len(candidate.curve)
        pairs = list(zip(self._baseline.curves, candidate.curves, strict=False))
        nan_step = min((step for pair in pairs if (step := first_nan_loss(*pair)) is not None), default=None)
        if nan_step is not None:
            first = min(step for _, curve in pairs for step, made in enumerate(curve) if not made.is_finite)
            # A GradScaler may have skipped the first step whose gradients were not finite.
            if self._has_fault("nan", nan_step, {first, max(nan_step - 1, 0), nan_step}):
                return []
            return [self._nan_loss(nan_step)]
        if steps < len(self._baseline.curve) and not self._has_fault("crash", steps, {steps}):
            failure = candidate.failure or Failure("config", "it ended early, while the baseline continued.")
            return [_unresolved(self._row, f"The candidate's training stopped at step {steps}", failure)]
        return []

    def _has_fault(self, symptom: str, until: int, own_steps: Collection[int]) -> bool:
        """Return whether a step up to `until` has a fault with this symptom.

        The fault may need the candidate's own weights, so `own_steps` are replayed with those if necessary.
        """

        def is_found() -> bool:
            """Return whether a check made so far, up to step `until`, has the symptom."""
            earlier = [
                checked
                for step, checks in self._checks_by_step.items()
                if step <= until
                for checked in checks
            ]
            return any(_symptom(checked) == symptom for checked in (*self._first_calls, *earlier))

        if not is_found():
            own = run_training(self._row, "candidate", until + 1, own_steps)
            for step in sorted(own_steps):
                wrong = [checked for checked in self._check_step(own.calls, step, None) if checked.is_wrong]
                self._checks_by_step[step] = [*self._checks_by_step.get(step, ()), *wrong]
        return is_found()

    def _nan_loss(self, step: int) -> Checked:
        """Return the failed check for a candidate whose loss is not finite from this step on."""
        message = (
            f"The candidate's loss is NaN or infinite from step {step}, and the baseline's never is. "
            "No replay of a step gives a NaN. If the training is near divergence, lower its learning rate."
        )
        loss = Element([step], f"{self._baseline.curve[step].loss:g}", "nan")
        comparison = Comparison(
            "mismatch", message=message, reference_mismatch=Mismatch("loss", "nan", 1, 1, [loss])
        )
        return Checked("later_steps", comparison, step=step, replay=self._row.replays[0])

    def _find_first_wrong_step(self) -> None:
        """Check earlier steps, while time is left, to find where the fault first shows."""
        wrong = min((step for step in self._checks_by_step if self._is_wrong(step)), default=None)
        if wrong is None or any(
            checked.is_wrong and checked.check == "results" for checked in self._first_calls
        ):
            return

        def is_wrong(step: int) -> bool:
            """Return whether a step has a fault, and check a new step first if time is left."""
            if step not in self._checks_by_step and self._budget.has_time():
                with self._budget.spending():
                    self._compare_on_baseline_weights([step])
            return self._is_wrong(step)

        first_wrong_step(
            max((step for step in self._checks_by_step if step < wrong), default=0), wrong, is_wrong
        )

    def _is_wrong(self, step: int) -> bool:
        """Return whether a check that was already made found a fault at this step."""
        return any(checked.is_wrong for checked in self._checks_by_step.get(step, ()))


def _compare_call(replay: Replay) -> Comparison:
    """Run a recorded call on both sides, and return their comparison."""
    baseline = replay.runner.run_baseline(replay.extractor.whole())
    if baseline.failure:
        return baseline_error(replay, baseline.failure)
    if not baseline.compile_stats.is_plain:
        return Comparison("error", message=NO_BASELINE)
    return compare_replay(replay, baseline)


def _symptom(checked: Checked) -> str | None:
    """Return the check's symptom. Any failure to run counts as `crash`, since a hang stops training too."""
    probe = checked.comparison.probe
    if not probe:
        return None
    return "crash" if probe.failure else probe.symptom


def _losses(curve: Curve) -> list[float | None]:
    """Return the loss of each step, with None for a loss that is not finite."""
    return [step.loss if math.isfinite(step.loss) else None for step in curve]


def _alone(checked: Checked) -> GraphChecks:
    """Wrap a single check as a GraphChecks with nothing waiting."""
    return GraphChecks([checked], [])


def _not_applicable(row: CapturedRow, exemption: Exemption) -> Training:
    """Return the result for a row whose later training steps need no check."""
    return Training([_alone(Checked("later_steps", exemption=exemption, replay=row.replays[0]))])


def _unresolved(row: CapturedRow, what: str, failure: Failure) -> Checked:
    """Return an unresolved check of the later steps, with advice on switching the curve off."""
    comparison = error(what, failure)
    comparison = replace(comparison, message=f"{comparison.message} {SWITCH_OFF}")
    return Checked("later_steps", comparison, replay=row.replays[0])
