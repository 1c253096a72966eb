"""The journal in which the processes of a task list the files and variables that they read.

Each process appends to a file of its own as it reads, since a script is killed once it has been captured.
A journal holds names, and never a value. A script loads this before its own code, so it imports little.
"""

from __future__ import annotations

import json
import os
import stat
from collections.abc import Iterable
from typing import Literal, NamedTuple

VARIABLE = "CINN_DIFF_READS"
# The file in a row's folder that keeps the digests of its reads.
READS = "reads.json"
ABSENT = "absent"
FOLDER = "folder"
SPECIAL = "special"
# The kinds of read. package: an installed library, as a whole. listing: the names in a folder. variable: an
# environment variable that the model's code read. setting: a variable that a library read. environment: all
# variables. unknown: a read that no hook can follow.
Kind = Literal["paddle", "package", "file", "listing", "variable", "setting", "environment", "unknown"]


class Read(NamedTuple):
    kind: Kind
    name: str = ""
    # For a file: its stamp when it was read. This detects an edit between the read and the digest.
    stamp: str = ""


def stamp_of(path: str) -> str:
    """Return a text that changes whenever the file does."""
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return ABSENT
    if stat.S_ISREG(found.st_mode):
        return f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"
    return FOLDER if stat.S_ISDIR(found.st_mode) else SPECIAL


def own_file(journal: str) -> str:
    """Return the file to which this process appends."""
    return os.path.join(journal, f"{os.getpid()}.jsonl")


def append_reads(journal: str, reads: Iterable[Read]) -> None:
    with open(own_file(journal), "a") as file:
        file.writelines(json.dumps(read) + "\n" for read in reads)


def read_journal(journal: str) -> set[Read]:
    """Return all the reads that the journal lists."""
    reads = set()
    for name in os.listdir(journal):
        path = os.path.join(journal, name)
        try:
            with open(path) as file:
                reads |= {Read(*json.loads(line)) for line in file}
        except (ValueError, TypeError):
            reads.add(Read("unknown", "a process that ended as it wrote"))
    return reads


def clear_journal(journal: str) -> None:
    """Empty the journal for the next task."""
    for name in os.listdir(journal):
        os.unlink(os.path.join(journal, name))
