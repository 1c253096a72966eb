"""Runs each test of a file under the watcher that follows a script."""

from __future__ import annotations

import traceback
import unittest
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from ...core.checks import not_applicable, unresolved
from ...core.compare.runs import Failure
from ...core.errors import CannotJudge
from ...core.names import name_matches
from ...wire.requests import Stage
from ...wire.script_protocol import ScriptRequest
from ...wire.unit_test_files import CaptureTests, UnitTestOutcome, folder_of_test, write_outcome
from ..capture.script_watcher import ScriptWatcher
from ..containment import contained, paddle_functions, was_patched
from ..exceptions import as_failure, summarise
from ..pir.custom_ops import loaded_libraries, loading_once
from ..pir.tracing import restart_layer_numbers
from .assertions import import_test_file, waiving_assertions
from .switches import switch_prim_off, without_compiler_flags


def capture_tests(request: CaptureTests, enter: Callable[[Stage], None]) -> bool:
    """Capture the file's tests. Return whether they changed this process, so that the worker must restart."""
    functions = paddle_functions()
    path = Path(request.path)
    runner = _Runner(request)
    with (
        contained(str(path.parent), request.script.seed),
        loading_once(),
        without_compiler_flags(),
        waiving_assertions(runner.has_compiled),
    ):
        try:
            module = import_test_file(path, runner.has_compiled)
        except unittest.SkipTest as skip:
            write_outcome(runner.folder(0), UnitTestOutcome("", skip_reason=_skipped(str(skip))))
            return False
        for number, (name, test) in enumerate(_tests_in(module)):
            enter("capture")
            runner.run(number, name, test)
    return was_patched(functions) or bool(loaded_libraries())


def _tests_in(module: Any) -> Iterator[tuple[str, unittest.TestCase]]:
    """Yield each test with its name.

    A class gets its variable's name in the file, so that names are unique.
    """
    loader = unittest.TestLoader()
    for class_name, member in list(vars(module).items()):
        if isinstance(member, type) and issubclass(member, unittest.TestCase):
            for method in loader.getTestCaseNames(member):
                yield f"{class_name}.{method}", member(method)


class _Watcher(ScriptWatcher):
    def __init__(self, request: ScriptRequest) -> None:
        super().__init__(request)
        self.problem: str | None = None
        # The last exception that a to_static call raised.
        self.raised: BaseException | None = None

    def _on_call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Make the to_static call with prim off, and remember any exception."""
        switch_prim_off()
        try:
            return super()._on_call(function, args, kwargs)
        except Exception as problem:
            self.raised = problem
            raise

    def _give_up(self, problem: str) -> NoReturn:
        """Record the problem, and end only this test by raising CannotJudge."""
        self.problem = problem
        raise CannotJudge(problem)


class _Result(unittest.TestResult):
    """Keeps the exceptions themselves, where unittest keeps only their text."""

    def __init__(self) -> None:
        super().__init__()
        self.raised: list[BaseException] = []

    def addError(self, test: Any, err: Any) -> None:
        self.raised.append(err[1])

    def addFailure(self, test: Any, err: Any) -> None:
        self.raised.append(err[1])

    def addSubTest(self, test: Any, subtest: Any, err: Any) -> None:
        self.raised += [err[1]] if err else []


class _Runner:
    def __init__(self, request: CaptureTests) -> None:
        self._request = request
        self._watcher: _Watcher | None = None

    def has_compiled(self) -> bool:
        """Return whether a program of the running test has been captured."""
        return self._watcher is not None and bool(self._watcher.records.compiled)

    def folder(self, number: int) -> Path:
        """Return the folder for the capture of the test with this number."""
        return folder_of_test(Path(self._request.script.out), number)

    def run(self, number: int, name: str, test: unittest.TestCase) -> None:
        """Capture a test and write its outcome, unless the test is not chosen or has already run."""
        request = self._request
        folder = self.folder(number)
        row = f"{request.prefix}{name}]"
        if folder.exists() or not any(name_matches(row, pattern) for pattern in request.patterns):
            return
        names = (row, row.partition("[")[2][:-1], name)
        for pattern, reason in request.skips.items():
            if any(name_matches(name, pattern) for name in names):
                write_outcome(folder, UnitTestOutcome(name, skip_reason=reason))
                return
        write_outcome(folder, UnitTestOutcome(name, has_ended=False))
        result = _Result()
        self._watcher = watcher = _Watcher(replace(request.script, out=str(folder)))
        with contained(str(Path(request.path).parent), request.script.seed), watcher.installed():
            restart_layer_numbers()
            # A suite also runs the set-up of the test's class and module.
            unittest.TestSuite([test]).run(result)
        self._watcher = None
        write_outcome(folder, _outcome(name, watcher, result))


def _outcome(name: str, watcher: _Watcher, result: _Result) -> UnitTestOutcome:
    """Return whether a finished test was captured, failed or skipped itself."""
    if watcher.problem:
        message = f"One of the test's graphs could not be captured: {watcher.problem}"
        return UnitTestOutcome(name, failure=Failure("config", message))
    if watcher.records.compiled:
        for problem in result.raised:
            _note_early_end(watcher, problem)
        return UnitTestOutcome(name)
    if result.raised:
        failure = as_failure(result.raised[0])
        message = f"The test failed before it compiled anything: {failure.message}"
        log = "".join(traceback.format_exception(result.raised[0], limit=-4)).rstrip()
        return UnitTestOutcome(name, failure=replace(failure, message=message, log=log))
    return UnitTestOutcome(name, skip_reason=_skipped(result.skipped[0][1]) if result.skipped else None)


def _note_early_end(watcher: _Watcher, problem: BaseException) -> None:
    """Record that a test raised after it had compiled something.

    If a to_static call raised, its program was not checked, so the row is unresolved. Any other exception
    comes from the test's own code, and gives only a note.
    """
    traceback.print_exception(problem)
    if problem is watcher.raised:
        reason = f"One of the test's to_static calls fails on plain kernels: {summarise(problem)}"
        watcher.comparer.add_checks([unresolved("later_graphs", reason)])
    else:
        watcher.records.facts.notes.append(f"After it had compiled, the test ended with {summarise(problem)}")
        watcher.comparer.add_checks([not_applicable("later_graphs", "nothing_to_check")])


def _skipped(reason: str) -> str:
    """Return the message for a test that skips itself."""
    return f"The test skips itself: {reason or 'it gives no reason'}"
