"""The config, as the rest of the program sees it."""

from __future__ import annotations

import hashlib
import json
import posixpath
import shlex
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    PositiveInt,
    PrivateAttr,
    TypeAdapter,
    create_model,
    field_validator,
    model_validator,
)

from ..cases.recipes import RECIPES
from ..core.faults.known_failures import KnownFault
from ..core.pipelines import PIPELINES, PipelineKind
from .case_settings import Generated
from .github_settings import GitHubSettings
from .inheritance import inherit
from .known_failure import KnownFailure as KnownFailure
from .known_failure import one_or_many
from .results_file import MAX_ROWS, too_many_rows
from .section import wrong_key
from .settings import Positive, Settings, shapes_label, switch
from .sources import SOURCES, FilePath, SourceKind, Word, literally, spell_out_module

MAX_MODELS = 5000


def _reason(value: Any) -> Any:
    """Check that the value of `skip` gives a reason, and is not just on or off."""
    reasons = list(value.values()) if isinstance(value, dict) else [value]
    if value is not None and not all(
        isinstance(reason, str) and reason.strip() and switch(reason) is None for reason in reasons
    ):
        raise ValueError(
            "give the reason, as in `skip: its indices are out of range`, or for part of a glob "
            '`skip: {"det/*": needs a GPU}`. Remove the key to run the model.'
        )
    return value


def _shell_words(value: Any) -> Any:
    return shlex.split(value) if isinstance(value, str) else value


class _Named(Settings):
    name: Word


if TYPE_CHECKING:

    class _Sourced(_Named):
        ops: Literal["all", "changed"] | list[str] | None = None
        generated: Generated | None = None
        calls: str | None = None
        schedules: Literal["all"] | list[str] | None = None

else:
    _Sourced = create_model(
        "_Sourced", __base__=_Named, **{key: (kind.value | None, None) for key, kind in SOURCES.items()}
    )


