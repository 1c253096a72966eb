"""Reads a config file, and explains the mistakes in it."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ..core.errors import CannotJudge
from .config import Config, ModelConfig
from .config_errors import explain, explain_keys
from .known_failures_file import parse_known_failures
from .settings import SWITCHES
from .sources import SOURCES
from .yaml_document import MAX_BYTES, NULLS, Unquoted, read_document, with_nulls

ENVIRONMENTS = ("env", "baseline_env", "candidate_env")
# Top-level keys that only hold anchors, as Compose and GitLab users write them.
ANCHOR_PREFIXES = ("x-", ".")


def parse_config(
    data: bytes, filename: str, read: Callable[[str], bytes | None] = lambda path: None
) -> Config:
    """Parse and validate a config. Raise CannotJudge with advice if it is wrong.

    `read` returns the contents of a file that the config names, or None. A missing file of known failures
    counts as empty, because `accept` may not have written it yet.
    """
    document = read_document(data, filename)
    if not isinstance(document.value, dict):
        raise CannotJudge(
            f"{filename}: it is empty, or not a set of `key: value` lines. "
            "The smallest config is `models: [{name: resnet50, builtin: resnet50}]`."
        )
    keys = {key: value for key, value in document.value.items() if not key.startswith(ANCHOR_PREFIXES)}
    try:
        config = Config.model_validate(_interpret(keys))
    except ValidationError as problem:
        raise CannotJudge(explain(problem, document, filename)) from None
    if not (path := config.known_failures_file):
        return config
    return config.with_known_failures(parse_known_failures(read(path) or b"", path).entries)


def load_config(path: Path) -> Config:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as problem:
        raise CannotJudge(
            f"Cannot read the config {path}: {problem.strerror}. "
            "Name it with --config, or write one with `cinn-diff init`."
        ) from problem
    return parse_config(data, str(path), lambda named: _read_if_there(path.parent / named))


def _read_if_there(path: Path) -> bytes | None:
    if not path.exists():
        return None
    with path.open("rb") as file:
        return file.read(MAX_BYTES + 1)


def model_from_keys(keys: Mapping[str, Any], caller: str) -> ModelConfig:
    """Return a model from keys that a program gives. A wrong key gets the same advice as in a file."""
    try:
        return ModelConfig.model_validate(dict(keys))
    except ValidationError as problem:
        raise CannotJudge(explain_keys(problem, caller)) from None


def config_from_keys(keys: Mapping[str, Any], caller: str) -> Config:
    try:
        return Config.model_validate(dict(keys))
    except ValidationError as problem:
        raise CannotJudge(explain_keys(problem, caller)) from None


def _interpret(value: Any) -> Any:
    """Convert nulls as `with_nulls` does, with two exceptions.

    Environment variables stay text. The types in `options` are guessed, because no field declares them.
    """
    if isinstance(value, list):
        return [_interpret(item) for item in value]
    if not isinstance(value, dict):
        return with_nulls(value)
    found: dict[str, Any] = {}
    for key, item in value.items():
        if key in ENVIRONMENTS and isinstance(item, dict):
            found[key] = item
        elif key == "options":
            is_builtin = any(not SOURCES[source].is_path for source in value.keys() & SOURCES)
            found[key] = _guess_types(item, quoted_too=is_builtin)
        else:
            found[key] = _interpret(item)
    return found


def _guess_types(value: Any, quoted_too: bool) -> Any:
    """Convert unquoted text to the number, boolean or null that it spells.

    `quoted_too` also converts quoted text. That is right for a builtin model, which never takes text, but a
    user's own build() may want the text "16".
    """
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
