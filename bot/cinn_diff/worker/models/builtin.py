"""Builds a `builtin:` model and its inputs from a name and a seed."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle

from ...core.arrays import Array
from ...core.errors import CannotJudge
from . import language, swin, unet, vision, vit
from .scaling import rescale_weights

Builder = Callable[..., tuple[Any, list[Array]]]

OWN_BUILDERS: dict[str, Builder] = {
    "bert": language.bert,
    "llama": language.llama,
    "swin": swin.swin,
    "transformer": language.transformer,
    "unet": unet.unet,
    "vit": vit.vit,
}


def build_builtin(name: str, seed: int, rank: int = 0, /, **options: Any) -> tuple[Any, list[Array]]:
    """Return a builtin model in train mode, and its inputs.

    `rescale=False` keeps Paddle's initial weights.
    """
    builder = OWN_BUILDERS.get(name) or functools.partial(vision.family, name)
    _check_options(name, builder, options)
    rescale = options.pop("rescale", True)
    inputs_seed, weights_seed = np.random.SeedSequence(seed).spawn(2)
    paddle.seed(seed)
    layer, inputs = builder(np.random.default_rng(inputs_seed), **options)
    if rescale:
        rescale_weights(layer, inputs, np.random.default_rng(weights_seed))
    layer.train()
    if rank:
        # Change the inputs only now: the weights are scaled on the first rank's inputs, to be equal on all
        # ranks.
        inputs = builder(np.random.default_rng([seed, rank]), **options)[1]
    return layer, inputs


def _check_options(name: str, builder: Builder, options: dict[str, Any]) -> None:
    """Raise CannotJudge if an option is unknown to the builder, or has an invalid value."""
    parameters = inspect.signature(builder).parameters.values()
    defaults = {
        parameter.name: parameter.default
        for parameter in parameters
        if parameter.kind is parameter.KEYWORD_ONLY
    }
    for option, value in options.items():
        if option not in (*defaults, "rescale"):
            raise CannotJudge(f"{name} has no option {option}. It takes {', '.join(defaults)} and rescale.")
        if option == "rescale":
            wanted = "true or false"
            valid = value in (True, False)
        elif option == "input_shape":
            wanted = "[channels, height, width] or [batch, channels, height, width]"
            valid = isinstance(value, list | tuple) and len(value) in (3, 4) and all(map(_is_size, value))
        elif option == "dropout":
            wanted = "a number from 0 up to 1"
            valid = isinstance(value, int | float) and 0 <= value < 1
        else:
            wanted = "a whole number above 0"
            valid = _is_size(value)
        if not valid:
            raise CannotJudge(f"The option {option} of {name} must be {wanted}, not {value!r}.")


def _is_size(value: Any) -> bool:
    return type(value) is int and value > 0
