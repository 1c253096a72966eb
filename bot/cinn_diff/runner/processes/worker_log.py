"""Keeps the start and the end of what child processes print, however much that is."""

from __future__ import annotations

import re

from .last_words import with_short_stacks

HEAD_BYTES = 1 << 20
TAIL_BYTES = 1 << 18
SHOWN_LINES = 30
SHOWN_CHARACTERS = 3000
COLOURS = re.compile(r"\x1b\[[0-9;]*m")


class Log:
    def __init__(self) -> None:
        self.size = 0
        self._head = bytearray()
        self._tail = bytearray()

    def add(self, data: bytes) -> None:
        self.size += len(data)
        self._head += data[: HEAD_BYTES - len(self._head)]
        self._tail += data
        del self._tail[:-TAIL_BYTES]

    def end(self, since: int = 0) -> str:
        """The last lines of what came after the log had the size `since`."""
        lines = [line for line in with_short_stacks(self.text(since)).splitlines() if line.strip()]
        return "\n".join(lines[-SHOWN_LINES:])[-SHOWN_CHARACTERS:]

    def text(self, since: int = 0) -> str:
        fresh = self._tail[max(0, len(self._tail) - (self.size - since)) :]
        return COLOURS.sub("", fresh.decode(errors="replace"))

    def contents(self) -> bytes:
        rest = self.size - len(self._head)
        if rest <= len(self._tail):
            return bytes(self._head + self._tail[len(self._tail) - rest :])
        return bytes(self._head + f"\n[{rest - len(self._tail)} bytes left out]\n".encode() + self._tail)
