"""Reads a config file, and explains a wrong one."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ..core.errors import CannotJudge
from .config import Config, ModelConfig
from .config_errors import explain, explain_keys
from .settings import SWITCHES
from .sources import SOURCES
from .yaml_document import MAX_BYTES, Unquoted, read_document

ENVIRONMENTS = ("env", "baseline_env", "candidate_env")
# Top-level keys that only hold anchors, as Compose and GitLab users write them.
ANCHOR_PREFIXES = ("x-", ".")
NULLS = ("", "~", "null", "Null", "NULL")


def parse_config(data: bytes, filename: str) -> Config:
    document = read_document(data, filename)
    if not isinstance(document.value, dict):
        raise CannotJudge(
            f"{filename}: it is empty, or not a set of `key: value` lines. "
            "The smallest config is `models: [{name: resnet50, builtin: resnet50}]`."
        )
    keys = {key: value for key, value in document.value.items() if not key.startswith(ANCHOR_PREFIXES)}
    try:
        return Config.model_validate(_interpret(keys))
    except ValidationError as problem:
        raise CannotJudge(explain(problem, document, filename)) from None


def load_config(path: Path) -> Config:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as problem:
        raise CannotJudge(
            f"Cannot read the config {path}: {problem.strerror}. "
            "Name it with --config, or write one with `cinn-diff init`."
        ) from problem
    return parse_config(data, str(path))


def model_from_keys(keys: Mapping[str, Any], caller: str) -> ModelConfig:
    """For a model that a program gives. A wrong key gets the same advice as in a file."""
    try:
        return ModelConfig.model_validate(dict(keys))
    except ValidationError as problem:
        raise CannotJudge(explain_keys(problem, caller)) from None


def _interpret(value: Any) -> Any:
    """Finds the nulls. Other scalars stay text for their fields to convert; `options` has no fields."""
    if isinstance(value, list):
        return [_interpret(item) for item in value]
    if not isinstance(value, dict):
        return None if isinstance(value, Unquoted) and value in NULLS else str(value)
    found: dict[str, Any] = {}
    for key, item in value.items():
        if key in ENVIRONMENTS and isinstance(item, dict):
            found[key] = item
        elif key == "options":
            found[key] = _guess_types(
                item, quoted_too=any(not SOURCES[key].is_path for key in value.keys() & SOURCES)
            )
        else:
            found[key] = _interpret(item)
    return found


def _guess_types(value: Any, quoted_too: bool) -> Any:
    """A user's own build() may want the text "16"; no builtin model takes text."""
    if isinstance(value, dict):
        return {key: _guess_types(item, quoted_too) for key, item in value.items()}
    if isinstance(value, list):
        return [_guess_types(item, quoted_too) for item in value]
    if not (quoted_too or isinstance(value, Unquoted)):
        return value
    if re.fullmatch(r"[-+]?[0-9]{1,30}", value):
        return int(value)
    if re.fullmatch(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?", value):
        return float(value)
    return None if value in NULLS else SWITCHES.get(value.lower(), str(value))
