import numpy as np
import pytest

from cinn_diff.core.arrays import EPSILON, narrow, widen
from cinn_diff.core.compare.noise import (
    NOISE_LIMIT,
    PERTURBATION_ULPS,
    NoiseSource,
    Rerun,
    noise_ratio,
    perturbed,
    rounded_alike,
)
from cinn_diff.core.compare.runs import Perturbation
from cinn_diff.core.compare.tensors import DEFAULT_TOLERANCES, Tolerance

USUAL = Tolerance(1e-3, 1e-3)


@pytest.mark.parametrize(("dtype", "ulps"), [("float64", 8), ("float32", 8), ("float16", 1), ("bfloat16", 1)])
def test_a_perturbation_moves_floats_by_a_few_ulps_and_mirrors(dtype, ulps):
    array = narrow(np.random.default_rng(0).uniform(1.1, 1.9, 1000), dtype)
    up, down = (widen(perturbed(array, Perturbation(1, size))) - widen(array) for size in (8, -8))
    assert np.abs(up).max() == ulps * EPSILON[dtype]
    np.testing.assert_array_equal(up, -down)


def test_an_amp_models_float32_inputs_move_by_half_precision_ulps():
    array = np.random.default_rng(0).uniform(1.1, 1.9, 1000).astype("float32")
    largest = np.abs(perturbed(array, Perturbation(1, 8, "float16")) - array).max()
    assert 0.9 < largest / EPSILON["float16"] <= 1


def test_a_perturbation_keeps_masks_ties_signs_and_special_values():
    array = np.array([0.0, 1.0, -7.0, np.inf, np.nan, 1e-45, 0.3, 0.3, -0.3], "float32")
    moved = perturbed(array, Perturbation(3, 256))
    np.testing.assert_array_equal(moved[:6], array[:6])
    assert array[6] != moved[6] == moved[7] == -moved[8]
    np.testing.assert_array_equal(perturbed(np.arange(3), Perturbation(3, 256)), np.arange(3))


@pytest.mark.parametrize("ulps", PERTURBATION_ULPS)
def test_a_flip_is_tolerated_only_where_the_baseline_flips_too(ulps):
    baseline = np.random.default_rng(0).standard_normal(10_000).astype("float32")
    flipped = baseline.copy()
    elsewhere = baseline.copy()
    flipped[5] += 1
    elsewhere[6] += 1
    draws = [Rerun(flipped + np.float32(1e-6), ulps)]

    def ratio(candidate):
        return noise_ratio("t", baseline, candidate, draws, USUAL).by_element

    assert ratio(flipped) <= NOISE_LIMIT < min(ratio(elsewhere), ratio(baseline * np.float32(1.01)))


def test_rounding_in_other_rows_on_each_side_is_noise_only_if_the_sides_agree_in_float64():
    exact = np.random.default_rng(0).uniform(1, 2, (64, 8))
    baseline = exact.astype("float32")
    other = exact.astype("float32")
    baseline[0] *= 1.01
    other[1] *= 1.02

    def explained(other_exact):
        source = NoiseSource(dict, (), (), exact=lambda: {"y": exact}, other_exact=lambda: {"y": other_exact})
        return list(rounded_alike(["y"], {"y": baseline}, {"y": other}, source, DEFAULT_TOLERANCES))

    assert explained(exact) == ["y"]
    assert explained(other.astype("float64")) == []
