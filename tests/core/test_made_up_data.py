import numpy as np
import pytest

from cinn_diff.core.graphs.made_up_data import moved_weight, other_inputs

DICE = np.random.default_rng(0)


def test_other_inputs_differ_and_stay_what_they_were():
    probabilities = DICE.dirichlet(np.ones(5), 4).astype("float32")
    boxes = np.sort(DICE.uniform(0, 9, (4, 2)), axis=1)
    mask = np.float32([[1, 1, 0], [1, 0, 0]])
    found = other_inputs({0: probabilities, 1: boxes, 2: mask, 3: np.array([3, 64])}, 0)
    assert not np.allclose(found[0], probabilities)
    np.testing.assert_allclose(found[0].sum(1), 1, rtol=1e-6)
    assert (found[1][:, 0] <= found[1][:, 1]).all()
    assert (found[2].tolist(), 3 in found) == ([[1, 0, 0], [1, 1, 0]], False)


@pytest.mark.parametrize("value", [0.0, 1e-6, 1.0, -2.0])
def test_a_constant_weight_moves_and_keeps_its_sign(value):
    moved = moved_weight(np.full(8, value, "float32"), 0, 0)
    assert (len(set(moved)), moved.dtype, np.abs(moved).min() > 0.05) == (8, np.float32, True)
    assert value == 0 or (np.sign(moved) == np.sign(value)).all()


def test_other_weights_stay():
    assert (moved_weight(DICE.standard_normal(8), 0, 0), moved_weight(np.ones(8, "int64"), 0, 0)) == (
        None,
        None,
    )
