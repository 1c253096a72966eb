"""Decides whether a file is a model file, a unittest file or a script.

It runs none, as a script would train.
"""

from __future__ import annotations

import ast
from contextlib import suppress
from pathlib import Path

from ...core.errors import CannotJudge
from ...formats.sources import FILE, SCRIPT, SourceKind

MODEL_FUNCTIONS = frozenset({"build", "create_numpy_inputs", "create_tensor_inputs"})
THREE_KINDS = (
    "a model file, whose build() returns (layer, inputs); a unittest file, whose tests call "
    "paddle.jit.to_static; or a script that calls paddle.jit.to_static"
)


def holds_unit_tests(path: Path) -> bool:
    """Return whether the file is a unittest file.

    A file that cannot be read or parsed is treated as a model file, whose row then reports the error.
    """
    with suppress(OSError, SyntaxError, ValueError):
        module = ast.parse(path.read_bytes())
        return _has_test_class(module) and not _defines_model(module)
    return False


def source_of(path: Path) -> SourceKind:
    """Return the kind of source for a file that was named on the command line."""
    if not path.is_file():
        raise CannotJudge(f"{path} is not a file. Name {THREE_KINDS}.")
    if path.suffix == ".sh":
        return SCRIPT
    if path.suffix != ".py":
        hint = " For a config, use --config." if path.suffix in (".yml", ".yaml") else ""
        raise CannotJudge(f"{path} is not a Python file. Name {THREE_KINDS}.{hint}")
    try:
        module = ast.parse(path.read_bytes(), path)
    except (SyntaxError, ValueError) as problem:
        raise CannotJudge(f"{path} is not valid Python: {problem}. Fix it, and run again.") from None
    if holds_unit_tests(path) or (_defines_model(module) and not _runs_own_model(module)):
        return FILE
    if _names_in(module) & {"to_static", "backward", "__name__"}:
        return SCRIPT
    raise CannotJudge(f"{path} has nothing to check. Name {THREE_KINDS}.")


def _has_test_class(module: ast.Module) -> bool:
    """Return whether a subclass, by its own name or a base's name, looks like a test class."""
    classes = (node for node in ast.walk(module) if isinstance(node, ast.ClassDef))
    return any(
        "Test" in ast.unparse(base) or node.name.startswith("Test") for node in classes for base in node.bases
    )


def _defines_model(module: ast.Module) -> bool:
    """Return whether the module defines or imports any of MODEL_FUNCTIONS at its top level."""
    defined: set[str] = set()
    for statement in module.body:
        if isinstance(statement, ast.FunctionDef):
            defined.add(statement.name)
        elif isinstance(statement, ast.ImportFrom):
            defined |= _names_in(statement)
        elif isinstance(statement, ast.Assign):
            defined |= _names_in(statement.targets[0])
    return not MODEL_FUNCTIONS.isdisjoint(defined)


def _runs_own_model(module: ast.Module) -> bool:
    """Return whether a file that defines build() is a script: it runs its model on import, or it trains."""
    unguarded = (node for node in module.body if isinstance(node, ast.Assign | ast.Expr | ast.For))
    names = _names_in(module)
    is_called = any(_names_in(statement) & {"build", "to_static"} for statement in unguarded)
    return "to_static" in names and (is_called or bool(names & {"clear_grad", "minimize"}))


def _names_in(tree: ast.AST) -> set[str]:
    """Return the names of all the variables, attributes and imports in the syntax tree."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node, ast.Attribute):
            names.add(node.attr)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name)
    return names
