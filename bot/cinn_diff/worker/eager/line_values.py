"""Records the tensors that each line of a model gives in eager mode, where there are no ops to read."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any

import paddle

from ...core.search.first_wrong_op import TensorSample
from ..pir.describe_program import model_file
from ..tensors import to_array
from .live_model import CallSettings, LiveModel, Ran


def values_by_line(model: LiveModel, root: Path) -> list[tuple[str, TensorSample]]:
    """Call the model once.

    Return in order each new tensor that a line assigned, returned or got from Paddle.
    """
    tracer = _Tracer(root.resolve())
    tracer.follow(model, CallSettings())
    return tracer.found


def values_with_gradients(
    model: LiveModel, root: Path, step: CallSettings, keys: Sequence[int]
) -> list[tuple[str, TensorSample, TensorSample]]:
    """Run forward and backward once. Return in order each recorded line and tensor that got a gradient."""
    tracer = _Tracer(root.resolve())
    model.backward(tracer.follow(model, step), keys)
    return [(*tracer.found[place], gradient) for place, gradient in sorted(tracer.gradients.items())]


class _Tracer:
    def __init__(self, root: Path) -> None:
        self.found: list[tuple[str, TensorSample]] = []
        # The gradients, by the index of their tensor in `found`.
        self.gradients: dict[int, TensorSample] = {}
        self._root = root
        self._seen: set[tuple[str, int]] = set()

    def follow(self, model: LiveModel, step: CallSettings) -> Ran:
        """Call the model once while recording the tensors that each of its lines gives."""
        previous = sys.gettrace()
        sys.settrace(self.on_call)
        try:
            return model.forward(step)
        finally:
            sys.settrace(previous)

    def on_call(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        """Return the trace function for a new frame, as `sys.settrace` expects."""
        if not self._line_of(frame):
            frame.f_trace_lines = False
            return self._on_library_event if frame.f_back and self._line_of(frame.f_back) else None
        self._record(None, list(frame.f_locals.values()))
        running = self._line_of(frame)

        def on_event(frame: FrameType, event: str, returned: Any) -> Any:
            """Record the new tensors of the line that has just run."""
            nonlocal running
            self._record(running, [*frame.f_locals.values(), returned if event == "return" else None])
            running = self._line_of(frame)
            return on_event

        return on_event

    def _on_library_event(self, frame: FrameType, event: str, returned: Any) -> Any:
        """Record what a library function returns, under the model line that called the function."""
        if event == "return" and frame.f_back:
            self._record(self._line_of(frame.f_back), [returned])
        return self._on_library_event

    def _on_gradient(self, place: int, gradient: Any) -> None:
        """Keep a sample of the gradient of the tensor at this index in `found`."""
        self.gradients[place] = TensorSample.of(to_array(gradient))

    def _line_of(self, frame: FrameType) -> str | None:
        """Return the frame's `file:line`, or None if the frame is not in model code."""
        file = model_file(frame.f_code.co_filename, self._root)
        return file and f"{file}:{frame.f_lineno}"

    def _record(self, line: str | None, values: list[Any]) -> None:
        """Keep a sample of each new tensor in `values`. With no `line`, only mark them as seen."""
        for value in values:
            for tensor in value if isinstance(value, list | tuple) else [value]:
                if not (isinstance(tensor, paddle.Tensor) and tensor.is_dense() and tensor._is_initialized()):
                    continue
                version = (tensor.name, tensor.inplace_version)
                if line and version not in self._seen:
                    if not (tensor.stop_gradient or tensor.is_leaf):
                        tensor.register_hook(partial(self._on_gradient, len(self.found)))
                    self.found.append((line, TensorSample.of(to_array(tensor))))
                self._seen.add(version)
