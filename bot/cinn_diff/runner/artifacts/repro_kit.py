"""Finds the source files of this package that a reproducer imports, so that it carries no others."""

from __future__ import annotations

import ast
import importlib.util
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from ...core.pipelines import Pipeline

PACKAGE = Path(__file__).resolve().parents[2]
# These are started by name or imported inside a function, so no import at the top of a file leads to them.
ENTRY_POINTS = (
    "runner.artifacts.reproduce",
    "worker.boot",
    "worker.serve",
    "worker.dispatch",
    "worker.replay.replayer",
)


def kit_files(pipelines: Iterable[Pipeline]) -> list[Path]:
    """Return the files that a replay under these pipelines imports, relative to the package."""
    builds = [f"worker.pipelines.{pipeline.kind.build.partition('.')[0]}" for pipeline in pipelines]
    waiting = [f"{PACKAGE.name}.{module}" for module in (*ENTRY_POINTS, *builds)]
    found: set[Path] = set()
    while waiting:
        module = waiting.pop()
        file = _file_of(module)
        if file and file not in found:
            found.add(file)
            waiting.append(module.rpartition(".")[0])
            waiting.extend(_imports_of(file))
    return sorted(file.relative_to(PACKAGE) for file in found)


def _file_of(module: str) -> Path | None:
    """Return the source file of one of this package's modules, or None for any other name."""
    top, *parts = module.split(".")
    if top != PACKAGE.name:
        return None
    path = PACKAGE.joinpath(*parts)
    return next((file for file in (path / "__init__.py", path.with_suffix(".py")) if file.is_file()), None)


@cache
def _imports_of(file: Path) -> list[str]:
    """Return every name that the file imports when it is loaded. Only some of the names are modules."""
    package = ".".join(file.parent.relative_to(PACKAGE.parent).parts)
    statements = ast.parse(file.read_text()).body
    return [name for node in statements if isinstance(node, ast.ImportFrom) for name in _names(node, package)]


def _names(node: ast.ImportFrom, package: str) -> Iterator[str]:
    """Yield the full name of the module in a `from` import, and of each imported name."""
    module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
    yield module
    for alias in node.names:
        yield f"{module}.{alias.name}"
