"""Moves data between Paddle's tensors and NumPy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
import paddle

from ..core.arrays import Array


def to_array(tensor: Any) -> Array:
    array: Array = tensor.numpy() if isinstance(tensor, paddle.Tensor) else np.asarray(tensor)
    return array


def dense_gradient(gradient: Any, of: Any) -> Array | None:
    """Return a gradient as a dense array, or None. One pipeline may give it sparse, and another dense."""
    if gradient is None or not (gradient.is_selected_rows() or gradient._is_initialized() or 0 in of.shape):
        return None
    if not gradient.is_selected_rows() and 0 not in of.shape:
        return to_array(gradient)
    dense = np.zeros(of.shape, paddle.base.data_feeder.convert_dtype(of.dtype))
    if gradient.is_selected_rows():
        np.add.at(dense, gradient.rows(), np.array(gradient.value().get_selected_rows().get_tensor()))
    return dense


def set_value(tensor: Any, array: Array) -> None:
    """Replace the tensor's data with the array, on the current device."""
    tensor.get_tensor().set(array, paddle.framework._current_expected_place())
