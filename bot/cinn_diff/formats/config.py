"""The config, as the rest of the program sees it."""

from __future__ import annotations

import hashlib
import json
from typing import Any, Literal

from pydantic import Field, model_validator

from ..core.results import Phase, Symptom
from .github_settings import GitHubSettings
from .settings import Positive, Section, Settings

SOURCES = ("builtin", "file", "script", "graphnet", "saved")


class KnownFailure(Section):
    op: str
    reason: str = ""
    phase: Phase | None = None
    symptom: Symptom | None = None
    layer: str | None = None


class ModelConfig(Settings):
    """One model, with the top-level measuring keys filled in. Paths are as written in the file."""

    name: str
    builtin: str | None = None
    file: str | None = None
    script: str | None = None
    graphnet: str | None = None
    saved: str | None = None
    # A .npz file of inputs, for `saved`.
    inputs: str | None = None
    # Command-line arguments, for `script`.
    args: list[str] = []
    # Keyword arguments of a builtin model, or of a file's build().
    options: dict[str, Any] = {}
    known_failure: list[KnownFailure] = []

    @property
    def source(self) -> tuple[str, str]:
        """The kind of source, and its name or path."""
        return next((kind, getattr(self, kind)) for kind in SOURCES if getattr(self, kind) is not None)

    def row_names(self) -> list[str] | None:
        """The rows that this model gives; None for a glob, whose samples are known only on the runner."""
        if self.graphnet and any(letter in self.graphnet for letter in "*?["):
            return None
        suffixes = [f"batch={size}" for size in self.batch_sizes] or list(map(_shape_suffix, self.shapes))
        return [f"{self.name}[{suffix}]" for suffix in suffixes] if len(suffixes) > 1 else [self.name]


def _shape_suffix(entry: list[Any]) -> str:
    shapes = entry if entry and isinstance(entry[0], list) else [entry]
    return "+".join("x".join(map(str, shape)) or "scalar" for shape in shapes)


class Config(Settings, GitHubSettings):
    version: Literal[1] = 1
    models: list[ModelConfig] = Field(min_length=1)
    # Seconds that all the searches of a run share.
    search_budget: Positive = 1200

    @model_validator(mode="before")
    @classmethod
    def _inherit(cls, data: Any) -> Any:
        shared = {key: data[key] for key in Settings.model_fields if key in data}
        return {**data, "models": [{**shared, **model} for model in data["models"]]}

    @property
    def digest(self) -> str:
        """Equal for two configs that measure the same things in the same way."""
        models = [model.model_dump(mode="json", exclude_defaults=True) for model in self.models]
        return hashlib.sha256(json.dumps(models, sort_keys=True).encode()).hexdigest()
