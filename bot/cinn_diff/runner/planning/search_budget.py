"""The time that all the searches of a run share."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class SearchBudget:
    def __init__(self, seconds: float) -> None:
        self._left = seconds
        self._lock = threading.Lock()
        self._started: dict[int, float] = {}

    def has_time(self) -> bool:
        """Return whether any time is left, counting the searches that are still running."""
        with self._lock:
            return sum(time.monotonic() - start for start in self._started.values()) < self._left

    @contextmanager
    def spending(self) -> Iterator[None]:
        """Charge the time that the block takes to the budget."""
        with self._lock:
            self._started[threading.get_ident()] = time.monotonic()
        try:
            yield
        finally:
            with self._lock:
                self._left -= time.monotonic() - self._started.pop(threading.get_ident())
