"""Makes the data that a model does not bring: output gradients, and the second input set.

One input at initial weights shows little. A zero gate or an identity norm hides a wrong op, and a build that
keeps its first input is right on any number of equal runs. So each build also runs on a *second input set*.
The meaning of the tensors is unknown, so each change keeps as much as it can of their range and form.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from ..arrays import EPSILON, Array, dtype_name, is_float, narrow, widen
from .subgraphs import Extractor

# A constant weight that is smaller than this is taken for a gate that starts shut.
NEAR_ZERO = 0.01
# Below this a float16 loses digits.
SMALLEST_FLOAT16 = 2.0**-14


def output_gradient(seed: int, value: int, shape: list[int], dtype: str) -> Array:
    """Return a random gradient for an output, because backward from a plain sum hides indexing faults."""
    numbers = np.random.default_rng([seed, value]).standard_normal(shape, np.float32)
    return narrow(numbers, "bfloat16" if dtype == "uint16" else dtype)


def other_inputs(inputs: Mapping[int, Array], seed: int) -> dict[int, Array]:
    """Return new values for the inputs that can be changed.

    Whole numbers may be masks or sizes, so their values change only if no other input can change.
    """
    random = np.random.default_rng([seed, 1])
    others = {key: other for key, array in inputs.items() if (other := _mixed(array, random)) is not None}
    if others or not all(map(is_float, inputs.values())):
        return others
    return {key: _constant_moved(array, random) for key, array in inputs.items() if _is_constant(array)}


def moved_weight(array: Array, seed: int, key: int) -> Array | None:
    """Return new values for a float weight whose elements are all equal.

    Return None for any other weight, which has already been trained or drawn at random.
    """
    if not (is_float(array) and _is_constant(array)):
        return None
    return _constant_moved(array, np.random.default_rng([seed, 2, key]))


def scaled_down(array: Array) -> Array | None:
    """Return a slightly smaller input, for a model that rejects a blend. Return None for whole numbers."""
    numbers = widen(array)
    if not is_float(array) or (numbers == np.rint(numbers)).all():
        return None
    return narrow(numbers * 0.9, dtype_name(array))


def small_inputs(
    extractor: Extractor, seed: int, read: Callable[[int], Array | None]
) -> tuple[list[int], dict[int, Array]]:
    """Return one of each kind of op that has an epsilon, with an input so small that a wrong epsilon shows.

    `read` gives a value of the graph, whose shape may be known only when it runs.
    """
    graph = extractor.graph
    random = np.random.default_rng([seed, 3])
    kinds = {}
    for node in reversed(extractor.nodes):
        op = graph.ops[node]
        dtype = graph.values[op.inputs[0]].dtype if op.epsilon_size else None
        if dtype in EPSILON and (dtype != "float16" or (op.epsilon_size or 0) > SMALLEST_FLOAT16):
            kinds[op.fingerprint] = node
    inputs = {}
    for op in (graph.ops[node] for node in kinds.values()):
        fed = graph.values[op.inputs[0]]
        real = read(op.inputs[0]) if -1 in fed.shape else None
        shape = [abs(size) for size in fed.shape] if real is None else real.shape
        inputs[op.inputs[0]] = narrow(random.uniform(0, 3 * (op.epsilon_size or 0), shape), str(fed.dtype))
    return sorted(kinds.values()), inputs


def _mixed(array: Array, random: np.random.Generator) -> Array | None:
    """Blend each sample with its neighbour, or return None if the array cannot be changed.

    A blend keeps ranges, sums along a row and the order of a box's corners.
    """
    numbers = widen(array)
    if not is_float(array) or (numbers == np.rint(numbers)).all():
        # Ids, labels and masks cannot be blended, but the samples of a batch can change places.
        rolled = np.roll(array, 1, 0) if array.ndim > 1 else array
        return None if np.array_equal(rolled, array) else rolled
    axis = next((axis for axis, size in enumerate(array.shape) if size > 1), None)
    with np.errstate(invalid="ignore"):
        blend = numbers if axis is None else 0.8 * np.roll(numbers, 1, axis) + 0.2 * numbers
    if np.allclose(blend, numbers, atol=0):
        blend = numbers * random.uniform(0.7, 0.9)
    return narrow(np.where(np.isfinite(blend), blend, numbers), dtype_name(array))


def _constant_moved(array: Array, random: np.random.Generator) -> Array:
    """Return random values to replace a constant array: near the constant, or small if it is near 0."""
    value = widen(array.reshape(-1)[:1])[0]
    if abs(value) >= NEAR_ZERO:
        return narrow(value * random.uniform(0.7, 1.2, array.shape), dtype_name(array))
    # A matrix gets the size that an initialiser would give it, and a small constant keeps its sign.
    size = random.uniform(0.1, 0.5, array.shape) / np.sqrt(array.size // max(array.shape, default=1))
    sign = np.sign(value.real) or (random.choice([-1, 1], array.shape) if array.size > 1 else 1)
    return narrow(size * sign, dtype_name(array))


def _is_constant(array: Array) -> bool:
    """Return whether the array is not empty, and all its elements are the same finite number."""
    flat = array.reshape(-1)
    if not flat.size or not np.isfinite(widen(flat[:1])).all():
        return False
    return bool((flat[:64] == flat[0]).all() and (flat == flat[0]).all())
