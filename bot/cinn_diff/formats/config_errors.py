"""Turns pydantic's errors into lines that name the file, the line, the key and the fix."""

from __future__ import annotations

import re
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from .section import nearest
from .yaml_document import Document, KeyPath

MAX_SHOWN = 10
_WHOLE_NUMBER = "{given} is not a whole number. Write one, such as 4"
_MAPPING = "write `key: value` pairs here, not {given}"
_SWITCH = "{given} is neither true nor false. Write one of those"
_NUMBER = "{given} is not a finite number. Write one without a unit, such as 30 or 1e-3"
ADVICE = {
    "missing": "this key is missing. Add it",
    "bool_parsing": _SWITCH,
    "bool_type": _SWITCH,
    "int_parsing": _WHOLE_NUMBER,
    "int_type": _WHOLE_NUMBER,
    "float_parsing": _NUMBER,
    "float_type": _NUMBER,
    "finite_number": _NUMBER,
    "greater_than": "{given} is too small. Write a number above {gt:g}",
    "greater_than_equal": "{given} is {low}. Write {ge:g} or more",
    "less_than": "{given} is too large. Write a number below {lt:.0f}",
    "less_than_equal": "{given} is too large. Write {le:g} or less",
    "string_type": "write text here, not {given}. Put it in quotes if it holds a colon or brackets",
    "string_too_short": "it is empty. Give it a value",
    "string_too_long": "the text is too long. Use at most {max_length} characters",
    "too_short": "the list is empty. Add an entry",
    "too_long": "there are too many entries. Keep at most {max_length}",
    "list_type": "write a list here, as in `[a, b]`, not {given}",
    "dict_type": _MAPPING,
    "model_type": _MAPPING,
}


def explain(problem: ValidationError, document: Document, filename: str) -> str:
    lines = list(dict.fromkeys(_line(error, document, filename) for error in problem.errors()))
    rest = [f"{filename}: and {len(lines) - MAX_SHOWN} more."] if len(lines) > MAX_SHOWN else []
    return "\n".join(lines[:MAX_SHOWN] + rest)


def explain_keys(problem: ValidationError, caller: str) -> str:
    def key(error: ErrorDetails) -> object:
        return error.get("ctx", {}).get("key") or ".".join(map(str, error["loc"]))

    return "\n".join(f"{caller}: {key(error)}: {_advice(error)}" for error in problem.errors())


def _line(error: ErrorDetails, document: Document, filename: str) -> str:
    """Return one validation error as `file:line: key: advice`."""
    path: KeyPath = error["loc"]
    if (key := error.get("ctx", {}).get("key")) is not None:
        path = (*path, key)
    written = _as_written(path, document)
    # A key that is not in the file is missing, inherited or a default. The message must still name that key.
    if written[-1:] != path[-1:] and (key is not None or error["type"] == "missing"):
        written_or_wanted = (*written, path[-1])
    else:
        written_or_wanted = written
    where = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in written_or_wanted)
    if path[:1] == ("models",) and len(written) > 1 and (name := _model_name(document, written[1])):
        where += f" (model {name!r})"
    where = re.sub(r"[\x00-\x1f\x7f]", "?", where.removeprefix("."))[:300]
    return f"{filename}:{document.lines[written]}: {where}: {_advice(error)}"


def _as_written(path: KeyPath, document: Document) -> KeyPath:
    """Return the path without the parts that a short form skips, such as a single known_failure's index."""
    written: KeyPath = ()
    for part in path:
        if (*written, part) in document.lines:
            written = (*written, part)
    return written


def _model_name(document: Document, index: str | int) -> str | None:
    model = document.value["models"][index]
    name = model.get("name") if isinstance(model, dict) else None
    return name[:80] if isinstance(name, str) else None


def _advice(error: ErrorDetails) -> str:
    context = error.get("ctx", {})
    given = _show(error["input"])
    if error["type"] == "literal_error":
        choices = re.findall("'([^']*)'", context["expected"])
        return f"{given} is not a choice. {nearest(str(error['input']), choices)}"
    if error["type"] in ADVICE:
        low = "negative" if given.startswith("'-") else "too small"
        return ADVICE[error["type"]].format(given=given, low=low, **context) + "."
    advice = error["msg"].removeprefix("Value error, ")
    return advice if advice.endswith((".", "?")) else advice + "."


def _show(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return "an empty value" if value is None else repr(str(value)[:80])
