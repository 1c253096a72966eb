"""Decides whether a case with a known error has a new error.

A compiler that reads invalid memory crashes or infers a wrong shape by chance. So a case that gives
another error than its known failure runs again. The error is new unless the known error comes back.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ..compare.runs import Failure, Run
from .known_failures import ERROR_SYMPTOMS, KnownFault

# If an error comes once in ten runs, this many runs show it with a chance of 96%.
REPEATS = 30
# A run that ends the process costs seconds.
EXPENSIVE_REPEATS = 15


class VaryingErrors:
    def __init__(self, known: Iterable[KnownFault] = ()) -> None:
        self._known = [entry for entry in known if entry.cases and entry.symptom in ERROR_SYMPTOMS]
        # The signatures of the errors that have been shown to be new.
        self._new: set[str] = set()

    def run(self, run_once: Callable[[], Run]) -> Run:
        """Return the first run, or a later run if only that run gives the error of a known failure."""
        first = run_once()
        failure = first.failure
        if not (failure and self._is_another_error(failure)):
            return first
        for _ in range(EXPENSIVE_REPEATS if failure.is_expensive else REPEATS):
            again = run_once()
            if again.failure and self._is_known(again.failure):
                return again
        self._new.add(failure.signature)
        return first

    def _is_another_error(self, failure: Failure) -> bool:
        """Return whether a case with a known error gave another error, which has not been run again yet."""
        # A hang costs minutes, so it does not run again.
        is_untried = failure.kind in ("crash", "inferred_shape") and failure.signature not in self._new
        return bool(self._known) and is_untried and not self._is_known(failure)

    def _is_known(self, failure: Failure) -> bool:
        """Return whether a known failure of the case covers this error."""
        return failure.blames_pipeline and any(
            entry.any_error or (entry.symptom == failure.kind and entry.has_error(failure.message))
            for entry in self._known
        )
