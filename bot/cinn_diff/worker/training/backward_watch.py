"""Notices each call of `backward`, and reads the loss that it starts from."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import paddle
from paddle.base import core


@contextmanager
def watch_backward(on_backward: Callable[[float, float], None]) -> Iterator[None]:
    """After each backward pass, call `on_backward` with the loss and with the factor of any GradScaler."""
    run_backward = core.eager.run_backward
    scale = paddle.amp.AmpScaler.scale
    # The last result of a GradScaler: the scaled loss, the loss itself and the factor.
    scaled: list[tuple[Any, Any, Any]] = []
    is_running = False

    @functools.wraps(scale)
    def scale_and_note(scaler: Any, var: Any) -> Any:
        """Scale the loss, and remember the unscaled loss and the factor."""
        result = scale(scaler, var)
        if result is not var:
            scaled[:] = [(result, var, scaler._scale)]
        return result

    def run_and_report(starts: Sequence[Any], *args: Any, **kwargs: Any) -> None:
        """Run backward, and report the loss unless this pass is nested in another."""
        nonlocal is_running
        # Recompute runs a backward pass inside another.
        if is_running:
            run_backward(starts, *args, **kwargs)
            return
        # SOT must not trace what follows.
        callback = core.set_eval_frame(None)
        is_running = True
        try:
            loss, factor = _unscaled(starts, scaled)
            scaled.clear()
            run_backward(starts, *args, **kwargs)
            on_backward(loss, factor)
        finally:
            is_running = False
            core.set_eval_frame(callback)

    core.eval_frame_skip_file_prefix((__file__,))
    with (
        patch.object(core.eager, "run_backward", run_and_report),
        patch.object(paddle.amp.AmpScaler, "scale", scale_and_note),
    ):
        yield


def gradient_summaries(weights: Sequence[Any], factor: float) -> list[list[float]]:
    """Return the norm and the sum of each weight's gradient. A gradient that is not dense counts as zero."""
    summaries = []
    with paddle.no_grad(), paddle.amp.auto_cast(enable=False):
        for weight in weights:
            gradient = weight.grad
            has_gradient = gradient is not None and gradient.is_dense() and gradient._is_initialized()
            numbers = _as_float32(gradient).flatten() if has_gradient else paddle.zeros([1], "float32")
            summaries.append(paddle.stack([paddle.dot(numbers, numbers).sqrt(), numbers.sum()]))
        # One copy from the device serves them all.
        found: list[list[float]] = (paddle.stack(summaries).numpy() / factor).tolist() if summaries else []
    return found


def _unscaled(starts: Sequence[Any], scaled: Sequence[tuple[Any, Any, Any]]) -> tuple[float, float]:
    """Return the total loss without a GradScaler's factor, and that factor."""
    losses = list(starts)
    factor = 1.0
    for result, loss, scale in scaled:
        if any(start is result for start in starts):
            losses = [loss if start is result else start for start in starts]
            factor = float(scale.item())
    with paddle.no_grad():
        return sum(float(_as_float32(loss).numpy().sum()) for loss in losses), factor


def _as_float32(tensor: Any) -> Any:
    return tensor if tensor.dtype == paddle.float32 else tensor.astype("float32")
