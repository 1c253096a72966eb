import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from cinn_diff.core.arrays import CHUNK, narrow, widen
from cinn_diff.core.compare.tensors import (
    DEFAULT_TOLERANCES,
    Tolerance,
    compare_all,
    compare_tensors,
    tolerance_used,
)

seeded = settings(derandomize=True, deadline=None, max_examples=300)
USUAL = Tolerance(1e-3, 1e-3)


@st.composite
def pairs(draw):
    dtype = draw(st.sampled_from([np.float16, np.float32, np.float64]))
    limit = {"min_value": -1e30, "max_value": 1e30} if dtype is np.float64 else {}
    elements = arrays.from_dtype(np.dtype(dtype), **limit) | st.sampled_from([np.nan, np.inf, -np.inf, 0.0])
    baseline = draw(arrays.arrays(dtype, arrays.array_shapes(min_dims=0, min_side=0), elements=elements))
    other = draw(arrays.arrays(dtype, baseline.shape, elements=elements))
    with np.errstate(all="ignore"):
        near = (baseline * (1 + draw(st.sampled_from([0, 1e-5, 9e-4, 3e-3, 0.1])))).astype(dtype)
    return baseline, np.where(
        draw(arrays.arrays(bool, baseline.shape)), near, other if draw(st.booleans()) else near
    )


@seeded
@given(pairs())
def test_the_verdict_is_the_documented_rule(pair):
    b, c = (array.astype("float64") for array in pair)
    finite = b[np.isfinite(b)]
    sizes = sorted(abs(x) for x in finite if x)
    gaps = [
        low
        for place, (low, high) in enumerate(itertools.pairwise(sizes), 1)
        if high / 1000 > low and 2 * place >= len(sizes)
    ]
    rest = finite[np.abs(finite) <= gaps[0]] if gaps else finite
    whole, unit = (min(1.0, np.sqrt(np.mean(some**2))) if some.size else 0.0 for some in (finite, rest))
    unit = max(unit, 1e-14 * whole)
    wrong = ~np.isclose(c, b, rtol=1e-3, atol=1e-3 * unit, equal_nan=True)
    mismatch = compare_tensors("t", *pair, USUAL).mismatch
    assert (mismatch.differing if mismatch else 0) == wrong.sum()
    assert all(wrong[tuple(element.index)] for element in (mismatch.worst if mismatch else []))


@seeded
@given(pairs())
def test_the_reported_tolerance_passes_and_a_smaller_one_does_not(pair):
    mismatch = compare_tensors("t", *pair, USUAL).mismatch
    if mismatch and (bound := mismatch.passing_tolerance):
        assert compare_tensors("t", *pair, Tolerance(bound, bound)).mismatch is None
        assert compare_tensors("t", *pair, Tolerance(bound * 0.9, bound * 0.9)).mismatch


@pytest.mark.parametrize(
    ("baseline", "candidate", "symptom"),
    [
        ([1.0, np.nan], [1.0, np.nan], None),
        ([1.0, np.inf], [1.0, -np.inf], "nan"),
        ([1.0, np.inf], [1.0, 1e300], "nan"),
        ([1.0, 2.0], [1.0, np.nan], "nan"),
        ([1.0, 1.0], [1.0], "shape"),
        ([1.0], [1], "dtype"),
        ([2**62], [2**62 + 1], "values"),
        ([True], [False], "values"),
        ([1e-9, -1e-9], [-1e-9, 1e-9], "values"),
        ([1 + 1j], [1 - 1j], "values"),
    ],
)
def test_what_must_agree_exactly(baseline, candidate, symptom):
    (found,) = compare_all({"t": np.array(baseline)}, {"t": np.array(candidate)}, DEFAULT_TOLERANCES)
    assert (found.mismatch and found.mismatch.symptom) == symptom


def test_a_tensor_on_one_side_only_is_a_mismatch():
    found = compare_all({"a": np.ones(1)}, {"b": np.ones(1)}, DEFAULT_TOLERANCES)
    assert [comparison.mismatch.tensor for comparison in found] == ["a", "b"]


def test_the_worst_elements_and_errors_are_found_across_chunks():
    baseline = np.full((3, CHUNK), 2.0, "float32")
    baseline[0, 0] = 0.0
    candidate = baseline.copy()
    candidate[0, 0] = 0.25
    candidate[1, 5] = 2.5
    candidate[2, -1] = 3.0
    candidate[2, 0] = 2.125
    found = compare_tensors("t", baseline, candidate, USUAL)
    assert (found.max_abs_error, found.max_rel_error, found.mismatch.differing) == (1.0, 0.5, 4)
    assert [element.index for element in found.mismatch.worst] == [[2, CHUNK - 1], [1, 5], [0, 0]]


@pytest.mark.parametrize(
    ("dtype", "within", "beyond"),
    [("float64", 1e-6, 1e-5), ("float32", 1e-3, 1e-2), ("float16", 1e-2, 5e-2), ("bfloat16", 5e-2, 0.2)],
)
def test_each_dtype_has_its_own_default(dtype, within, beyond):
    def differs(error):
        sides = [{"t": narrow(np.array([1.0, -3.0]) * scale, dtype)} for scale in (1, 1 + error)]
        return bool(compare_all(*sides, DEFAULT_TOLERANCES)[0].mismatch)

    assert (differs(within), differs(beyond)) == (False, True)


def test_bfloat16_rounds_to_nearest_even():
    numbers = np.array([1.0, 1 + 2**-8, 1 + 3 * 2**-8, -2.5, np.inf, np.nan])
    np.testing.assert_array_equal(
        widen(narrow(numbers, "bfloat16")), [1.0, 1.0, 1 + 2**-6, -2.5, np.inf, np.nan]
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_share_of_the_tolerance_is_that_of_the_worst_element(dtype):
    def used(*candidate):
        baseline = np.array([1e-30, 3, 7], dtype)
        return tolerance_used(
            [compare_tensors("t", baseline, np.array(candidate, dtype), Tolerance(0.1, 0.1))]
        )

    assert used(0.01, 3, 7.09) == pytest.approx(0.09 / 0.8, rel=1e-3)
    assert used(1e-30, 5, 7) == pytest.approx(5)
    assert (used(1e-30, 3, 7), used(1e-30, 3, np.nan)) == (0, None)


def test_the_tiny_results_of_a_softmax_count_as_zero():
    clamped, exact = (np.array([1, tiny, tiny, 1, tiny, tiny], "float32") for tiny in (1.6e-28, 2e-44))
    assert compare_tensors("y", clamped, exact, USUAL).mismatch is None
    small = np.array([1, 1e-12, 1e-12, 1, 1e-12, 1e-12], "float32")
    assert compare_tensors("y", small, np.where(small < 1, small * 1.01, small), USUAL).mismatch