class ModelConfig(_Sourced):
    """One model, with the top-level measuring keys filled in. Paths are as written in the file."""

    inputs: FilePath | None = None
    """A .npz file of inputs, for `saved`."""
    args: Annotated[
        list[str], BeforeValidator(_shell_words, json_schema_input_type=list[str | float] | str)
    ] = []
    """Command-line arguments, for `script`."""
    cwd: FilePath | None = None
    """The folder that a `script` or a `module` runs in."""
    options: dict[str, Any] = {}
    """Keyword arguments of a builtin model, or of a file's build()."""
    cases_per_op: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """How many cases `ops` draws for each op."""
    dtype: Literal["float16", "bfloat16"] | None = None
    """The half type in which the cases of `ops`, `generated` or `schedules` run."""
    max_elements: PositiveInt | None = None
    """`calls` counts a call as unsupported if its inputs or results hold more elements than this."""
    world_size: Annotated[int, Field(ge=1, le=64)] | None = None
    """How many ranks run a `builtin` or `file` model, each in a process of its own."""
    cost: Positive | None = None
    """Roughly how many seconds the model takes, for balancing shards and jobs."""
    known_failure: Annotated[
        list[KnownFailure],
        BeforeValidator(one_or_many, json_schema_input_type=list[KnownFailure] | KnownFailure),
    ] = []
    skip: Annotated[str | dict[str, str] | None, BeforeValidator(_reason)] = None
    """Why the model is not run. To skip part of a glob or some cases, give a reason for each pattern."""

    @property
    def is_glob(self) -> bool:
        return self.source_kind.globs and any(letter in self.source[1] for letter in "*?[")

    @property
    def source(self) -> tuple[str, str]:
        """Return the kind of the model's source, and the source's name or path."""
        return next((kind, str(getattr(self, kind))) for kind in SOURCES if getattr(self, kind) is not None)

    @property
    def source_kind(self) -> SourceKind:
        return SOURCES[self.source[0]]

    @property
    def pipeline_kinds(self) -> tuple[PipelineKind, PipelineKind]:
        return PIPELINES[self.baseline], PIPELINES[self.candidate]

    @property
    def expected_seconds(self) -> float:
        kind = self.source_kind
        row_seconds = kind.train_cost if self.mode == "train" else kind.eval_cost
        if isinstance(self.skip, str):
            return 0.0
        return self.cost or row_seconds * len(self.row_names() or [self.name])

    def swept_ops(self, changed_ops: Sequence[str] | None) -> list[str]:
        """Return the ops that the `ops` key selects. `changed_ops` is None when no change was given."""
        if self.ops == "changed":
            return [op for op in changed_ops or () if op in RECIPES]
        return list(RECIPES if self.ops == "all" else self.ops or ())

    def guarded_patterns(self, folder: str) -> list[str]:
        """Return .gitignore patterns for the model's files in the repository. `folder` holds the config."""
        patterns = []
        kind = self.source_kind
        target = self.source[1]
        target = target if kind.is_path else posixpath.join(self.cwd or "", target)
        for guards, written in ((kind.guards, target), (literally, self.inputs)):
            if guards and written:
                path = posixpath.normpath(posixpath.join(folder, written))
                patterns += [] if path.startswith(("/", "../")) else guards(path)
        return [f"/{pattern}" for pattern in patterns]

    def row_names(self) -> list[str] | None:
        """Return the names of the model's rows, or None for a glob, whose samples only the runner knows."""
        return None if self.is_glob else self.sized_rows(self.name)

    def sized_rows(self, name: str) -> list[str]:
        suffixes = [f"batch={size}" for size in self.batch_sizes] or list(map(shapes_label, self.shapes))
        return [f"{name}[{suffix}]" for suffix in suffixes] if len(suffixes) > 1 else [name]

    def _shapes(self) -> list[list[Any]]:
        """Return the input shapes of each entry of `shapes` that gives them by position, not by name."""
        unnamed = (entry for entry in self.shapes if not isinstance(entry, dict))
        return [entry if entry and isinstance(entry[0], list) else [entry] for entry in unnamed]

    @model_validator(mode="after")
    def _one_source(self) -> ModelConfig:
        """Check that the model has exactly one source, and no key that belongs to another source."""
        given = [kind for kind in SOURCES if getattr(self, kind) is not None]
        if not given:
            raise ValueError(f"it has no source. Add one of: {', '.join(SOURCES)}.")
        if len(given) > 1:
            raise wrong_key(given[1], f"a model has one source, not {' and '.join(given)}. Keep one.")
        for key in (key for kind in SOURCES.values() for key in kind.takes):
            if getattr(self, key) and key not in self.source_kind.takes:
                takers = " or ".join(kind.key for kind in SOURCES.values() if key in kind.takes)
                raise wrong_key(
                    key, f"only {'an' if takers[0] in 'aeiou' else 'a'} {takers} model takes it. Remove it."
                )
        return self

    @model_validator(mode="after")
    def _pipelines_fit(self) -> ModelConfig:
        """Check that the baseline and the candidate can be compared on this model."""
        if not PIPELINES[self.baseline].may_be_baseline:
            raise wrong_key("baseline", f"{self.baseline} cannot be the baseline. Use static or prim.")
        if PIPELINES[self.candidate].is_eager:
            raise wrong_key("candidate", "eager mode compiles nothing, so it can only be the baseline.")
        if PIPELINES[self.baseline].is_eager and not self.source_kind.runs_eagerly:
            advice = f"a {self.source[0]} model cannot be run eagerly. Use `baseline: static` for it."
            raise wrong_key("baseline", advice)
        if self.baseline == self.candidate:
            advice = f"it is the same as the baseline ({self.baseline}), so nothing is tested. Change one."
            raise wrong_key("candidate", advice)
        for kind in self.pipeline_kinds:
            if kind.takes_passes and not self.passes:
                advice = "needs a list of passes, such as `passes: [conv2d_bn_fuse_pass]`."
                raise wrong_key("passes", f"the {kind.name} pipeline {advice}")
            if self.mode == "train" and not kind.trains:
                raise wrong_key("mode", f"the {kind.name} pipeline cannot train. Use `mode: eval`.")
        return self

    @model_validator(mode="after")
    def _loss_curve_fits(self) -> ModelConfig:
        if not (self.loss_curve and self.loss_curve.steps):
            return self
        if not self.source_kind.trains:
            raise wrong_key("loss_curve", "only a file, builtin or script model can be trained. Remove it.")
        is_script = self.source_kind.loader is None
        if self.mode != "train" and not (is_script and "mode" not in self.model_fields_set):
            raise wrong_key("loss_curve", "a loss curve needs `mode: train`. Add that, or remove this key.")
        if is_script and self.loss_curve.model_fields_set - {"steps"}:
            raise wrong_key("loss_curve", "a script has its own optimizer. Give only the number of steps.")
        return self

    @model_validator(mode="after")
    def _sizes_fit(self) -> ModelConfig:
        """Check that the keys for sizes, AMP, speed and skipping apply to this model's source."""
        kind, _ = self.source
        for key in ("shapes", "batch_sizes", "dynamic"):
            if getattr(self, key) and not self.source_kind.resizable:
                raise wrong_key(key, f"a {kind} model brings its own inputs. Remove this key.")
        if self.source_kind.is_cases and (self.amp or not self.full_graph or self.speed.gates.any):
            key = "amp" if self.amp else "speed" if self.full_graph else "full_graph"
            raise wrong_key(key, f"it does not apply to the small cases of `{kind}`. Remove this key.")
        if isinstance(self.skip, dict) and not (self.source_kind.globs or self.source_kind.is_cases):
            raise wrong_key("skip", "patterns are for a glob, for tests or for cases. Write just the reason.")
        rows = self.sized_rows(self.name)
        if len(set(rows)) < len(rows):
            raise wrong_key("shapes" if self.shapes else "batch_sizes", "an entry is there twice. Keep one.")
        if self.dynamic and len(rows) < 2:
            advice = "it needs two or more `shapes` or `batch_sizes`. Add them, or set `dynamic: false`."
            raise wrong_key("dynamic", advice)
        if self.dynamic and len({tuple(map(len, shapes)) for shapes in self._shapes()}) > 1:
            raise wrong_key("shapes", "with `dynamic`, give every entry the same number of dimensions.")
        return self


