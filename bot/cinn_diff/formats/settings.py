"""The measuring keys of the config: set at the top level, overridden by any model."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, field_validator, model_validator

from ..core.results import Mode

PipelineName = Literal["static", "prim", "cinn", "passes", "onednn"]
Bound = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Shape = list[PositiveInt]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Bounds(Section):
    rtol: Bound | None = None
    atol: Bound | None = None


class ToleranceSettings(Bounds):
    """`rtol` and `atol` apply to every dtype; a dtype's own entry beats them."""

    float16: Bounds | None = None
    bfloat16: Bounds | None = None
    float32: Bounds | None = None
    float64: Bounds | None = None


class Timeouts(Section):
    """Seconds. A plain number sets all three."""

    capture: Positive = 600
    compile: Positive = 600
    run: Positive = 120

    @model_validator(mode="before")
    @classmethod
    def _one_number(cls, value: Any) -> Any:
        return value if isinstance(value, dict | cls) else dict.fromkeys(cls.model_fields, value)


class Amp(Section):
    level: Literal["O1", "O2"] = "O1"
    dtype: Literal["float16", "bfloat16"] = "float16"


class SpeedSettings(Section):
    enabled: bool = True
    rounds: Annotated[int, Field(ge=10, le=1000)] = 20
    min_relative_speed: Positive | None = None
    max_first_call: Positive | None = None
    no_recompiles: bool = False

    @model_validator(mode="before")
    @classmethod
    def _switch(cls, value: Any) -> Any:
        return value if isinstance(value, dict | cls) else {"enabled": value}

    @property
    def gated(self) -> bool:
        return self.min_relative_speed is not None or self.max_first_call is not None or self.no_recompiles


class Settings(Section):
    baseline: PipelineName = "static"
    candidate: PipelineName = "cinn"
    passes: list[str] = []
    deny_ops: list[str] = []
    mode: Mode = "eval"
    device: Literal["auto", "cpu", "gpu"] = "auto"
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    tolerance: ToleranceSettings = ToleranceSettings()
    noise: bool = True
    amp: Amp | None = None
    timeout: Timeouts = Timeouts()
    env: dict[str, str] = {}
    baseline_env: dict[str, str] = {}
    candidate_env: dict[str, str] = {}
    # Each entry gives a row: the first input's shape, or one shape for each input.
    shapes: list[Shape | list[Shape]] = []
    batch_sizes: list[PositiveInt] = []
    # Compile once with the dimensions that vary between the rows unknown.
    dynamic: bool = False
    full_graph: bool = True
    # How many calls of each compiled function to capture from a script.
    steps: PositiveInt = 2
    speed: SpeedSettings = SpeedSettings()

    @field_validator("amp", mode="before")
    @classmethod
    def _amp_shorthand(cls, value: Any) -> Any:
        if isinstance(value, bool):
            return {} if value else None
        if isinstance(value, str):
            return {"level": value.upper()} if value.upper() in ("O1", "O2") else {"dtype": value}
        return value
