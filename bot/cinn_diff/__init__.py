"""Checks that a Paddle compiler still computes the same numbers, and finds the op that does not."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .api.auto_diff import auto_diff
    from .api.check_layer import check_layer
    from .api.env import Env
    from .core.errors import CannotJudge

__all__ = ["CannotJudge", "Env", "auto_diff", "check_layer"]
_HOMES = {
    "CannotJudge": "core.errors",
    "Env": "api.env",
    "auto_diff": "api.auto_diff",
    "check_layer": "api.check_layer",
}


def __getattr__(name: str) -> object:
    # Imported on first use: a worker imports this package where only Paddle and NumPy are installed.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
