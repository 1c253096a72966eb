"""The measuring keys of the config: set at the top level, overridden by any model."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    WithJsonSchema,
    model_validator,
)

from ..core.pipelines import CINN, PIPELINES, STATIC
from ..core.results import Mode
from ..core.speed import SpeedGates
from .section import Section as Section
from .section import wrong_key

MAX_ENTRIES = 256
MAX_TRAINING_STEPS = 10_000
SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

if TYPE_CHECKING:
    PipelineName = str
else:
    PipelineName = Literal[tuple(name for name, kind in PIPELINES.items() if kind.in_config)]
Bound = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Shape = list[NonNegativeInt]


class Bounds(Section):
    rtol: Bound | None = None
    atol: Bound | None = None


class ToleranceSettings(Bounds):
    """`rtol` and `atol` apply to every dtype; a dtype's own entry overrides them."""

    float16: Bounds | None = None
    bfloat16: Bounds | None = None
    float32: Bounds | None = None
    float64: Bounds | None = None


class Timeouts(Section):
    """Time limits in seconds. A plain number sets all three."""

    capture: Positive = 600
    compile: Positive = 600
    run: Positive = 120


class Amp(Section):
    level: Literal["O1", "O2"] = "O1"
    dtype: Literal["float16", "bfloat16"] = "float16"


class LossCurveSettings(Section):
    steps: Annotated[int, Field(ge=0, le=MAX_TRAINING_STEPS)] = 20
    """How many optimizer steps each side makes. 0 switches the loss curve off."""
    optimizer: Annotated[Literal["sgd", "adamw"], BeforeValidator(lambda name: _lower(name))] = "adamw"
    """The optimizer of a `file` or `builtin` model. A script has its own."""
    learning_rate: Positive = 1e-3
    """The learning rate of a `file` or `builtin` model."""


class SpeedSettings(Section):
    enabled: bool = True
    rounds: Annotated[int, Field(ge=10, le=1000)] = 20
    min_relative_speed: Positive | None = None
    max_first_call: Positive | None = None
    no_recompiles: bool = False
    min_speed_against_base: Positive | None = None
    max_first_call_against_base: Positive | None = None
    allow_old_failures: bool = False

    @property
    def gates(self) -> SpeedGates:
        return SpeedGates(**{gate.name: getattr(self, gate.name) for gate in fields(SpeedGates)})

    @model_validator(mode="after")
    def _gates_need_timings(self) -> SpeedSettings:
        if self.gates.any and not self.enabled:
            raise wrong_key("enabled", "a speed gate needs timings. Set `enabled: true`, or remove the gate.")
        return self


def spell_out(key: str, value: Any) -> Any:
    """Return the mapping for a short form, such as `tolerance: 1e-3`, `timeout: 60` or `speed: off`."""
    covered = {"tolerance": Bounds.model_fields, "timeout": Timeouts.model_fields, "speed": ["enabled"]}
    if key in covered and not isinstance(value, dict | Section):
        return dict.fromkeys(covered[key], value)
    return value


def switch(value: Any) -> bool | None:
    """Return what a value means as an on/off switch, or None if it is not a switch."""
    return SWITCHES.get(str(value).lower())


def _short_form(key: str, accepted: Any) -> BeforeValidator:
    return BeforeValidator(lambda value: spell_out(key, value), json_schema_input_type=accepted)


def _amp(value: Any) -> Any:
    if (on := switch(value)) is not None:
        return {} if on else None
    if isinstance(value, str):
        return {"level": value.upper()} if value.upper().startswith("O") else {"dtype": value.lower()}
    return value


def _loss_curve(value: Any) -> Any:
    if (is_on := switch(value)) is not None:
        return {} if is_on else {"steps": 0}
    return {"steps": value} if isinstance(value, str | int | float) else value


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def separated(value: Any) -> Any:
    """Split a value, or each item of a list, at commas, semicolons and spaces."""
    items = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, str | int) for item in items):
        return value
    return [word for item in items for word in re.split(r"[,;\s]+", str(item)) if word]


def denied_ops(written: Sequence[str]) -> list[str]:
    """Return the op names for CINN's deny list, from the config, the command line or a comment."""
    # The deny list matches only names without a dialect prefix, and CINN silently ignores a name that matches
    # no op.
    return [op.rpartition(".")[2] for op in separated(written)]


def _variables(environment: dict[str, str]) -> dict[str, str]:
    for name, value in environment.items():
        if not re.fullmatch(r"[^=\s\x00]+", name) or "\x00" in value:
            raise wrong_key(name, "this cannot be an environment variable. Write `NAME: value`.")
    return environment


