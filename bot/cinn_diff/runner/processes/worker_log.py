"""Keeps the start and the end of the output of child processes, and returns it with secrets masked."""

from __future__ import annotations

import os
import re

from ...core.masking import Secrets
from .crash_log import with_short_stacks

HEAD_BYTES = 1 << 20
TAIL_BYTES = 1 << 18
SHOWN_LINES = 30
SHOWN_CHARACTERS = 3000
COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")
# A cut inside a line could leave half of a secret, which masking would miss. So up to this many bytes of the
# cut line are dropped too.
MAX_CUT_LINE_BYTES = 1 << 14


class Log:
    """The output of child processes.

    Secrets are masked on reading, since one secret may span several writes.
    """

    def __init__(self) -> None:
        self.size = 0
        self.secrets = Secrets(os.environ)
        self._head = bytearray()
        self._tail = bytearray()

    def add(self, data: bytes) -> None:
        """Append output, keeping only the start and the end of a long log."""
        self.size += len(data)
        self._head += data[: HEAD_BYTES - len(self._head)]
        self._tail += data
        del self._tail[:-TAIL_BYTES]

    def end(self, since: int = 0) -> str:
        """Return the last lines that were added after the log had the size `since`."""
        lines = [line for line in with_short_stacks(self.text(since)).splitlines() if line.strip()]
        return "\n".join(lines[-SHOWN_LINES:])[-SHOWN_CHARACTERS:]

    def text(self, since: int = 0) -> str:
        """Return what is kept of the lines that ended after the log had the size `since`."""
        if since >= self.size:
            return ""
        tail = self._tail if self.size == len(self._tail) else _without_first_line(self._tail)
        start = max(0, len(tail) - (self.size - since))
        return self._masked(tail[tail.rfind(b"\n", 0, start) + 1 :])

    def contents(self) -> bytes:
        """Return all that is kept, for the log file."""
        rest = self.size - len(self._head)
        if rest <= len(self._tail):
            return self._masked(self._head + self._tail[len(self._tail) - rest :]).encode()
        head = _without_last_line(self._head)
        tail = _without_first_line(self._tail)
        gap = f"\n[{self.size - len(head) - len(tail)} bytes left out]\n"
        return (self._masked(head) + gap + self._masked(tail)).encode()

    def _masked(self, data: bytearray) -> str:
        """Decode the output, remove its colour codes, and mask secrets."""
        return self.secrets.mask(COLOURS.sub("", data.decode(errors="replace")))


def _without_first_line(data: bytearray) -> bytearray:
    return data[data.find(b"\n", 0, MAX_CUT_LINE_BYTES) + 1 or MAX_CUT_LINE_BYTES :]


def _without_last_line(data: bytearray) -> bytearray:
    return data[: max(data.rfind(b"\n"), len(data) - MAX_CUT_LINE_BYTES)]
