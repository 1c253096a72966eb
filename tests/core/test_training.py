"""How two loss curves choose the steps that are compared."""

import math

import pytest

from cinn_diff.core.training import (
    TrainingStep,
    first_nan_loss,
    first_wrong_step,
    last_finite_step,
    suspicious_steps,
)

NAN = math.nan


def curve(*losses):
    return [TrainingStep(loss) for loss in losses]


@pytest.mark.parametrize(
    ("candidate", "steps"),
    [
        ([1, 1, 1, 1, 1], []),
        # A gap that grows slowly is how rounding looks.
        ([1, 1.0001, 1.0005, 1.002, 1.01], []),
        ([1, 1.00001, 1.05, 1.06, 1.07], [2]),
        ([1, 1, 1, NAN, NAN], [3]),
    ],
)
def test_a_step_is_chosen_where_the_gap_jumps(candidate, steps):
    assert suspicious_steps(curve(1, 1, 1, 1, 1), curve(*candidate)) == steps


def test_a_wrong_gradient_is_chosen_before_the_loss_moves():
    right = TrainingStep(1.0, [[2.0, 0.5]])
    wrong = TrainingStep(1.0, [[2.02, 0.5]])
    assert suspicious_steps([right, right], [right, wrong]) == [1]


def test_a_nan_loss_counts_only_on_the_candidate_alone():
    assert first_nan_loss(curve(1, 1, 1), curve(1, NAN, NAN)) == 1
    assert first_nan_loss(curve(1, 1, NAN), curve(1, NAN, NAN)) is None
    assert last_finite_step(curve(1, 1, NAN)) == 1


@pytest.mark.parametrize("first", [1, 2, 57, 198, 199])
def test_the_first_wrong_step_is_found_in_a_few_tries(first):
    tried = []

    def is_wrong(step):
        tried.append(step)
        return step >= first

    assert first_wrong_step(0, 199, is_wrong) == first
    assert len(tried) <= 9
