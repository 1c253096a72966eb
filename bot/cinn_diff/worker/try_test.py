"""Runs a one-file test in this worker, which is much quicker than starting a process for each snippet."""

from __future__ import annotations

import sys
from pathlib import Path
from unittest import mock

from ..core.compare.tensors import compare_tensors
from ..core.results import Mismatch
from ..core.shapes import WrongShapeError
from ..wire.requests import TryTest
from .containment import contained
from .sources.model import import_file


def try_test(request: TryTest) -> Mismatch | None:
    """Run a one-file test, and return its mismatch or None. An exception of the candidate is not caught."""
    path = Path(request.path)
    with contained(str(path.parent), 0):
        # A fault's folder must stay as it is, so no __pycache__ is written there.
        with mock.patch.object(sys, "dont_write_bytecode", True):
            test = import_file(path).TestSidesAgree()
        test.setUp()
        if request.baseline_only:
            return None
        try:
            test.test_results()
        except AssertionError as problem:
            if type(problem).__name__ == "WrongShape":
                raise WrongShapeError(str(problem)) from problem
            if request.place is None or not hasattr(test, "actual"):
                raise
            pair = test.expected[request.place], test.actual[request.place]
            return compare_tensors("", *pair, request.tolerance).mismatch
    return None
