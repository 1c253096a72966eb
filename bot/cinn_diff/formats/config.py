"""The config, as the rest of the program sees it."""

from __future__ import annotations

import hashlib
import json
import shlex
from collections import Counter
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StringConstraints, field_validator, model_validator

from ..core.results import Phase, Symptom
from .builtin_names import BUILTIN_MODELS
from .github_settings import GitHubSettings
from .inheritance import FIXED_SIZE_SOURCES, inherit
from .section import Section, nearest, wrong_key
from .settings import Positive, Settings

SOURCES = ("builtin", "file", "script", "graphnet", "saved")
SOURCES_THAT_TAKE = {"inputs": ("saved",), "args": ("script",), "options": ("builtin", "file")}
EVAL_ONLY = ("passes", "onednn")
MAX_MODELS = 5000

Word = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
FilePath = Annotated[str, StringConstraints(min_length=1, max_length=4096)]


class KnownFailure(Section):
    op: Word
    """With or without the `pd_op.` prefix."""
    reason: str = ""
    phase: Phase | None = None
    symptom: Symptom | None = None
    layer: str | None = None

    @field_validator("op")
    @classmethod
    def _full_name(cls, op: str) -> str:
        return op if "." in op else f"pd_op.{op}"


def _one_or_many(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _shell_words(value: Any) -> Any:
    return shlex.split(value) if isinstance(value, str) else value


class ModelConfig(Settings):
    """One model, with the top-level measuring keys filled in. Paths are as written in the file."""

    name: Word
    builtin: Word | None = None
    file: FilePath | None = None
    script: FilePath | None = None
    graphnet: FilePath | None = None
    saved: FilePath | None = None
    inputs: FilePath | None = None
    """A .npz file of inputs, for `saved`."""
    args: Annotated[
        list[str], BeforeValidator(_shell_words, json_schema_input_type=list[str | float] | str)
    ] = []
    """Command-line arguments, for `script`."""
    options: dict[str, Any] = {}
    """Keyword arguments of a builtin model, or of a file's build()."""
    cost: Positive | None = None
    """Roughly how many seconds it takes, for balancing shards and jobs."""
    known_failure: Annotated[
        list[KnownFailure],
        BeforeValidator(_one_or_many, json_schema_input_type=list[KnownFailure] | KnownFailure),
    ] = []

    @property
    def source(self) -> tuple[str, str]:
        """The kind of source, and its name or path."""
        return next((kind, getattr(self, kind)) for kind in SOURCES if getattr(self, kind) is not None)

    def row_names(self) -> list[str] | None:
        """The rows that this model gives; None for a glob, whose samples are known only on the runner."""
        if self.graphnet and any(letter in self.graphnet for letter in "*?["):
            return None
        suffixes = [f"batch={size}" for size in self.batch_sizes] or [
            "+".join("x".join(map(str, shape)) or "scalar" for shape in shapes) for shapes in self._shapes()
        ]
        return [f"{self.name}[{suffix}]" for suffix in suffixes] if len(suffixes) > 1 else [self.name]

    def _shapes(self) -> list[list[Any]]:
        return [entry if entry and isinstance(entry[0], list) else [entry] for entry in self.shapes]

    @field_validator("builtin")
    @classmethod
    def _builtin_exists(cls, name: str | None) -> str | None:
        if name is not None and name.lower() not in BUILTIN_MODELS:
            raise ValueError(f"there is no builtin model {name!r}. {nearest(name, BUILTIN_MODELS)}")
        return name and name.lower()

    @model_validator(mode="after")
    def _one_source(self) -> ModelConfig:
        given = [kind for kind in SOURCES if getattr(self, kind) is not None]
        if not given:
            raise ValueError(f"it has no source. Add one of: {', '.join(SOURCES)}.")
        if len(given) > 1:
            raise wrong_key(given[1], f"a model has one source, not {' and '.join(given)}. Keep one.")
        for key, kinds in SOURCES_THAT_TAKE.items():
            if getattr(self, key) and given[0] not in kinds:
                raise wrong_key(key, f"only a {' or '.join(kinds)} model takes it. Remove it.")
        return self

    @model_validator(mode="after")
    def _pipelines_fit(self) -> ModelConfig:
        if self.baseline == "cinn":
            raise wrong_key("baseline", "cinn cannot be the baseline. Use static or prim.")
        if self.baseline == self.candidate:
            advice = f"it is the same as the baseline ({self.baseline}), so nothing is tested. Change one."
            raise wrong_key("candidate", advice)
        if "passes" in (self.baseline, self.candidate) and not self.passes:
            advice = "the passes pipeline needs a list of passes, such as `passes: [conv2d_bn_fuse_pass]`."
            raise wrong_key("passes", advice)
        for pipeline in (self.baseline, self.candidate):
            if pipeline in EVAL_ONLY and self.mode == "train":
                raise wrong_key("mode", f"the {pipeline} pipeline cannot train. Use `mode: eval`.")
        return self

    @model_validator(mode="after")
    def _sizes_fit(self) -> ModelConfig:
        kind, _ = self.source
        for key in ("shapes", "batch_sizes", "dynamic"):
            if getattr(self, key) and kind in FIXED_SIZE_SOURCES:
                raise wrong_key(key, f"a {kind} model brings its own inputs. Remove this key.")
        rows = self.row_names() or []
        if len(set(rows)) < len(rows):
            raise wrong_key("shapes" if self.shapes else "batch_sizes", "an entry is there twice. Keep one.")
        if self.dynamic and len(rows) < 2:
            advice = "it needs two or more `shapes` or `batch_sizes`. Add them, or set `dynamic: false`."
            raise wrong_key("dynamic", advice)
        if self.dynamic and len({tuple(map(len, shapes)) for shapes in self._shapes()}) > 1:
            raise wrong_key("shapes", "with `dynamic`, give every entry the same number of dimensions.")
        return self


class Config(Settings, GitHubSettings):
    """The config of cinn-diff."""

    version: Literal[1] = 1
    models: list[ModelConfig] = Field(min_length=1, max_length=MAX_MODELS)
    search_budget: Positive = 1200
    """Seconds that all the searches of a run share."""

    @model_validator(mode="before")
    @classmethod
    def _inherit(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        # A newer config would otherwise be refused for its new keys.
        if (version := str(data.get("version") or 1)) not in ("1", "1.0"):
            advice = (
                f"this cinn-diff reads version 1, not {version[:20]!r}. Upgrade it, or write `version: 1`."
            )
            raise wrong_key("version", advice)
        models = data.get("models") or []
        if not models and set(data) <= set(cls.model_fields):
            raise wrong_key("models", "the list is empty. Add one, such as `- {name: bert, builtin: bert}`.")
        shared = {key: data[key] for key in Settings.model_fields if key in data}
        # Checked first, so that a mistake here is told once rather than for every model.
        Settings.model_validate(shared)
        if isinstance(models, list) and len(models) <= MAX_MODELS:
            models = [inherit(shared, model) if isinstance(model, dict) else model for model in models]
        return {**data, "version": 1, "models": models}

    @field_validator("models")
    @classmethod
    def _names_differ(cls, models: list[ModelConfig]) -> list[ModelConfig]:
        globs = {model.name for model in models if model.row_names() is None}
        uses = Counter(name for model in models for name in {model.name, *(model.row_names() or [])})
        for index, model in reversed(list(enumerate(models))):
            for name in (model.name, *(model.row_names() or [])):
                if uses[name] > 1:
                    raise wrong_key(index, f"duplicate name: two models or rows are {name!r}. Rename one.")
                if name.endswith("]") and any(name.startswith(f"{glob}[") for glob in globs):
                    raise wrong_key(index, f"{name!r} could be a row of a graphnet glob. Rename one.")
        return models

    @property
    def digest(self) -> str:
        """Equal for two configs that measure the same things in the same way."""
        models = [model.model_dump(mode="json", exclude_defaults=True) for model in self.models]
        for stored, model in zip(models, self.models, strict=True):
            # With no mode a script trains when it does, so even the default changes what is measured.
            if model.script and "mode" in model.model_fields_set:
                stored["mode"] = model.mode
        return hashlib.sha256(json.dumps(models, sort_keys=True).encode()).hexdigest()
