"""The model sources, and all that the rest of the program knows of each.

A *source* is where a model comes from. Its key, such as `file:`, is the one key of a model that says so.
Other code asks for a source's traits and never tests its key.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, StringConstraints

from .builtin_names import BUILTIN_MODELS
from .section import nearest

Word = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
FilePath = Annotated[str, StringConstraints(min_length=1, max_length=4096)]


def literally(path: str) -> list[str]:
    return [re.sub(r"([*?\[\]\\])", r"\\\1", path)]


def _as_a_glob(path: str) -> list[str]:
    return [path]


def _with_its_folder(path: str) -> list[str]:
    """A script runs the files around it."""
    return literally(posixpath.dirname(path) or path)


def _with_the_rest_of_the_export(path: str) -> list[str]:
    """The config may name an export by its prefix or by any one of its files."""
    (prefix,) = literally(path.removesuffix(".json").removesuffix(".pdiparams"))
    return [prefix, f"{prefix}.*"]


def _builtin_exists(name: str) -> str:
    if name.lower() not in BUILTIN_MODELS:
        raise ValueError(f"there is no builtin model {name!r}. {nearest(name, BUILTIN_MODELS)}")
    return name.lower()


@dataclass(frozen=True)
class SourceKind:
    key: str
    # The module under worker/sources whose load() builds the model. None for a script, which runs itself.
    loader: str | None
    # The type of the key's value.
    value: Any = FilePath
    # Further keys of a model that only some sources take.
    takes: tuple[str, ...] = ()
    # From its path, the .gitignore patterns of the files that a PR must not edit and still get the label.
    # None when the value is not a path.
    guards: Callable[[str], list[str]] | None = literally
    # False when it brings inputs that `shapes` and `batch_sizes` cannot change.
    resizable: bool = True
    # When the path may be a glob: each folder that matches and holds this file gives a row.
    sample_file: str | None = None
    # With no `mode`, it trains when its own code does.
    chooses_mode: bool = False
    # Guesses of the seconds that a row takes, for a model that has no `cost`.
    eval_cost: float = 10.0
    train_cost: float = 30.0

    @property
    def is_path(self) -> bool:
        return self.guards is not None


SOURCES = {
    kind.key: kind
    for kind in (
        SourceKind(
            "builtin", "builtin", Annotated[Word, AfterValidator(_builtin_exists)], ("options",), None
        ),
        SourceKind("file", "python_file", takes=("options",)),
        SourceKind(
            "script",
            None,
            takes=("args",),
            guards=_with_its_folder,
            resizable=False,
            chooses_mode=True,
            eval_cost=30.0,
        ),
        SourceKind("graphnet", "graphnet", guards=_as_a_glob, resizable=False, sample_file="model.py"),
        SourceKind("saved", "saved", takes=("inputs",), guards=_with_the_rest_of_the_export),
    )
}
