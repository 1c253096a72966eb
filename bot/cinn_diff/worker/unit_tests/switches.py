"""Keeps a test's compiler switches from taking effect. The config chooses the compiler, for the replay."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import paddle
from paddle.base import core, framework

COMPILER_FLAGS = ("prim", "cinn", "FLAGS_enable_pir_api", "FLAGS_enable_pir_in_executor")


@contextmanager
def without_compiler_flags() -> Iterator[None]:
    """Drop the flags of prim and CINN, and those that only a build with CINN has."""
    set_flags = paddle.set_flags
    get_flags = paddle.get_flags

    def is_known(name: str) -> bool:
        """Return whether this Paddle has a public flag with this name."""
        return bool(framework._global_flags().is_public(name))

    def set_other_flags(flags: Mapping[str, Any]) -> None:
        """Set only the flags that this Paddle knows and that do not control a compiler."""
        kept = (name for name in flags if is_known(name) and not any(word in name for word in COMPILER_FLAGS))
        set_flags({name: flags[name] for name in kept})

    def get_any_flags(flags: Any) -> dict[str, Any]:
        """Return the values of the flags, with None for a flag that this Paddle lacks."""
        names = [flags] if isinstance(flags, str) else flags
        return {name: get_flags(name)[name] if is_known(name) else None for name in names}

    with ExitStack() as patches:
        for module in (paddle, paddle.base):
            patches.enter_context(patch.object(module, "set_flags", set_other_flags))
            patches.enter_context(patch.object(module, "get_flags", get_any_flags))
        yield


def switch_prim_off() -> None:
    """Switch prim off if a test has switched it on through Paddle's core.

    The core's functions are not patched, because tracing needs them.
    """
    core._set_prim_all_enabled(False)
