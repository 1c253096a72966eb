"""Edits a config so that it names a file of known failures, and leaves the rest of its text unchanged."""

from __future__ import annotations

import json
from dataclasses import dataclass

import yaml

from .known_failures_file import HEADER, KEY, VERSION


@dataclass(frozen=True)
class EditedConfig:
    config: bytes
    # The entries that the config itself listed, as the text of a file. Empty if it had none.
    moved_entries: bytes = b""


def naming_known_failures(config: bytes, file: str) -> EditedConfig:
    """Return the config edited to name `file`.

    The config must be valid, and must not name such a file yet.
    """
    encoding = json.detect_encoding(config)
    text = config.decode(encoding)
    root = yaml.compose(text, yaml.SafeLoader)
    assert isinstance(root, yaml.MappingNode)
    pairs = {key.value: (key, value) for key, value in root.value}
    line_end = "\r\n" if "\r\n" in text else "\n"
    # A config that is one flow mapping is most likely JSON, and must stay valid JSON.
    setting = json.dumps({KEY: file})[1:-1] if root.flow_style else yaml.safe_dump({KEY: file}).strip()
    if KEY not in pairs:
        mark = (pairs.get("models") or root.value[0])[0].start_mark
        separator = ", " if root.flow_style else line_end + " " * mark.column
        return EditedConfig((text[: mark.index] + setting + separator + text[mark.index :]).encode(encoding))
    key, value = pairs[KEY]
    start = key.start_mark.index
    listed = text[start : value.end_mark.index].rstrip()
    moved = line_end.join([HEADER, f"version: {VERSION}", listed, ""]) if value.value else ""
    return EditedConfig(
        (text[:start] + setting + text[start + len(listed) :]).encode(encoding), moved.encode()
    )
