"""Packs the bot's state into base64 text, which a hidden comment in Markdown can hold."""

from __future__ import annotations

import base64
import zlib
from typing import TypeVar

from pydantic import TypeAdapter

T = TypeVar("T")

MAX_STATE_BYTES = 1_000_000


def pack(as_json: TypeAdapter[T], value: T) -> str:
    """Return the value as compressed JSON in base64, without the fields that have their defaults."""
    return base64.b64encode(zlib.compress(as_json.dump_json(value, exclude_defaults=True), 9)).decode()


def unpack(as_json: TypeAdapter[T], packed: str) -> T | None:
    """Return the value that `pack` stored, or None if the text is damaged."""
    try:
        unpacker = zlib.decompressobj()
        text = unpacker.decompress(base64.b64decode(packed, validate=True), MAX_STATE_BYTES)
        # The checksum comes last, so only a stream that was read to its end has been checked.
        return as_json.validate_json(text) if unpacker.eof else None
    except (ValueError, zlib.error):
        return None
