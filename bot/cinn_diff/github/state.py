"""The bot's memory of a pull request, kept in the first line of its own comment."""

from __future__ import annotations

import base64
import re
import zlib

from pydantic import BaseModel, ConfigDict

from ..core.results import Verdict
from .facts import BOT_LOGIN, Comment

VERSION = 1
# Only the very start of a body counts, and no text from a run is ever put there.
STATE_MARK = re.compile(r"<!-- cinn-diff state (\d{1,9}) (\S*) -->")
NOTE_MARK = re.compile(r"<!-- cinn-diff note (\S+) -->")
MAX_STATE_BYTES = 1_000_000


class StoredValue(BaseModel):
    """Add fields with defaults. Any other change needs a new VERSION."""

    model_config = ConfigDict(frozen=True)


class Overrides(StoredValue):
    models: tuple[str, ...] = ()
    rtol: float | None = None
    atol: float | None = None
    deny_ops: tuple[str, ...] = ()


class RunRequest(StoredValue):
    """An authorised command to measure. A re-run takes no arguments, so `plan` looks for them here."""

    comment: int
    user: str
    head: str
    overrides: Overrides = Overrides()
    # Reported in a reply, with no effect on the status or the label.
    apart: bool = False
    # The run and attempt that will serve it, once its turn has come.
    attempt: tuple[int, int] | None = None


class StoredVerdict(StoredValue):
    """A judged run. With it, the label can be decided again after the run's artifacts are gone."""

    head: str
    base: str
    verdict: Verdict
    description: str
    url: str
    config_digest: str | None = None
    known_failures: bool = False
    # The rendered report, cut where the label line goes.
    report: tuple[str, str] = ("", "")


class State(StoredValue):
    head: str = ""
    outcome: StoredVerdict | None = None
    # The newest run and attempt of this head that has started, and the newest whose end has been dealt with.
    started: tuple[int, int] = (0, 0)
    seen: tuple[int, int] = (0, 0)
    requests: tuple[RunRequest, ...] = ()
    # The id of the last command that has been answered.
    answered: int = 0
    # The label that the bot granted for `head`.
    granted: str | None = None
    # The label was taken off and has not come back since.
    removed: bool = False
    # The last run that was not cancelled passed, on this head or an earlier one.
    passing: bool = False


def encode(state: State) -> str:
    packed = zlib.compress(state.model_dump_json(exclude_defaults=True).encode(), 9)
    return f"<!-- cinn-diff state {VERSION} {base64.b64encode(packed).decode()} -->"


def decode(body: str) -> State | None:
    """None for a state that is damaged or from another version. Without one, nothing counts as measured."""
    mark = STATE_MARK.match(body)
    if mark is None or int(mark[1]) != VERSION:
        return None
    try:
        unpacker = zlib.decompressobj()
        text = unpacker.decompress(base64.b64decode(mark[2], validate=True), MAX_STATE_BYTES)
        # The checksum comes last, so only a stream that was read to its end has been checked.
        return State.model_validate_json(text) if unpacker.eof else None
    except (ValueError, zlib.error):
        return None


def note_mark(key: str) -> str:
    """Marks one of the bot's other comments, so that each is posted once."""
    return f"<!-- cinn-diff note {key} -->"


class Thread:
    """A pull request's comments, oldest first, sorted into the bot's and everyone else's."""

    def __init__(self, comments: list[Comment]) -> None:
        self.by_people = [comment for comment in comments if not comment.by_bot]
        self.main: Comment | None = None
        self.notes: set[str] = set()
        self.duplicates: list[Comment] = []
        for comment in comments:
            if comment.author != BOT_LOGIN:
                continue
            if STATE_MARK.match(comment.body):
                if self.main:
                    self.duplicates.append(comment)
                else:
                    self.main = comment
            elif note := NOTE_MARK.match(comment.body):
                if note[1] in self.notes:
                    self.duplicates.append(comment)
                self.notes.add(note[1])
        self.state = decode(self.main.body) if self.main else None
