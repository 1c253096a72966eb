"""Digests the files and variables that a task read, and checks whether they have changed since.

Results are published, and a plain digest of a short password can be guessed. So all but Python sources and
installed packages are digested with a random key that never leaves the machine.
"""

from __future__ import annotations

import hmac
import os
import re
import secrets
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...core.masking import Secrets
from ...wire.content_digests import DIGEST_LENGTH, cache_folder, file_digest, text_digest, tree_digest
from ...wire.read_journal import ABSENT, FOLDER, SPECIAL, Read, stamp_of
from ..processes.worker_environment import inherited_variables

# Above these limits, digesting would cost more than running the row again.
MAX_READS = 5000
MAX_BYTES = 4 << 30
# Native libraries read these variables, and no Python hook can see those reads.
NATIVE_VARIABLES = re.compile(
    r"(CINN|CUBLAS|CUDA|CUDNN|DNNL|GLIBC|GLOG|GOMP|KMP|LD|MALLOC|MKL|NCCL|NVIDIA|OMP|ONEDNN|OPENBLAS|PADDLE)_.*"
    r"|PYTHON.*"
)
# The runner sets these itself, or the shell changes them with every command.
UNRELATED_VARIABLES = re.compile(r"TMPDIR|CUDA_VISIBLE_DEVICES|CINN_DIFF_.*|PYTHONUNBUFFERED|_|OLDPWD|SHLVL")
ALWAYS_READ = ("interpreter:", "native settings:")


@dataclass(frozen=True)
class Reads:
    """The digests of the files and variables that a task read."""

    # The folder of the config, to which the paths inside it are relative.
    root: str
    # Identifies the key. It is equal for digests that were made with the same key.
    key_id: str
    # By kind and name, as in "file:layers.py" and "variable:ACTIVATION".
    digests: dict[str, str]
    # False when the task may have read more than this.
    is_complete: bool

    @property
    def content(self) -> list[str] | None:
        """Return the digests of what the model itself read, or None if it may have read more.

        The digests do not depend on where the files and packages are installed, or on the Paddle build.
        """
        kept = (
            digest
            for entry, digest in self.digests.items()
            if digest != ABSENT and not entry.startswith(("paddle:", "interpreter:", "setting:"))
        )
        return sorted(kept) if self.is_complete else None