def _shape_lists(value: Any) -> Any:
    """Check that the value of `shapes` has one of the allowed forms, and return it."""

    # This is checked here because pydantic would report a separate error for each member of the union.
    def is_shape(entry: Any) -> bool:
        sizes_fit = (re.fullmatch(r"0|[1-9][0-9]{0,9}", str(size)) for size in entry)
        return len(entry) <= MAX_ENTRIES and all(sizes_fit)

    def is_entry(entry: Any) -> bool:
        if isinstance(entry, dict):
            for name, shape in entry.items():
                if not (isinstance(shape, list | tuple) and is_shape(shape)):
                    raise ValueError(
                        f"the shape of {name} must be a list of sizes of 0 or more, such as [2, 0, 8]."
                    )
            return 0 < len(entry) <= MAX_ENTRIES
        if not isinstance(entry, list | tuple):
            return False
        return is_shape(entry) or all(isinstance(shape, list | tuple) and is_shape(shape) for shape in entry)

    if isinstance(value, list | tuple) and all(map(is_entry, value)):
        return value
    raise ValueError(
        "write a list of shapes with sizes of 0 or more, such as [[4, 3, 64, 64], [2, 3, 96, 96]], "
        "or by name, such as [{cache: [2, 0, 8]}]. "
        "For unknown dimensions, list several shapes and set `dynamic: true`."
    )


def shapes_label(entry: Any) -> str:
    """Return the label, such as `4x32`, that an entry of `shapes` adds to its row's name."""
    if isinstance(entry, dict):
        return "+".join(f"{name}={shapes_label(shape)}" for name, shape in entry.items())
    if entry and isinstance(entry[0], list):
        return "+".join(map(shapes_label, entry))
    return "x".join(map(str, entry)) or "scalar"


AnyCase = BeforeValidator(_lower)
Few = Field(max_length=MAX_ENTRIES)
Names = Annotated[list[str], Few, BeforeValidator(separated, json_schema_input_type=list[str] | str)]
Variables = Annotated[
    dict[str, str],
    Few,
    AfterValidator(_variables),
    WithJsonSchema({"type": "object", "additionalProperties": {"type": ["string", "number", "boolean"]}}),
]


class Settings(Section):
    baseline: Annotated[PipelineName, AnyCase] = STATIC.name
    """The pipeline that is taken as the reference."""
    candidate: Annotated[PipelineName, AnyCase] = CINN.name
    """The pipeline under test."""
    passes: Names = []
    """The PIR passes of the `passes` pipeline, in order."""
    deny_ops: Annotated[Names, AfterValidator(denied_ops)] = []
    """Ops that CINN leaves to plain kernels."""
    mode: Annotated[Mode, AnyCase] = "eval"
    """`eval` compares outputs; `train` adds gradients and updated buffers."""
    device: Annotated[Literal["auto", "cpu", "gpu"], AnyCase] = "auto"
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    tolerance: Annotated[ToleranceSettings, _short_form("tolerance", ToleranceSettings | Bound)] = (
        ToleranceSettings()
    )
    noise: bool = True
    """Whether an error of the size of the model's own noise is tolerated."""
    second_set: bool = True
    """Whether each build also runs on a second input set, in which constant weights are perturbed."""
    excuse_base_faults: bool = False
    """Whether a fault that the base branch's Paddle has too counts as a known failure."""
    min_compiled_share: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The least share of a model's weights that must reach a compared graph."""
    amp: Annotated[
        Amp | None,
        BeforeValidator(
            _amp, json_schema_input_type=Amp | bool | Literal["O1", "O2", "float16", "bfloat16"] | None
        ),
    ] = None
    timeout: Annotated[Timeouts, _short_form("timeout", Timeouts | Positive)] = Timeouts()
    env: Variables = {}
    baseline_env: Variables = {}
    candidate_env: Variables = {}
    shapes: Annotated[list[Shape | list[Shape] | dict[str, Shape]], Few, BeforeValidator(_shape_lists)] = []
    """Each entry gives a row: the first input's shape, one shape for each input, or shapes by name."""
    batch_sizes: Annotated[
        list[PositiveInt],
        Few,
        BeforeValidator(separated, json_schema_input_type=list[PositiveInt] | PositiveInt),
    ] = []
    """Each entry gives a row."""
    dynamic: bool = False
    """Compile once, with the dimensions that vary between the rows unknown."""
    full_graph: bool = True
    steps: PositiveInt = 2
    """How many calls of each compiled function to capture from a script."""
    loss_curve: Annotated[
        LossCurveSettings | None,
        BeforeValidator(_loss_curve, json_schema_input_type=LossCurveSettings | NonNegativeInt | bool | None),
    ] = None
    """How many steps both sides train, or a mapping. A script that trains gets 20, and a model none."""
    speed: Annotated[SpeedSettings, _short_form("speed", SpeedSettings | bool)] = SpeedSettings()

    @model_validator(mode="after")
    def _one_way_to_size(self) -> Settings:
        if self.shapes and self.batch_sizes:
            raise wrong_key("batch_sizes", "`shapes` and `batch_sizes` exclude each other. Keep one.")
        return self