def _file_or_entries(value: Any) -> str | list[KnownFailure]:
    # This is not left to the union type, because pydantic would report a separate error for each member.
    return (
        value
        if isinstance(value, str)
        else TypeAdapter(list[KnownFailure]).validate_python(one_or_many(value))
    )


class Config(Settings, GitHubSettings):
    """The config of cinn-diff."""

    version: Literal[1] = 1
    models: list[ModelConfig] = Field(min_length=1, max_length=MAX_MODELS)
    search_budget: Positive = 1200
    """Seconds that all the searches of a run share."""
    known_failures: Annotated[
        str | list[KnownFailure],
        PlainValidator(_file_or_entries, json_schema_input_type=str | list[KnownFailure]),
    ] = []
    """The suite's known failures: a list of entries, or the file that `cinn-diff accept` keeps."""
    _known_in_file: list[KnownFailure] = PrivateAttr([])

    @property
    def known_failures_file(self) -> str | None:
        return self.known_failures if isinstance(self.known_failures, str) else None

    @property
    def known(self) -> list[KnownFault]:
        names = {model.name for model in self.models}
        return [entry.fault.among(names) for entry in self.known_entries]

    @property
    def known_entries(self) -> list[KnownFailure]:
        return self._known_in_file if isinstance(self.known_failures, str) else self.known_failures

    def with_known_failures(self, in_file: list[KnownFailure]) -> Config:
        config = self.model_copy()
        config._known_in_file = in_file
        return config

    @model_validator(mode="before")
    @classmethod
    def _inherit(cls, data: Any) -> Any:
        """Check the config's version, and copy its top-level settings into each model."""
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
        # Check these keys first, so that a mistake in them is reported once and not for every model.
        Settings.model_validate(shared)
        if isinstance(models, list) and len(models) <= MAX_MODELS:
            models = [
                inherit(shared, spell_out_module(model)) if isinstance(model, dict) else model
                for model in models
            ]
        return {**data, "version": 1, "models": models}

    @field_validator("models")
    @classmethod
    def _names_differ(cls, models: list[ModelConfig]) -> list[ModelConfig]:
        """Check that no two models or rows have the same name, and that the rows are not too many."""
        if (rows := sum(len(model.row_names() or [model.name]) for model in models)) > MAX_ROWS:
            raise ValueError(too_many_rows(rows))
        globs = {model.name for model in models if model.row_names() is None}
        uses = Counter(name for model in models for name in {model.name, *(model.row_names() or [])})
        for index, model in reversed(list(enumerate(models))):
            for name in (model.name, *(model.row_names() or [])):
                if uses[name] > 1:
                    raise wrong_key(index, f"duplicate name: two models or rows are {name!r}. Rename one.")
                if name.endswith("]") and any(name.startswith(f"{glob}[") for glob in globs):
                    raise wrong_key(index, f"{name!r} could also be the name of a glob's row. Rename one.")
        return models

    def models_to_run(
        self, changed_ops: Sequence[str] | None, areas: Sequence[str] | None = None
    ) -> list[ModelConfig]:
        """Return the models, except for an `ops: changed` model that has nothing to sweep."""
        return [model for model in self.models if model.ops is None or areas or model.swept_ops(changed_ops)]

    @property
    def digest(self) -> str:
        """Return a hash of what the config measures, how it measures, and which failures it expects."""
        return self._digest(with_expected_failures=True)

    @property
    def measuring_digest(self) -> str:
        """Return `digest` without known failures and `skip`, which do not affect a row that has no fault."""
        return self._digest(with_expected_failures=False)

    def _digest(self, with_expected_failures: bool) -> str:
        """Return a hash of the settings that decide what is measured."""
        left_out = set() if with_expected_failures else {"known_failure", "skip"}
        models = [
            model.model_dump(mode="json", exclude_defaults=True, exclude=left_out) for model in self.models
        ]
        for stored, model in zip(models, self.models, strict=True):
            # With no `mode`, a script is checked in training if its own code trains. So writing even the
            # default mode changes what is measured.
            if model.source_kind.chooses_mode and "mode" in model.model_fields_set:
                stored["mode"] = model.mode
        if with_expected_failures and self.known_entries:
            known = [entry.model_dump(mode="json", exclude_defaults=True) for entry in self.known_entries]
            models.append({"known_failures": known})
        return hashlib.sha256(json.dumps(models, sort_keys=True).encode()).hexdigest()
