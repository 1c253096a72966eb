"""Makes tracing faster. Paddle records the Python stack of each op, and checks each frame's file on disk."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType


def without_call_stacks() -> AbstractContextManager[None]:
    """Give no stack to the ops that are traced in the block. A replay takes source lines from its graph."""
    return _extracting_with(lambda *arguments, **keywords: [])


def with_quick_call_stacks() -> AbstractContextManager[None]:
    """Give each op that is traced in the block its stack, without looking at the files."""

    def extract_stack(f: FrameType | None = None, limit: int | None = None) -> traceback.StackSummary:
        frames = [
            traceback.FrameSummary(frame.f_code.co_filename, line, frame.f_code.co_name, lookup_line=False)
            for frame, line in traceback.walk_stack(f or sys._getframe(1))
        ]
        return traceback.StackSummary(reversed(frames[:limit]))

    return _extracting_with(extract_stack)


@contextmanager
def _extracting_with(extract_stack: Callable[..., object]) -> Iterator[None]:
    """Replace the function through which Paddle reads the stack, during the block."""
    original = traceback.extract_stack
    traceback.extract_stack = extract_stack  # type: ignore[assignment]
    try:
        yield
    finally:
        traceback.extract_stack = original
