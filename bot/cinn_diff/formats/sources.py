"""The kinds of model source, and everything that the rest of the program knows about each kind.

A *source* is where a model comes from. Exactly one key of a model, such as `file:`, names its source. Other
code asks for a source's traits, and never tests its key.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import AfterValidator, StringConstraints

from .builtin_names import BUILTIN_MODELS
from .case_settings import GeneratedGraphs, Schedules, SweptOps
from .section import nearest

Word = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
FilePath = Annotated[str, StringConstraints(min_length=1, max_length=4096)]


def literally(path: str) -> list[str]:
    """Return a .gitignore pattern that matches exactly this path."""
    return [re.sub(r"([*?\[\]\\])", r"\\\1", path)]


def _as_a_glob(path: str) -> list[str]:
    return [path]


def _literally_or_as_a_glob(path: str) -> list[str]:
    return list(
        dict.fromkeys([*literally(path), *(_as_a_glob(path) if re.search(r"[*?]|\[.+\]", path) else ())])
    )


def _with_its_folder(path: str) -> list[str]:
    """Return a pattern for a script's whole folder, because a script may run the files around it."""
    return literally(posixpath.dirname(path) or path)


def _with_the_rest_of_the_export(path: str) -> list[str]:
    """Return patterns for all files of an export, which may be named by prefix, by folder or by one file."""
    (prefix,) = literally(path.removesuffix(".json").removesuffix(".pdiparams"))
    return ["*.json", "*.pdiparams"] if prefix == "." else [prefix, f"{prefix}.*"]


def _with_its_package(path: str) -> list[str]:
    folder, module = posixpath.split(path)
    (top,) = literally(posixpath.join(folder, module.partition(".")[0]))
    return [top, f"{top}.py"]


def _module_name(name: str) -> str:
    if not all(part.isidentifier() for part in name.split(".")):
        raise ValueError("write a module's name as it follows `python -m`, such as `tools.train`.")
    return name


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
    # Given the source's path, returns .gitignore patterns for the files that a PR cannot edit and still get
    # the label.
    guards: Callable[[str], list[str]] | None = literally
    # False when the value is a name and not a path. The source's files, if any, are then in the model's
    # `cwd`.
    is_path: bool = True
    # False when the source has no Python code that cinn-diff can run eagerly.
    runs_eagerly: bool = True
    # False when the source has its own inputs, which `shapes` and `batch_sizes` cannot change.
    resizable: bool = True
    # True when the path may be a glob. Each match is a *sample* with rows of its own.
    globs: bool = False
    # If each sample is a folder, the name of the file that the folder must hold.
    sample_file: str | None = None
    # True when a model with no `mode` trains if it can. A script trains if its own code does.
    chooses_mode: bool = False
    # True when the source is many small cases, which give one row and are divided among all shards.
    is_cases: bool = False
    # True when the model can be trained for a loss curve.
    trains: bool = False
    # Guesses of the seconds that a row takes, for a model that has no `cost`.
    eval_cost: float = 10.0
    train_cost: float = 30.0


SCRIPT = SourceKind(
    "script",
    None,
    takes=("args", "cwd"),
    guards=_with_its_folder,
    runs_eagerly=False,
    resizable=False,
    chooses_mode=True,
    trains=True,
    eval_cost=30.0,
)
MODULE = replace(
    SCRIPT,
    key="module",
    value=Annotated[Word, AfterValidator(_module_name)],
    guards=_with_its_package,
    is_path=False,
)
FILE = SourceKind(
    "file",
    "python_file",
    takes=("options", "world_size"),
    guards=_literally_or_as_a_glob,
    globs=True,
    trains=True,
)
# A `file` that holds unittest cases. Each test runs itself, as a script does.
UNIT_TESTS = replace(FILE, loader=None, runs_eagerly=False, resizable=False, chooses_mode=True, trains=False)
_CALLS = SourceKind(
    "calls", "cases", takes=("max_elements",), resizable=False, chooses_mode=True, is_cases=True
)
_OPS = replace(_CALLS, key="ops", value=SweptOps, takes=("cases_per_op", "dtype"), guards=None, is_path=False)

SOURCES = {
    kind.key: kind
    for kind in (
        SourceKind(
            "builtin",
            "builtin",
            Annotated[Word, AfterValidator(_builtin_exists)],
            ("options", "world_size"),
            None,
            is_path=False,
            trains=True,
        ),
        FILE,
        SCRIPT,
        MODULE,
        SourceKind(
            "graphnet", "graphnet", guards=_as_a_glob, resizable=False, globs=True, sample_file="model.py"
        ),
        SourceKind(
            "saved", "saved", takes=("inputs",), guards=_with_the_rest_of_the_export, runs_eagerly=False
        ),
        _OPS,
        replace(_OPS, key="generated", value=GeneratedGraphs, takes=("dtype",)),
        _CALLS,
        replace(_OPS, key="schedules", value=Schedules, takes=("dtype",), chooses_mode=False),
    )
}


def spell_out_module(model: dict[str, Any]) -> dict[str, Any]:
    """Return the model with `script: python -m tools.train` rewritten as `module: tools.train`."""
    found = re.fullmatch(r"(?:python3? +)?-m +(.+)", str(model.get(SCRIPT.key)))
    return model | {SCRIPT.key: None, MODULE.key: found[1]} if found else model
