"""The rule that holds a half-precision result to float32."""

import numpy as np
import pytest

from cinn_diff.core.compare.half import loses_precision, one_ulp, without_flips, without_gains
from cinn_diff.core.compare.noise import NoiseSource, within_noise
from cinn_diff.core.compare.tensors import DEFAULT_TOLERANCES
from cinn_diff.core.graphs.half_paths import HalfPath

EXACT = np.random.default_rng(0).standard_normal(4096).astype("float32")
ROUNDED = EXACT.astype("float16")


def off_by(times):
    """Return a result whose error is this many times that of one rounding."""
    return EXACT + times * (ROUNDED.astype("float32") - EXACT)


@pytest.mark.parametrize(
    ("times", "has_sum", "is_lost"),
    [(0, False, False), (2, False, False), (5, False, True), (5, True, False), (15, True, True)],
)
def test_the_candidate_may_be_only_a_few_times_as_far_from_float32(times, has_sum, is_lost):
    assert loses_precision(ROUNDED, off_by(times), EXACT, HalfPath("float16", has_sum), []) == is_lost


def test_an_error_that_one_ulp_of_the_inputs_explains_is_no_loss():
    assert not loses_precision(ROUNDED, off_by(5), EXACT, HalfPath("float16"), [off_by(6)])


def test_a_candidate_that_is_nearer_to_float32_is_taken_as_equal():
    reference = np.array([1.0, 1.0, 6e4, 6e4], "float32")
    baseline = np.array([1.5, 1.5, np.inf, np.inf], "float16")
    candidate = np.array([1.0, 2.0, 6e4, 5.0], "float16")
    settled = without_gains(baseline, candidate, reference, one_ulp("float16"))
    assert settled.tolist() == [1.5, 2.0, np.inf, 5.0]


def test_only_an_element_that_a_nearby_input_gives_is_taken_as_a_flip():
    baseline = np.array([1.0, 1.0, 1.0, 1.0], "float16")
    candidate = np.array([0.0, 0.0, 0.5, np.nan], "float16")
    moved = [np.array([0.0, 1.0, 0.0, np.nan], "float16")]
    settled = without_flips(baseline, candidate, moved, one_ulp("float16"))
    np.testing.assert_array_equal(settled, [1.0, 0.0, 0.5, np.nan])


@pytest.mark.parametrize(
    ("flips_by_chance", "wrong", "is_noise"), [(True, 1, True), (False, 1, False), (True, 1000, False)]
)
def test_behind_several_ops_a_gradient_may_flip_elsewhere_than_its_noise(flips_by_chance, wrong, is_noise):
    moved, candidate = ROUNDED.copy(), ROUNDED.copy()
    moved[-1] += 5
    candidate[:wrong] += 5
    source = NoiseSource(lambda _: {"g": moved}, ["g"], [], "float16", flips_by_chance=flips_by_chance)
    explained = within_noise(["g"], {"g": ROUNDED}, {"g": candidate}, source, DEFAULT_TOLERANCES, True)
    assert ("g" in explained) == is_noise
