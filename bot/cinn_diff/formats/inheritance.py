"""How a model's own measuring keys combine with those of the top level."""

from __future__ import annotations

from typing import Any

from .settings import spell_out, switch
from .sources import SOURCES, SourceKind

MERGED = ("tolerance", "timeout", "speed", "env", "baseline_env", "candidate_env")
SIZES = ("shapes", "batch_sizes")
NOT_FOR_CASES = ("amp", "full_graph", "speed")


def inherit(shared: dict[str, Any], model: dict[str, Any]) -> dict[str, Any]:
    """Return a model's keys combined with the top-level keys.

    Both mappings are still as written in the file, and `shared` must be valid.
    """
    dropped: tuple[str, ...] = ()
    kinds = [kind for key, kind in SOURCES.items() if model.get(key) is not None]
    if any(not kind.resizable for kind in kinds):
        dropped = (*SIZES, "dynamic", *(NOT_FOR_CASES if any(kind.is_cases for kind in kinds) else ()))
    elif any(model.get(key) for key in SIZES):
        dropped = SIZES
    combined = {key: value for key, value in shared.items() if key not in dropped and value is not None}
    for key, value in model.items():
        if key in combined and key in MERGED and value is not None:
            combined[key] = _merge(key, spell_out(key, combined[key]), spell_out(key, value))
        elif value is not None or key not in combined or key == "amp":
            combined[key] = value
    if model.get("loss_curve") is None and "loss_curve" in combined:
        combined["loss_curve"] = _inherited_loss_curve(combined, kinds)
    return combined


def _inherited_loss_curve(model: dict[str, Any], kinds: list[SourceKind]) -> Any:
    """Return the top-level loss curve as it applies to a model.

    A model that does not train gets None. A script gets only the number of steps, because it has its own
    optimizer.
    """
    curve = model["loss_curve"]
    is_script = any(kind.loader is None for kind in kinds)
    mode = str(model.get("mode") or ("train" if is_script else "eval")).lower()
    if mode != "train" or not all(kind.trains for kind in kinds):
        return None
    return {"steps": curve.get("steps")} if is_script and isinstance(curve, dict) else curve


def _merge(key: str, shared: Any, own: Any) -> Any:
    """Return a model's `own` value for a key, filled in from the top-level `shared` value."""
    if not (isinstance(shared, dict) and isinstance(own, dict)):
        return own
    if key == "speed" and switch(own.get("enabled")) is False:
        # A model that opts out of timing opts out of the shared gates too.
        return own
    if key == "tolerance":
        # A model's plain rtol overrides a top-level rtol for one dtype. Otherwise it would have no effect.
        shared = {
            name: {bound: value for bound, value in entry.items() if bound not in own}
            if isinstance(entry, dict)
            else entry
            for name, entry in shared.items()
        }
    return {**shared, **{name: _merge(name, shared.get(name), value) for name, value in own.items()}}
