"""The JSON Schemas of the config and of results.json.

After changing a key or a field, refresh the shipped files: python -m cinn_diff.formats.schemas
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, get_args

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from ..core.results import SCHEMA_VERSION, Verdict
from .atomic_write import write_atomically
from .config import Config
from .results_file import StoredResults

FOLDER = Path(__file__).parent


class _Untitled(GenerateJsonSchema):
    """Pydantic would give each key its own name as a title."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schemas() -> dict[str, dict[str, Any]]:
    """Each schema, by the name of its file."""
    dialect = {"$schema": _Untitled.schema_dialect}
    config = Config.model_json_schema(schema_generator=_Untitled)
    config["patternProperties"] = {r"^(x-|\.)": {"description": "Ignored; a place for YAML anchors."}}
    results = TypeAdapter(StoredResults).json_schema(schema_generator=_Untitled)
    results["properties"].update(schema={"const": SCHEMA_VERSION}, verdict={"enum": list(get_args(Verdict))})
    results["required"] += ["schema", "verdict"]
    return {
        "config.schema.json": {**dialect, **config, "title": "cinn-diff.yml"},
        "results.schema.json": {**dialect, **results, "title": "results.json"},
    }


if __name__ == "__main__":
    for name, schema in schemas().items():
        write_atomically(FOLDER / name, json.dumps(schema, indent=1) + "\n")
