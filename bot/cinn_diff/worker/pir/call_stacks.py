"""Makes tracing faster. Paddle records the Python stack of each op, and checks each frame's file on disk.

Paddle also never frees those stacks, and every garbage collection walks them. So the ops share what they can.
"""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from types import FrameType


def without_call_stacks() -> AbstractContextManager[None]:
    """Give no stack to the ops that are traced in the block. A replay takes source lines from its graph."""
    empty = traceback.StackSummary()
    return _extracting_with(lambda *arguments, **keywords: empty)


def with_quick_call_stacks() -> AbstractContextManager[None]:
    """Give each op that is traced in the block its stack, without looking at the files."""
    summary_of = cache(partial(traceback.FrameSummary, lookup_line=False))

    def extract_stack(f: FrameType | None = None, limit: int | None = None) -> traceback.StackSummary:
        frames = [
            summary_of(frame.f_code.co_filename, line, frame.f_code.co_name)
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
