"""Stops a run on SIGINT or SIGTERM at a point where it can clean up."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# The longest time that a wait may last without checking for a stop request.
POLL_SECONDS = 0.1

_requested = threading.Event()


class Stopped(BaseException):
    """Signals a stop request. It is not an Exception, so that no handler treats it as a model's failure."""


def raise_if_stopped() -> None:
    if _requested.is_set():
        raise Stopped


@contextmanager
def stop_on_signals() -> Iterator[None]:
    """Make SIGINT, SIGTERM and SIGHUP request a stop during the block."""
    signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    previous = [signal.signal(number, lambda *_: _requested.set()) for number in signals]
    try:
        yield
    finally:
        for number, handler in zip(signals, previous, strict=True):
            signal.signal(number, handler)
        _requested.clear()
