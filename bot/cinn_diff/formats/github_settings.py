"""The config keys that steer the bot rather than the measurement."""

from __future__ import annotations

from .settings import Section


class GitHubSettings(Section):
    paths: list[str] = ["paddle/cinn/**", "paddle/pir/**"]
    # A folder whose templates replace the bundled ones of the same name.
    templates: str | None = None
