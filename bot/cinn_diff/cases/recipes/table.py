"""The table of recipes.

A *recipe* makes one valid call of an op, and draws everything about the call that a fault could depend on.
The sweep runs each recipe alone, and the generator chains them. Adding an op is adding one entry to a module
here.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ..draw import Draw, Tensor

# What a compiler sees in an op when it decides what to fuse.
Family = Literal[
    "activation",
    "math",
    "arithmetic",
    "logic",
    "scale",
    "cast",
    "reduction",
    "layout",
    "indexing",
    "creation",
    "matmul",
    "convolution",
    "image",
    "norm",
    "loss",
    "fused",
]
Make = Callable[[Draw], Tensor]
F = "nn.functional."
# Enough for each rank, and for each style of values in each input.
MIN_CORNER_CASES = 8


@dataclass(frozen=True)
class Recipe:
    # The op's name in a PIR program, without `pd_op.`; for a function that is several ops, its own name.
    op: str
    family: Family
    make: Make
    # How many cases are needed to try the combinations of the recipe's choices.
    cases: int = 48

    @property
    def corner_cases(self) -> int:
        return max(MIN_CORNER_CASES, self.cases // 3)


RECIPES: dict[str, Recipe] = {}


def recipe(op: str, family: Family, cases: int = Recipe.cases) -> Callable[[Make], Make]:
    def register(make: Make) -> Make:
        assert op not in RECIPES, op
        RECIPES[op] = Recipe(op, family, make, cases)
        return make

    return register


def options(d: Draw, **choices: tuple[object, ...]) -> dict[str, object]:
    """Pick one value for each keyword argument."""
    return {name: d.pick(*values) for name, values in choices.items()}