class ReadDigester:
    """Digests the current files and variables of this machine. It reads each installed package once."""

    def __init__(self, root: Path, pythons: Sequence[str | None] = ()) -> None:
        """Set up the digester.

        `pythons` are the interpreters of the Paddle under test and of the base's Paddle.
        """
        self._root = root
        self._pythons = [python for python in pythons if python]
        self._key = _machine_key()
        self._variables = {
            name: value
            for name, value in inherited_variables(os.environ).items()
            if not UNRELATED_VARIABLES.fullmatch(name)
        }
        self._known: dict[tuple[str, str], str] = {}
        self._secrets = Secrets(os.environ)

    @property
    def key_id(self) -> str:
        """Return a digest that identifies this machine's key without revealing the key."""
        return self._keyed("key")

    def digest(self, reads: Collection[Read]) -> Reads:
        """Return the digests of a journal's reads.

        An empty journal means that the task's reads are unknown.
        """
        sizes = (int(read.stamp.split()[0]) for read in reads if read.stamp[:1].isdigit())
        if len(reads) > MAX_READS or sum(sizes) > MAX_BYTES:
            reads = ()
        entries = {read: self._entry(read) for read in reads}
        digests = {entry: self.current(entry) for entry in (*ALWAYS_READ, *entries.values()) if entry}
        known = {entry: digest for entry, digest in sorted(digests.items()) if digest}
        is_complete = bool(reads) and all(entries.values()) and len(known) == len(digests)
        return Reads(self._secrets.mask(str(self._root)), self.key_id, known, is_complete)

    def is_current(self, reads: Reads) -> bool:
        """Return whether everything that a task read is known, and is still unchanged."""
        unchanged = (self.current(entry) == digest for entry, digest in reads.digests.items())
        return reads.is_complete and reads.key_id == self.key_id and all(unchanged)

    def current(self, entry: str) -> str | None:
        """Return the digest that an entry has now, or None if it cannot be read."""
        kind, _, name = entry.partition(":")
        with suppress(OSError, ValueError):
            if kind in ("paddle", "package", "file"):
                return self._content(kind, self._root / name)
            return self._keyed((entry, self._value(kind, name)))
        return None

    def _entry(self, read: Read) -> str | None:
        """Return the name under which a read is stored, or None if the read cannot be stored."""
        if read.kind in ("variable", "setting", "environment"):
            return f"{read.kind}:{read.name}"
        if read.kind == "unknown":
            return None
        # A file that has changed since it was read no longer shows what the task saw.
        if read.kind == "file" and stamp_of(read.name).replace(FOLDER, ABSENT) != read.stamp:
            return None
        path = Path(read.name)
        inside = (
            path.relative_to(root) for root in (self._root, self._root.resolve()) if path.is_relative_to(root)
        )
        name = str(next(inside, path))
        return f"{read.kind}:{name}" if self._secrets.mask(name) == name else None

    def _content(self, kind: str, path: Path) -> str | None:
        """Return the digest of a file or package: ABSENT if missing, None for a special file."""
        stamp = stamp_of(str(path))
        if stamp == SPECIAL:
            return None
        if stamp == ABSENT or (stamp == FOLDER and kind == "file"):
            return ABSENT
        key = (f"{kind}:{path}", stamp)
        if key not in self._known:
            digest = file_digest(path) if kind == "file" else tree_digest(path)
            self._known[key] = digest if kind != "file" or path.suffix == ".py" else self._keyed(digest)
        return self._known[key]

    def _value(self, kind: str, name: str) -> object:
        """Return the current value of a read that is not a file or package, such as a variable."""
        if kind == "listing":
            folder = self._root / name
            return sorted(set(os.listdir(folder)) - {"__pycache__"}) if folder.is_dir() else None
        if kind == "interpreter":
            # An interpreter may be a script that sets Paddle up, so its content counts too.
            return [(python, self._content("file", Path(python))) for python in self._pythons]
        if kind == "native settings":
            return sorted(pair for pair in self._variables.items() if NATIVE_VARIABLES.fullmatch(pair[0]))
        if kind == "environment":
            return sorted(self._variables.items())
        return self._variables.get(name)

    def _keyed(self, value: object) -> str:
        """Return a digest of the value that depends on this machine's secret key."""
        return hmac.digest(self._key, text_digest(value).encode(), "sha256").hex()[:DIGEST_LENGTH]


def conflicts(shards: Sequence[Reads]) -> Iterator[str]:
    """Yield each variable, and each file of the config's folder, that differs between two tasks."""
    seen: dict[tuple[str, str], str] = {}
    for reads in shards:
        for entry, digest in reads.digests.items():
            if is_own_file(entry) or entry.startswith("variable:"):
                # Digests with different keys cannot be compared.
                key_id = "" if entry.startswith("file:") and entry.endswith(".py") else reads.key_id
                if seen.setdefault((entry, key_id), digest) != digest:
                    yield entry.partition(":")[2]


def edited_files(shards: Sequence[Reads]) -> Iterator[str]:
    """Yield each file of the config's folder that a task read on this machine, and that has changed since."""
    digesters = {root: ReadDigester(Path(root)) for root in {reads.root for reads in shards}}
    for reads in shards:
        digester = digesters[reads.root]
        if reads.key_id == digester.key_id and os.path.isdir(reads.root):
            own = filter(is_own_file, reads.digests)
            yield from (
                entry.partition(":")[2] for entry in own if digester.current(entry) != reads.digests[entry]
            )


def is_own_file(entry: str) -> bool:
    """Return whether a read's entry names a file inside the config's folder."""
    return entry.startswith("file:") and not entry.startswith("file:/")


def _machine_key() -> bytes:
    """Return this machine's secret key.

    If the key cannot be stored, each run gets a new key, and so reuses no earlier row.
    """
    path = cache_folder() / "digest-key"
    fresh = secrets.token_hex()
    # Creating a link is atomic, so two runs that start together get the same key.
    with suppress(OSError):
        path.mkdir(0o700, parents=True, exist_ok=True)
        (path / "key").symlink_to(fresh)
    with suppress(OSError):
        return os.readlink(path / "key").encode()
    return fresh.encode()
