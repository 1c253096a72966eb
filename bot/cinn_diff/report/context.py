"""The context of a report: where its reader is, and therefore which commands and links work."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from .safe_text import MAX_SPAN, one_line

DEFAULT_CONFIG = "cinn-diff.yml"
DEFAULT_OUT = "cinn-diff-out"
PAGE_FILE = "report.html"
# A path and a line that are safe in a link.
PLACE = re.compile(r"((?:\w[\w.+-]*/)*\w[\w.+-]*):(\d{1,7})", re.ASCII)
# The source lines of the builtin models are in these packages, and not in the repository.
PACKAGES = ("paddle/", "cinn_diff/")


@dataclass(frozen=True)
class ReportContext:
    """What a report needs beyond results.json. `label_line` and `notices` are trusted Markdown."""

    head_sha: str | None = None
    base_sha: str | None = None
    run_url: str | None = None
    run_id: int | str | None = None
    repository: str | None = None
    # The artifact that holds the output folder.
    artifact: str | None = None
    label_line: str | None = None
    notices: Sequence[str] = ()
    title: str = "cinn-diff"
    show_commands: bool = False
    compare_releases: bool = False
    # The output folder and the config, as seen from where the reader types commands.
    out: str = DEFAULT_OUT
    config: str = DEFAULT_CONFIG
    # Where to find a full report that trusted code has rendered.
    page_url: str | None = None

    def path(self, file: str) -> str:
        """Return the shell-quoted path of a file in the output folder. `file` is untrusted."""
        path = posixpath.join(self.out, one_line(file).lstrip("/")).rstrip("/")
        return shlex.quote(f"./{path}" if path.startswith("-") else path)

    @property
    def download_commands(self) -> list[str]:
        if not (self.run_id and self.artifact):
            return []
        repository = ["--repo", self.repository] if self.repository else []
        words = ["gh", "run", "download", str(self.run_id), *repository, "--name", self.artifact]
        return [shlex.join([*words, "--dir", self.out])]

    @property
    def accept_command(self) -> str:
        config = "" if self.config == DEFAULT_CONFIG else f" --config {shlex.quote(self.config)}"
        return f"cinn-diff accept {self.path('')}{config}"

    def recheck_command(self, repro: str) -> str:
        return f"cinn-diff recheck {self.path(posixpath.dirname(repro))}"

    def place_url(self, place: str) -> str | None:
        """Return the URL of a `path:line` in the repository at the head, or None if there is no such URL."""
        found = PLACE.fullmatch(place[:MAX_SPAN])
        repository, is_run, _ = (self.run_url or "").partition("/actions/runs/")
        if not (found and is_run and self.head_sha):
            return None
        return f"{repository}/blob/{self.head_sha}/{found[1]}#L{found[2]}"

    def source_url(self, source: str) -> str | None:
        """Return the URL of a model's source line. `source` is relative to the config's folder."""
        if source.startswith(PACKAGES):
            return None
        return self.place_url(posixpath.join(posixpath.dirname(self.config), source))
