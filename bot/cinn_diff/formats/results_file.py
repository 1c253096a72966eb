"""Reads and writes results.json. The PR's own code may have written the file, so reading trusts nothing."""

from __future__ import annotations

import json
import math
import sys
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config

from ..core.errors import CannotJudge
from ..core.results import SCHEMA_VERSION, Results
from .atomic_write import write_atomically

MAX_BYTES = 32 << 20
MAX_DEPTH = 32
MAX_DIGITS = 20
MAX_ROWS = 20_000
# A plotted point takes about 100 bytes, and must never be what makes a file too large to read.
MAX_PLOTTED_POINTS = 80_000


def _key_in_file(field: str) -> str:
    return "pass" if field == "guilty_pass" else field


@with_config(ConfigDict(strict=True, alias_generator=_key_in_file))
@dataclass
class StoredResults(Results):
    """The outcome of a cinn-diff run."""


def too_many_rows(rows: int) -> str:
    return f"it gives {rows:,} rows, and results.json holds {MAX_ROWS:,}. Split it into several configs."


def parse_results(data: bytes) -> Results:
    """Parse and validate results.json, which may come from an untrusted run."""
    if len(data) > MAX_BYTES:
        raise _refusal(f"it is larger than {MAX_BYTES >> 20} MiB")
    document = _strict_json(data)
    if not isinstance(document, dict) or type(document.get("schema")) is not int:
        raise _refusal('it has no "schema" number')
    if document["schema"] > SCHEMA_VERSION:
        raise CannotJudge(
            f"results.json has schema {document['schema']}, and this cinn-diff reads {SCHEMA_VERSION}. "
            "Upgrade cinn-diff, so that the same version measures and publishes."
        )
    if document["schema"] != SCHEMA_VERSION:
        raise _refusal(f"there is no schema {document['schema']}")
    if isinstance(rows := document.get("models"), list) and len(rows) > MAX_ROWS:
        raise _refusal(f"it has more than {MAX_ROWS:,} rows")
    try:
        results = Results(**vars(TypeAdapter(StoredResults).validate_json(json.dumps(document))))
    except ValidationError as problem:
        first = problem.errors()[0]
        # The keys of `origin` and `overrides` are untrusted text, so only plain names are quoted.
        where = ".".join(str(part) if str(part).replace("_", "").isalnum() else "?" for part in first["loc"])
        raise _refusal(f"{where[:120] or 'text'}: {first['msg']}") from problem
    if document.get("verdict") != results.verdict:
        raise _refusal(f'its "verdict" disagrees with its rows, which give "{results.verdict}"')
    return results


def read_results(path: Path) -> Results:
    try:
        with path.open("rb") as file:
            return parse_results(file.read(MAX_BYTES + 1))
    except OSError as problem:
        raise CannotJudge(
            f"Cannot read {path}: {problem.strerror}. `cinn-diff run --out DIR` writes DIR/results.json."
        ) from problem
    except CannotJudge as problem:
        raise CannotJudge(f"{path}: {problem}") from problem


def write_results(results: Results, path: Path) -> None:
    document = {"schema": SCHEMA_VERSION, "verdict": results.verdict, **asdict(_limit_plots(results))}
    write_atomically(path, json.dumps(_storable(document), indent=1, ensure_ascii=False) + "\n")


def _limit_plots(results: Results) -> Results:
    """Return the results without the plots that do not fit. The plots of passing rows are dropped first."""
    rows = list(results.models)
    points_left = MAX_PLOTTED_POINTS
    for index, row in sorted(enumerate(results.models), key=lambda pair: pair[1].status == "pass"):
        points_left -= len(row.tensor_errors) + len(row.subgraph_errors)
        if points_left < 0:
            rows[index] = replace(row, tensor_errors=[], subgraph_errors=[])
    return replace(results, models=rows)


def _storable(value: Any) -> Any:
    if isinstance(value, dict):
        return {_key_in_file(key): _storable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_storable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else math.copysign(sys.float_info.max, value)
    return value


def _refusal(reason: str) -> CannotJudge:
    return CannotJudge(f"results.json cannot be used: {reason}. Run the measurement again.")


def _strict_json(data: bytes) -> Any:
    """Parse JSON, and refuse duplicate keys, non-finite or huge numbers, and deep nesting."""
    too_deep = f"it is nested more than {MAX_DEPTH} deep"
    try:
        document = json.loads(
            data,
            parse_constant=_finite,
            parse_float=_finite,
            parse_int=_short_integer,
            object_pairs_hook=_unique_keys,
        )
    except RecursionError as problem:
        raise _refusal(too_deep) from problem
    except ValueError as problem:
        raise _refusal(f"it is not valid JSON ({problem})") from problem
    level = [document]
    for _ in range(MAX_DEPTH):
        children = (item.values() if isinstance(item, dict) else item for item in level if _is_nested(item))
        level = [child for group in children for child in group if _is_nested(child)]
    if level:
        raise _refusal(too_deep)
    return document


def _is_nested(value: Any) -> bool:
    return isinstance(value, dict | list)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("a number is NaN or infinite")
    return number


def _short_integer(text: str) -> int:
    if len(text) > MAX_DIGITS:
        raise ValueError(f"an integer has more than {MAX_DIGITS} digits")
    return int(text)


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # With a duplicate key, two JSON readers could each keep a different value.
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("an object holds the same key twice")
    return found
