"""Lets a test continue past its own assertions once it has compiled something, so that all of it runs."""

from __future__ import annotations

import ast
import functools
import sys
import unittest
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

import numpy as np

# A test file gets a function of this name, which says whether its assertions are waived.
IS_WAIVED = "_cinn_diff_waives_assertions"
# Assertions with these words in their names are context managers, which must still catch what they expect.
EXPECTING = ("raises", "warns", "logs")


@contextmanager
def waiving_assertions(is_waived: Callable[[], bool]) -> Iterator[None]:
    """Skip the assertions of unittest and numpy.testing whenever `is_waived` returns true."""

    def lenient(assertion: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap an assertion so that it does nothing while assertions are waived."""

        @functools.wraps(assertion)
        def assert_unless_waived(*args: Any, **kwargs: Any) -> Any:
            return None if is_waived() else assertion(*args, **kwargs)

        return assert_unless_waived

    with ExitStack() as patches:
        for owner in (unittest.TestCase, np.testing):
            for name in filter(_is_assertion, dir(owner)):
                patches.enter_context(patch.object(owner, name, lenient(getattr(owner, name))))
        yield


def import_test_file(path: Path, is_waived: Callable[[], bool]) -> ModuleType:
    """Import a file whose `assert` statements can be waived too, with its folder on the path."""
    tree = ast.parse(path.read_bytes(), path)
    for statement in (node for node in ast.walk(tree) if isinstance(node, ast.Assert)):
        waived = ast.Call(ast.Name(IS_WAIVED, ast.Load()), [], [])
        statement.test = ast.BoolOp(ast.Or(), [statement.test, waived])
    module = ModuleType(f"cinn_diff_tests_{len(sys.modules)}")
    sys.modules[module.__name__] = module
    vars(module).update({"__file__": str(path), IS_WAIVED: is_waived})
    sys.path.insert(0, str(path.parent))
    exec(compile(ast.fix_missing_locations(tree), path, "exec", dont_inherit=True), vars(module))
    return module


def _is_assertion(name: str) -> bool:
    """Return whether the name is an assertion that can be waived, unlike `assertRaises`."""
    is_check = name.startswith("assert") or name == "fail"
    return is_check and not any(word in name.lower() for word in EXPECTING)
