"""Reads YAML in any common encoding and within size limits, and records the line of each key.

Scalars stay as the text that was typed, because YAML's own type guesses lose information: `no` would become
False, `1.10` would become 1.1, and `1e-3` would stay a string anyway. The field that receives a value decides
its type.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

import yaml

from ..core.errors import CannotJudge

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
# Both are counted with every alias expanded.
MAX_VALUES = 200_000
MAX_CHARACTERS = 8 * MAX_BYTES

NULLS = ("", "~", "null", "Null", "NULL")

KeyPath = tuple[str | int, ...]
_YAML_TAG = "tag:yaml.org,2002:"
_ORDINARY_TAGS = {"str", "int", "float", "bool", "null", "timestamp", "map", "seq", "value", "merge"}


class Unquoted(str):
    """A scalar that was written without quotes, so it may stand for a number, a boolean or null."""


@dataclass
class Document:
    value: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict)


def read_document(data: bytes, filename: str) -> Document:
    """Parse a YAML file, and record the line of each key for error messages."""
    text = _decode(data, filename)
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except RecursionError as problem:
        raise CannotJudge(f"{filename}: it is nested more than {MAX_DEPTH} deep. Flatten it.") from problem
    except yaml.MarkedYAMLError as problem:
        raise CannotJudge(_explain_syntax(problem, text, filename)) from problem
    except yaml.reader.ReaderError as problem:
        line = text.count("\n", 0, problem.position) + 1
        raise CannotJudge(f"{filename}:{line}: there is a control character here. Delete it.") from problem
    except (ValueError, OverflowError) as problem:
        raise CannotJudge(f"{filename}: a backslash escape is wrong. Use single quotes.") from problem
    builder = _Builder(filename)
    return Document(builder.build(root, ()), builder.lines) if root else Document()


def with_nulls(value: Any) -> Any:
    """Return the value with YAML's nulls as None. Other scalars stay text, for their fields to convert."""
    if isinstance(value, list):
        return [with_nulls(item) for item in value]
    if isinstance(value, dict):
        return {key: with_nulls(item) for key, item in value.items()}
    return None if value is None or (isinstance(value, Unquoted) and value in NULLS) else str(value)


def _decode(data: bytes, filename: str) -> str:
    if len(data) > MAX_BYTES:
        raise CannotJudge(f"{filename}: it is larger than {MAX_BYTES >> 20} MiB. Is it the config file?")
    try:
        # PyYAML's own decoding refuses UTF-32, and UTF-16 with no BOM. Version 1 configs may use both.
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as problem:
        line = data.count(b"\n", 0, problem.start) + 1
        raise CannotJudge(f"{filename}:{line}: this is not UTF-8 text. Save the file as UTF-8.") from problem


def _explain_syntax(problem: yaml.MarkedYAMLError, text: str, filename: str) -> str:
    """Return a message for a YAML syntax error, with its most likely fix."""
    number = problem.problem_mark.line if problem.problem_mark else 0
    nearby = "".join(text.splitlines()[max(0, number - 1) : number + 1])
    cause = ", ".join(filter(None, (problem.context, problem.problem)))
    if "'\\t'" in cause:
        return f"{filename}:{number + 1}: YAML does not allow a tab here. Use spaces."
    if "single document" in cause:
        fix = "Remove the `---` line."
    elif "```" in nearby:
        fix = "Remove the Markdown fence around the config."
    elif "alias" in cause:
        fix = "Put a value that starts with * in quotes; an alias needs its &anchor further up."
    elif "escape" in cause:
        fix = "Use forward slashes in paths, or single quotes."
    elif any(letter in nearby for letter in "：，\u3000\u00a0"):
        fix = "Replace the full-width punctuation or special spaces with ASCII ones."
    else:
        opened = f" from line {problem.context_mark.line + 1} on" if problem.context_mark else ""
        fix = f"Check the indentation, brackets and quotes{opened}."
    return f"{filename}:{number + 1}: this is not valid YAML ({cause}). {fix}"


class _Builder:
    def __init__(self, filename: str) -> None:
        self.filename = filename
        self.lines: dict[KeyPath, int] = {}
        self.values = 0
        self.characters = 0

    def build(self, node: yaml.Node, path: KeyPath) -> Any:
        """Convert a YAML node to plain lists, dicts and strings, and record its line."""
        self._admit(node, len(path))
        self.lines.setdefault(path, node.start_mark.line + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, (*path, number)) for number, item in enumerate(node.value)]
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else Unquoted(node.value)
        mapping = {}
        for name, (key, value) in self._entries(node, len(path)).items():
            self.lines[(*path, name)] = key.start_mark.line + 1
            mapping[name] = self.build(value, (*path, name))
        return mapping

    def _entries(self, node: yaml.Node, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """Return a mapping's key and value nodes by name, with its `<<` merges applied.

        The mapping's own keys override merged keys, and an earlier merge overrides a later merge.
        """
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            self._admit(key, depth)
            if not isinstance(key, yaml.ScalarNode):
                raise self._refusal(
                    key, "a key must be a word. Put a value that starts with { or [ in quotes."
                )
            if key.tag == _YAML_TAG + "merge":
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    self._admit(source, depth + 1)
                    if not isinstance(source, yaml.MappingNode):
                        raise self._refusal(key, "`<<` takes an alias of a mapping, such as `<<: *defaults`.")
                    merged = {**self._entries(source, depth + 1), **merged}
            elif key.value in own:
                first = own[key.value][0].start_mark.line + 1
                raise self._refusal(key, f"duplicate key {key.value[:80]!r}, also on line {first}. Keep one.")
            else:
                own[key.value] = (key, value)
        return {**merged, **own}

    def _admit(self, node: yaml.Node, depth: int) -> None:
        """Count a node, and raise CannotJudge if it exceeds a limit or has an unsupported tag."""
        self.values += 1
        if isinstance(node, yaml.ScalarNode):
            self.characters += len(node.value)
        if depth > MAX_DEPTH:
            raise self._refusal(
                node, f"this is nested more than {MAX_DEPTH} deep, or holds itself. Flatten it."
            )
        if self.values > MAX_VALUES or self.characters > MAX_CHARACTERS:
            raise self._refusal(
                node, "the config is too large once its aliases are expanded. Use fewer aliases."
            )
        if node.tag.removeprefix(_YAML_TAG) not in _ORDINARY_TAGS:
            raise self._refusal(node, "tags are not supported. Put a value that starts with ! in quotes.")

    def _refusal(self, node: yaml.Node, reason: str) -> CannotJudge:
        return CannotJudge(f"{self.filename}:{node.start_mark.line + 1}: {reason}")
