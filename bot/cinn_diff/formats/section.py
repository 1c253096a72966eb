"""The base of every block of the config. A block is frozen, and an unknown key in it is an error."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic_core import PydanticCustomError

from ..core.names import did_you_mean

MAX_LISTED = 12


def wrong_key(key: str | int, advice: str) -> PydanticCustomError:
    """Return an error that is reported at one key of a block, for a validator that sees the whole block."""
    return PydanticCustomError("wrong_key", "{advice}", {"key": key, "advice": advice})


def nearest(word: str, choices: Collection[str]) -> str:
    """Return a sentence that suggests the right word for a misspelt word, or lists the choices."""
    listed = f"Use one of: {', '.join(choices)}." if len(choices) <= MAX_LISTED else "See docs/config.md."
    return did_you_mean(word, choices) or listed


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        fields = cls.model_fields
        for key in map(str, data):
            if key not in fields:
                spacing = "Put a space after the colon." if ":" in key else None
                raise wrong_key(key, f"unknown key. {spacing or cls._hint_for(key)}")
        # A key with nothing after it, as when its entries are commented out, counts as absent.
        return {key: value for key, value in data.items() if value is not None or fields[key].default is None}

    @classmethod
    def _hint_for(cls, key: str) -> str:
        for name, field in cls.model_fields.items():
            if isinstance(field.default, Section) and key in type(field.default).model_fields:
                return f"It belongs under `{name}`."
        return nearest(key, cls.model_fields)
